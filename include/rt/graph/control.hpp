#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include <rt/core/abstract_function.hpp>
#include <rt/core/abstract_tape.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/core/primitive.hpp>

/// Ops that hold graphs of their own: branches, loops and custom gradients. A context knows them
/// only through these interfaces, so a program that uses none of them compiles none.
namespace rt::detail {

struct Function;
struct Solo;

/// What a parameter of compiled code stands for: a parameter, capture, read_variable, random_key or
/// carried value of the function that it came from.
struct Binding {
  Op kind = Op::parameter;
  std::size_t index = 0;
};

/// Where code is compiled for. Real-time code runs wholly there, whatever its ops asked for.
struct Site {
  const AbstractDevice* device = nullptr;
  bool is_real_time = false;
  /// A key is a number on the host, unless it was captured from outside the function that drew it.
  bool has_key_on_device = false;
  /// Whether it runs again and again with the same captures, and variables that it does not assign.
  bool repeats = false;
  /// How many of its first outputs become its first parameters for the next run.
  std::size_t carries = 0;

  [[nodiscard]] Site repeating(bool does, std::size_t carry_count = 0) const {
    return {device, is_real_time, has_key_on_device, does, carry_count};
  }
};

/// Compiled code that runs over dense buffers on one device. The buffers are numbered: a scratch
/// block, a null address, the inputs, and then the outputs.
class Subprogram {
 public:
  static constexpr std::size_t first_input = 2;

  Subprogram() = default;
  Subprogram(const Subprogram&) = delete;
  Subprogram& operator=(const Subprogram&) = delete;
  virtual ~Subprogram() = default;

  virtual void run(std::byte* const* buffers) const = 0;
  virtual void describe(PlanSummary&, const std::string& indent) const = 0;

  std::size_t scratch_bytes = 0;
};

/// Runs of a body on two tables of buffers in turn. After a run, each address in its table goes on
/// by its move.
struct Repetition {
  std::byte** buffers = nullptr;
  std::size_t count = 0;  ///< In one table.
  const std::ptrdiff_t* moves = nullptr;
  std::int64_t runs = 0;
};

/// A function as a Subprogram, with what a loop around it needs of the device.
class CompiledBody : public Subprogram {
 public:
  /// Comes before the runs of a body that repeats, and leaves in their scratch block what they have
  /// in common. It reads only captures and variables, and cannot fail.
  virtual void enter(std::byte* const* buffers) const = 0;
  /// Stops early if it may not go on.
  virtual void repeat(const Repetition&) const = 0;
  virtual void copy(std::byte* destination, const std::byte* source, std::size_t bytes) const = 0;
  /// Waits for bytes of the device's memory.
  virtual void download(void* destination, const std::byte* source, std::size_t bytes) const = 0;
  /// Asked before each turn of a loop. Throws if the call is cancelled.
  [[nodiscard]] virtual bool may_go_on(std::int64_t turn) const = 0;
  /// Whether each body should run once whatever the data, so that its kernels get generated.
  [[nodiscard]] virtual bool is_rehearsal() const = 0;
  virtual void run_solo(std::byte* const* buffers, Solo&) const = 0;

  template <class T>
  [[nodiscard]] T read(const std::byte* source) const {
    T value{};
    download(&value, source, sizeof value);
    return value;
  }

  List<Binding> parameters;
  /// Its outputs are these outputs of the function, and then the new values of these variables.
  List<std::size_t> outputs;
  List<std::size_t> assigned;
  /// The carries that it updates in place: each needs one address as parameter and as output.
  List<std::size_t> in_place;
};

/// Asks an op for the gradients of its `wanted` inputs, given those of its outputs.
struct GradientRequest {
  const Operation& operation;
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;
  std::span<const Derivative> seeds;
  std::span<const bool> wanted;
};

/// The descriptor of an `Op::control`. It is immutable. Unless it is a `custom_gradient`, its first
/// input is a random key, and all of its other inputs and its outputs are on the op's device.
class Control : public Composite, public std::enable_shared_from_this<Control> {
 public:
  enum class Kind : std::uint8_t {
    branch,
    scan,
    while_loop,
    custom_gradient,  ///< Its outputs are its first few inputs.
  };

  Control(const Control&) = delete;
  Control& operator=(const Control&) = delete;
  virtual ~Control() = default;

  static const Control& of(const Operation& operation) {
    return static_cast<const Control&>(*operation.composite);  // NOLINT(*-static-cast-downcast)
  }

  /// Applies the op in the current context. An output that is not `needed` may be left empty.
  virtual void issue(const Operation&, Inputs, std::span<Tensor> outputs,
                     std::span<const bool> needed) const = 0;
  /// Computes the outputs with eager ops.
  virtual void interpret(Inputs, std::span<Tensor> outputs, std::span<const bool> needed) const = 0;
  /// One for each input.
  [[nodiscard]] virtual Derivatives gradients(const GradientRequest&) const = 0;
  /// The code takes a buffer for each input and output, and touches no output that is not needed.
  [[nodiscard]] virtual std::shared_ptr<const Subprogram> compile(
      const Site&, std::span<const bool> needed) const = 0;

  Kind kind;
  List<Spec> results;
  /// They have no variables. Their captures are the op's last inputs, one body's after another's.
  List<std::shared_ptr<const Function>> bodies;
  Dims attributes;

 protected:
  Control(Kind its_kind, std::string_view its_name) : Composite{its_name}, kind(its_kind) {}
};

}  // namespace rt::detail
