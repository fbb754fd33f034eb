#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <rt/core/device.hpp>
#include <rt/core/dtype.hpp>
#include <rt/core/error.hpp>
#include <rt/core/runtime.hpp>
#include <rt/core/shape.hpp>

namespace rt {
namespace detail {

struct Notes;
struct Promise;

/// One pooled block: a tensor's count, its description and, if they fit, its elements.
struct TensorState {
  std::atomic<std::uint32_t> references;
  std::uint8_t shelf;  ///< The part of the pool that the block returns to.
  bool dense;          ///< Row-major, with no gaps or repeats. Never set along with `promise`.
  bool is_pinned;      ///< Whether `owned_bytes` are pinned memory.
  bool is_variable;    ///< A variable that was given to an op as it is, or a view of one.
  Runtime* runtime;
  /// How many of the references only keep a tangent for it. 0 while the block is on its shelf.
  std::atomic<std::uint32_t> followers;
  const AbstractDevice* device;    ///< Null for a literal.
  const AbstractDevice* producer;  ///< Null if it is `device`.
  /// If set, the handle stands for a tensor that may be yet to come, and has no `data` of its own.
  Promise* promise;
  std::atomic<Notes*> notes;  ///< Null until the tensor has a mirror, say.
  std::byte* data;            ///< The first element, in the device's memory.
  std::int64_t size;
  TensorState* base;        ///< For a view, the counted owner of its buffer.
  std::size_t owned_bytes;  ///< What to give back to the device's allocator.
  Symbol symbol;
  Spec spec;
  Strides strides;
  alignas(16) std::array<std::byte, 64> payload;

  /// The number that a literal, or a view of one, stands for.
  [[nodiscard]] std::uint64_t literal_bits() const {
    std::uint64_t bits = 0;
    std::memcpy(&bits, data, sizeof bits);
    return bits;
  }

  void retain() noexcept { references.fetch_add(1, std::memory_order_relaxed); }

  [[gnu::noinline]] void release() noexcept {
    // A sole owner cannot race with anyone, and so skips the locked instruction.
    if (references.load(std::memory_order_acquire) == 1 ||
        references.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      runtime->destroy(this);
    }
  }
};

}  // namespace detail

/// An immutable array. Copies are cheap and share the elements; any thread may use one. A tensor
/// keeps its context alive.
class Tensor {
 public:
  /// An empty handle, to be assigned later.
  Tensor() = default;
  /// Adopts one count of `state`.
  explicit Tensor(detail::TensorState& state) noexcept : state_(&state) {}

  Tensor(const Tensor& other) noexcept : state_(other.state_) {
    if (state_ != nullptr) state_->retain();
  }
  Tensor(Tensor&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
  Tensor& operator=(const Tensor& other) noexcept { return *this = Tensor(other); }
  Tensor& operator=(Tensor&& other) noexcept {
    detail::TensorState* old = std::exchange(state_, std::exchange(other.state_, nullptr));
    if (old != nullptr) old->release();
    return *this;
  }
  ~Tensor() {
    if (state_ != nullptr) state_->release();
  }

  [[nodiscard]] bool has_value() const noexcept { return state_ != nullptr; }

  [[nodiscard]] const Spec& spec() const& { return state().spec; }
  [[nodiscard]] const Shape& shape() const& { return spec().shape; }
  // A temporary gives copies, which outlive it.
  [[nodiscard]] Spec spec() const&& { return spec(); }
  [[nodiscard]] Shape shape() const&& { return shape(); }
  [[nodiscard]] DType dtype() const { return spec().dtype; }
  [[nodiscard]] int rank() const { return shape().rank(); }
  /// The number of elements.
  [[nodiscard]] std::int64_t size() const { return state().size; }
  /// The size of one axis; negative axes count from the end.
  [[nodiscard]] std::int64_t size(std::int64_t axis) const {
    return shape()[detail::checked_axis("size", axis, shape())];
  }

  [[nodiscard]] const AbstractDevice& device() const {
    if (is_literal()) fail(Code::failed_precondition, "a C++ number is on no device");
    return *state().device;
  }
  /// The device that made it. That differs from `device()` only for memory that was `on_host`.
  [[nodiscard]] const AbstractDevice& producer() const {
    return state().producer != nullptr ? *state().producer : device();
  }
  /// Whether its elements are in pinned host memory. Waits if it is pending.
  [[nodiscard]] bool is_pinned() const {
    const detail::TensorState& value = state().runtime->value_of(*this).state();
    return (value.base != nullptr ? *value.base : value).is_pinned;
  }
  /// False while it waits for an async op, or for a copy between devices.
  [[nodiscard]] bool is_ready() const { return state().runtime->is_ready(*this); }
  /// Its context, for making more tensors. `kind()` says where this thread's ops are going.
  [[nodiscard]] AbstractContext& context() const { return state().runtime->forwarder(); }

  /// Whether this stands for a value inside `jit`, and so has no elements to read.
  [[nodiscard]] bool is_traced() const { return state().symbol.trace != 0; }
  /// Whether this stands for a C++ number. Only gradient rules and composites meet such tensors.
  [[nodiscard]] bool is_literal() const { return state().device == nullptr; }

  /// This value on a device: this very tensor, if it is there already.
  [[nodiscard]] Tensor to(const AbstractDevice& device) const;
  [[nodiscard]] Tensor to(std::string_view device_name) const {
    return to(state().runtime->device(device_name));
  }

  /// The elements in row-major order. `T` must match the dtype.
  template <Element T>
  [[nodiscard]] std::vector<T> to_vector() const {
    check_readable_as("to_vector", dtype_of<T>());
    using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;
    std::vector<Stored> elements;
    try {
      elements.resize(static_cast<std::size_t>(size()));
    } catch (const std::bad_alloc&) {
      fail(Code::resource_exhausted, "to_vector: no host memory for ", spec());
    }
    state().runtime->download(*this, elements.data());
    if constexpr (std::is_same_v<T, bool>) {
      return {elements.begin(), elements.end()};
    } else {
      return elements;
    }
  }

  /// The only element. `T` must match the dtype.
  template <Element T>
  [[nodiscard]] T item() const {
    check_readable_as("item", dtype_of<T>());
    if (size() != 1) {
      fail(Code::invalid_argument, "item: needs one element, and the shape is ", shape(),
           "; use to_vector");
    }
    T element{};
    state().runtime->download(*this, &element);
    return element;
  }

  [[nodiscard]] detail::TensorState& state() const {
    if (state_ == nullptr) refuse_empty();
    return *state_;
  }

 private:
  void check_readable_as(std::string_view op, DType wanted) const {
    if (dtype() != wanted) {
      fail(Code::invalid_argument, op, ": asked for ", wanted, " from a tensor of ", dtype(),
           "; convert it with astype first");
    }
  }

  [[noreturn, gnu::cold, gnu::noinline]] static void refuse_empty() {
    fail(Code::failed_precondition, "the tensor is empty: never assigned, or moved from");
  }

  detail::TensorState* state_ = nullptr;
};

}  // namespace rt
