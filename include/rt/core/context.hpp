#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include <rt/core/device.hpp>
#include <rt/core/primitive.hpp>
#include <rt/core/random_sequence.hpp>
#include <rt/core/runtime.hpp>
#include <rt/core/scalar.hpp>
#include <rt/core/tensor.hpp>

namespace rt {

class Variable;

/// Where ops go. An eager context runs them, a graph context records them for `jit`, and a tape
/// remembers them for gradients and passes them on. A `Context` converts to a reference to this,
/// which is what code outside the file that constructs it should take.
class AbstractContext {
 public:
  enum class Kind : std::uint8_t { eager, graph, tape };

  AbstractContext(const AbstractContext&) = delete;
  AbstractContext& operator=(const AbstractContext&) = delete;
  virtual ~AbstractContext() = default;

  [[nodiscard]] virtual Kind kind() const = 0;
  /// Applies one op. `outputs` has a place for each of its results.
  virtual void execute(const Operation&, Inputs, std::span<Tensor> outputs) = 0;
  virtual Tensor read(const Variable&) = 0;
  virtual void assign(const Variable&, const Tensor& value) = 0;

  /// A tensor with a copy of `values`, in row-major order.
  template <Element T>
  Tensor tensor(std::span<const T> values, const Shape& shape, AllocatorAttributes memory = {}) {
    detail::check_shape("tensor", shape);
    if (static_cast<std::int64_t>(values.size()) != shape.product()) {
      fail(Code::invalid_argument, "tensor: ", values.size(), " values do not fill the shape ",
           shape, ", which holds ", shape.product());
    }
    return runtime().upload(values.data(), {dtype_of<T>(), shape}, memory);
  }
  template <Element T>
  Tensor tensor(std::initializer_list<T> values, const Shape& shape,
                AllocatorAttributes memory = {}) {
    return tensor(std::span<const T>(values), shape, memory);
  }
  /// The same, with the dtype taken from a contiguous range.
  template <std::ranges::contiguous_range Range>
  Tensor tensor(const Range& values, const Shape& shape, AllocatorAttributes memory = {}) {
    return tensor(std::span<const std::ranges::range_value_t<Range>>(values), shape, memory);
  }

  /// A rank-0 tensor of the dtype of `T`.
  template <Element T>
  Tensor scalar(T value) {
    return full({}, value, dtype_of<T>());
  }

  // These are compositions, defined in ops/creation.hpp and ops/random.hpp.
  Tensor full(const Shape& shape, Scalar value, DType dtype = float32);
  Tensor zeros(const Shape& shape, DType dtype = float32) { return full(shape, 0, dtype); }
  Tensor ones(const Shape& shape, DType dtype = float32) { return full(shape, 1, dtype); }
  /// 0, 1, ..., `size - 1`.
  Tensor arange(std::int64_t size, DType dtype = int64);
  /// Uniform in [0, 1).
  Tensor uniform(const Shape& shape, DType dtype = float32);
  /// Normal, with mean 0 and variance 1.
  Tensor normal(const Shape& shape, DType dtype = float32);

  /// Restarts the random sequence.
  void seed(std::uint64_t seed) {
    runtime().random_sequence("seed").move_to(detail::RandomSequence::start(seed));
  }
  /// How far the random sequence has come. A context that is set to it makes the same draws next.
  [[nodiscard]] std::uint64_t random_state() const {
    return runtime().random_sequence("random_state").position();
  }
  void set_random_state(std::uint64_t state) {
    runtime().random_sequence("set_random_state").move_to(state);
  }

  /// The devices that are present, by priority.
  [[nodiscard]] std::span<const AbstractDevice* const> devices() const {
    return runtime().devices();
  }
  /// Their types, by priority.
  [[nodiscard]] std::vector<std::string_view> device_types() const {
    std::vector<std::string_view> types;
    for (const AbstractDevice* each : devices()) {
      if (types.empty() || types.back() != each->type()) types.push_back(each->type());
    }
    return types;
  }
  /// The first device that a full or partial name matches; for an empty name, the CPU. If it is in
  /// the device list but could not start, the error says why.
  [[nodiscard]] const AbstractDevice& device(std::string_view name) const {
    return runtime().device(name);
  }

  /// Sends this thread's ops to one device.
  Scope on(const AbstractDevice& device) { return {runtime(), {.request = {&own(device)}}}; }
  /// The same by name. One that sets no type or index leaves the choice to the policy again.
  Scope on(std::string_view name) { return {runtime(), {.request = runtime().request(name)}}; }

  /// Replaces the placement policy on this thread.
  template <class Policy>
  Scope with_placement(Policy /*policy*/) {
    return {runtime(), {.placement = detail::rules_of<Policy>()}};
  }

  /// Turns async mode on or off for this thread.
  Scope with_async(bool async = true) {
    return {runtime(), {.execution = async ? detail::Execution::async : detail::Execution::sync}};
  }
  [[nodiscard]] bool is_async() const { return runtime().is_async(); }

  /// Lets `cancellation` stop the jitted calls that this thread makes. The innermost one counts.
  Scope with_cancellation(const Cancellation& cancellation) {
    return {runtime(), {.cancellation = cancellation}};
  }

  /// Waits for all queued work. Throws, once, if an async op failed and nobody has read its error.
  void synchronize() { runtime().synchronize(); }

  /// Forgets the kernels of eager ops. Work that is under way goes on, and so do jitted functions.
  void clear_caches() { runtime().clear_caches(); }
  [[nodiscard]] Counters counters() const { return runtime().counters(); }

  [[nodiscard]] detail::Runtime& runtime() const { return *runtime_; }

  /// Returns `device`, having checked that it is one of this context's.
  const AbstractDevice& own(const AbstractDevice& device) const {  // NOLINT(*-use-nodiscard)
    for (const AbstractDevice* known : devices()) {
      if (known == &device) return *known;
    }
    fail(Code::invalid_argument, "the device ", device.name(), " belongs to another context");
  }

 protected:
  explicit AbstractContext(detail::Runtime& runtime) : runtime_(&runtime) {}

 private:
  detail::Runtime* runtime_;
};

namespace detail {

[[gnu::noinline]] inline Tensor apply(Runtime& runtime, const Operation& operation, Inputs inputs) {
  Tensor output;
  runtime.current().execute(operation, inputs, {&output, 1});
  return output;
}

}  // namespace detail

/// Applies an op that has one result, in the current context of its inputs.
template <std::same_as<Tensor>... Rest>
Tensor apply_op(const Operation& operation, const Tensor& first, const Rest&... rest) {
  return detail::apply(*first.state().runtime, operation, std::array{&first, &rest...});
}

inline Tensor Tensor::to(const AbstractDevice& device) const {
  if (state().device == &device || is_literal()) return *this;
  return apply_op({.op = Op::transfer, .device = &context().own(device)}, *this);
}

}  // namespace rt
