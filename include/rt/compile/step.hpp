#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include <rt/compile/product.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/graph/control.hpp>

namespace rt::detail {

/// A byte of a buffer. Until memory is planned, buffers are named by the task that fills them.
struct Address {
  static constexpr std::uint32_t no_task = UINT32_MAX;  ///< Becomes a null address.

  std::uint32_t buffer = 0;
  std::int64_t offset = 0;

  [[nodiscard]] std::byte* in(std::byte* const* buffers) const {
    return advance(buffers[buffer], offset);
  }
};

/// An epilogue simple enough for a product to apply to its sums before it stores them: a bias for
/// each column, a rectifier and a positive cap, in this order.
struct Finish {
  std::optional<std::size_t> bias;  ///< Which parameter it is. The result is the last.
  bool rectifies = false;
  std::optional<std::uint64_t> cap;  ///< Its bits.
};

/// One launch with everything but its addresses settled: a kernel, a program, a product, or a
/// product with a kernel as its epilogue.
struct Step {
  /// Its addresses follow those of the kernel: `a`, `b`, and with no epilogue `c`.
  std::shared_ptr<const Product> product{};
  /// An epilogue is a map whose last axis is the product's columns. It alone reads the product, as
  /// this parameter, which has no address.
  std::size_t product_parameter = 0;
  std::optional<Finish> finish{};  ///< All that the epilogue does, if it is that simple.
  Kernel kernel{};
  Shape sizes{};
  AxisSet serial = 0;
  List<Access> accesses{};
  List<Address> addresses{};
  std::shared_ptr<const Subprogram> program{};  ///< The addresses are its buffers.
  std::string_view program_name{};
  std::size_t program_inputs = 0;

  [[nodiscard]] bool has_kernel() const { return !kernel.code.empty(); }
  [[nodiscard]] bool writes(std::size_t address) const {
    if (program) return address == 0 || address >= Subprogram::first_input + program_inputs;
    if (address >= accesses.size()) return address == accesses.size() + 2;
    return kernel.parameters[address].role == Kernel::Role::output;
  }
};

/// A pass removes a step by clearing its addresses.
[[gnu::noinline]] inline void drop_unaddressed(List<Step>& steps) {
  std::size_t kept = 0;
  for (Step& step : steps) {
    if (step.addresses.empty()) continue;
    if (&step != &steps[kept]) steps[kept] = std::move(step);
    ++kept;
  }
  while (steps.size() > kept) steps.pop_back();
}

/// A step whose device has made every decision in advance. Safe to run from many threads.
class BoundStep {
 public:
  BoundStep() = default;
  BoundStep(const BoundStep&) = delete;
  BoundStep& operator=(const BoundStep&) = delete;
  virtual ~BoundStep() = default;

  virtual void run(std::byte* const* buffers) const = 0;
  /// Does all of the runs, if it has a quicker way than one by one, and says whether it had.
  [[nodiscard]] virtual bool repeat(const Repetition& /*turns*/) const { return false; }
};

class Monitor;
struct Plan;

/// A whole plan that its device runs in its own way. Safe to run from many threads.
class BoundPlan {
 public:
  BoundPlan() = default;
  BoundPlan(const BoundPlan&) = delete;
  BoundPlan& operator=(const BoundPlan&) = delete;
  virtual ~BoundPlan() = default;

  /// The plan's invariant steps, or else the others. `watcher`, if any, hears of each launch.
  virtual void run(std::size_t first, std::size_t end, std::byte* const* buffers,
                   Monitor* watcher) const = 0;
  /// As for a `BoundStep`, of the steps that are not invariant.
  [[nodiscard]] virtual bool repeat(const Repetition& turns) const = 0;
};

}  // namespace rt::detail
