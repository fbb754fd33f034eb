#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <rt/core/inline_vector.hpp>
#include <rt/core/tensor.hpp>
#include <rt/core/variable.hpp>

namespace rt {

/// When a signature is compiled. Until it is, its calls run op by op.
enum class Compilation : std::uint8_t {
  strict,      ///< At its first call.
  lazy,        ///< At its second call; or at once, for the function's very first.
  background,  ///< On another thread, from its first call.
};

struct JitOptions {
  Compilation mode = Compilation::strict;
  /// The most signatures that are kept. The one used least recently goes first.
  std::size_t cache_size = 1024;
  /// Traces each call again, and throws if a captured C++ value or tensor has changed. Slow.
  bool checks = false;
  /// For warnings, errors and profiles.
  std::string name = "jit";
  /// Keeps the weights of products on the CPU in the order in which they are read.
  bool packs_weights = true;
  /// A large function keeps fewer signatures: those that have about this many ops in all, or 16.
  std::size_t cache_ops = 32768;
};

/// Counters of one jitted function.
struct JitStats {
  /// Why it was traced again: what differed from the call that was traced before.
  struct Retraces {
    std::size_t shape = 0;
    std::size_t dtype = 0;
    std::size_t device = 0;
    std::size_t constant = 0;
    std::size_t other = 0;
  };

  std::size_t compilations = 0;
  std::size_t calls = 0;
  std::size_t uncompiled_calls = 0;
  std::size_t traces = 0;
  std::size_t cached = 0;  ///< The signatures that it holds now.
  Retraces retraces{};
  std::string last_retrace{};  ///< The latest reason, in words.
};

/// What a jitted function does for one signature. Printing it lists every step.
struct PlanSummary {
  std::string text;
  std::size_t kernels = 0;        ///< Launches, matrix products included.
  std::size_t transfers = 0;      ///< Copies between devices.
  std::size_t scratch_bytes = 0;  ///< Memory for intermediate values.

  template <class Traits>
  friend std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                                      const PlanSummary& plan) {
    return out << plan.text;
  }
};

namespace detail {

using TensorList = InlineVector<Tensor, 4>;

/// The arguments of a jitted function, flattened in order.
struct FlatArguments {
  struct VariableArgument {
    std::size_t position = 0;  ///< Among the tensors and variables together.
    const Variable* variable = nullptr;
  };

  InlineVector<const Tensor*, 8> tensors;
  InlineVector<VariableArgument, 2> variables;
  /// Everything else about them: their types, lengths and constant values.
  InlineVector<std::uint64_t, 6> constants;
};

/// One call of a jitted function.
class Call : public FlatArguments {
 public:
  Call() = default;
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  /// Runs the C++ function with these in place of the tensor and variable arguments. Appends the
  /// tensors of its result to `outputs`, and returns the result without them. It `is_inline` if no
  /// trace is begun for it.
  virtual std::shared_ptr<const void> trace(std::span<const Tensor> new_tensors,
                                            std::span<const Variable> new_variables, bool is_inline,
                                            TensorList& outputs) const = 0;

  /// The constants in what `trace` returned.
  [[nodiscard]] virtual FlatArguments constants_of(const void* rest) const = 0;

 protected:
  ~Call() = default;

  /// The function ran on copies, so what it did to a reference parameter would be lost.
  [[gnu::cold]] void check_unchanged(const FlatArguments& after,
                                     std::span<const Tensor> given_tensors,
                                     std::span<const Variable> given_variables) const {
    bool is_same = after.constants.size() == constants.size();
    for (std::size_t i = 0; is_same && i < constants.size(); ++i)
      is_same = after.constants[i] == constants[i];
    for (std::size_t i = 0; is_same && i < tensors.size(); ++i) {
      is_same = &after.tensors[i]->state() == &given_tensors[i].state();
    }
    for (std::size_t i = 0; is_same && i < variables.size(); ++i) {
      is_same = &after.variables[i].variable->state() == &given_variables[i].state();
    }
    if (is_same) return;
    fail(Code::invalid_argument,
         "jit: the function changed an argument through a reference, which its caller would not "
         "see; return the new value, or keep it in a Variable");
  }
};

/// The function for the signature of one call.
struct Traced {
  std::shared_ptr<const Function> function;
  List<const Variable*> variables;  ///< For each slot. They last as long as the call and function.
  std::shared_ptr<const void> rest_of_result;
};

/// What `Jit` calls; exec/compiled_function.hpp implements it.
class AbstractFunction {
 public:
  AbstractFunction() = default;
  AbstractFunction(const AbstractFunction&) = delete;
  AbstractFunction& operator=(const AbstractFunction&) = delete;
  virtual ~AbstractFunction() = default;

  /// Like `Call::trace` on the call's own arguments, through the cache.
  virtual std::shared_ptr<const void> call(const Call&, TensorList& outputs) = 0;
  [[nodiscard]] virtual Runtime& runtime() const = 0;
  virtual Traced trace(const Call&) = 0;
  virtual std::string graph(const Call&) = 0;
  virtual PlanSummary plan(const Call&) = 0;
  [[nodiscard]] virtual JitStats stats() const = 0;
};

}  // namespace detail
}  // namespace rt
