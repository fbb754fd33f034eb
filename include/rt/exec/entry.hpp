#pragma once

#include <atomic>
#include <concepts>
#include <cstdint>
#include <mutex>
#include <new>
#include <type_traits>
#include <utility>

#include <rt/core/error.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/core/layout.hpp>
#include <rt/core/memory.hpp>
#include <rt/core/tensor.hpp>

namespace rt {
namespace detail {

/// Whether writing over the elements of a tensor could be seen through no other handle, copy in
/// flight or mirror. A view must fill its buffer, or it would keep the rest from being freed.
inline bool is_sole_owner(const TensorState& tensor) {
  const TensorState& owner = tensor.base != nullptr ? *tensor.base : tensor;
  const auto is_private = [](const TensorState& state) {
    return state.references.load(std::memory_order_acquire) == 1 && state.promise == nullptr &&
           state.notes.load(std::memory_order_acquire) == nullptr;
  };
  return is_private(tensor) && is_private(owner) && tensor.dense && tensor.size == owner.size &&
         tensor.symbol.trace == 0 && (owner.owned_bytes != 0 || owner.data == owner.payload.data());
}

}  // namespace detail

/// What travels along an edge of a dataflow graph. One that was moved from is empty.
template <class T>
class BasicEntry {
  static_assert(std::is_nothrow_move_constructible_v<T>, "moving an entry's value must not throw");

 public:
  using Value = T;
  enum class State : std::uint8_t { empty, owned, constant, reference };

  /// A value that others may replace while they hold `mutex`.
  struct Reference {
    Value* value;
    std::mutex* mutex;
  };

  BasicEntry() noexcept : borrowed_() {}
  explicit BasicEntry(Value value, AllocatorAttributes attributes = {}) noexcept
      : owned_(std::move(value)), state_(State::owned), attributes_(attributes) {}

  /// Borrows a value that outlives the entry and does not change.
  static BasicEntry constant(const Value& value, AllocatorAttributes attributes = {}) {
    return {State::constant, {.constant = &value}, attributes};
  }
  static BasicEntry constant(const Value&&, AllocatorAttributes = {}) = delete;

  /// Borrows a value and its mutex, which outlive the entry.
  static BasicEntry reference(Value& value, std::mutex& mutex,
                              AllocatorAttributes attributes = {}) {
    return {State::reference, {.reference = {&value, &mutex}}, attributes};
  }

  BasicEntry(const BasicEntry& other) : state_(other.state_), attributes_(other.attributes_) {
    if (state_ == State::owned) {
      new (&owned_) Value(other.owned_);
    } else {
      new (&borrowed_) Borrowed(other.borrowed_);
    }
  }
  BasicEntry(BasicEntry&& other) noexcept : borrowed_() { move_from(other); }

  BasicEntry& operator=(const BasicEntry& other) {
    if (this != &other) *this = BasicEntry(other);
    return *this;
  }
  BasicEntry& operator=(BasicEntry&& other) noexcept {
    if (this == &other) return *this;
    clear();
    move_from(other);
    return *this;
  }

  ~BasicEntry() {
    if (state_ == State::owned) owned_.~Value();
  }

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] bool has_value() const { return state_ != State::empty; }

  /// What the value's memory was allocated with.
  [[nodiscard]] AllocatorAttributes attributes() const { return attributes_; }
  void set_attributes(AllocatorAttributes attributes) { attributes_ = attributes; }

  void clear() noexcept {
    if (state_ == State::owned) {
      owned_.~Value();
      new (&borrowed_) Borrowed();
    }
    state_ = State::empty;
    attributes_ = {};
  }

  /// The value. A reference first turns into an owned snapshot.
  const Value& get() {
    if (state_ == State::constant) return *borrowed_.constant;
    if (state_ != State::owned) take_snapshot();
    return owned_;
  }

  /// The value, moved out if it is owned. Leaves the entry empty.
  Value take() {
    // NOLINTNEXTLINE(*-const-correctness): moved out
    Value value = state_ == State::owned ? std::move(owned_) : Value(get());
    clear();
    return value;
  }

  [[nodiscard]] Reference as_reference() const {
    if (state_ != State::reference) fail(Code::invalid_argument, "the entry is not a reference");
    return borrowed_.reference;
  }

  /// Gives up the tensor, with the shape of `spec`, as memory for an output that `device` would
  /// otherwise allocate with `wanted`. If that is not safe, returns an empty handle and changes
  /// nothing. The elements stay as they were.
  Value forward(const Spec& spec, const AbstractDevice& device, AllocatorAttributes wanted = {})
    requires std::same_as<Value, Tensor>
  {
    if (state_ != State::owned || !owned_.has_value()) return {};
    detail::TensorState& tensor = owned_.state();
    if (tensor.device != &device.home(wanted) || (attributes_ | wanted) != attributes_ ||
        tensor.spec.dtype != spec.dtype || tensor.size != spec.shape.product() ||
        !detail::is_sole_owner(tensor)) {
      return {};
    }
    tensor.spec = spec;
    tensor.strides = detail::dense_strides(spec.shape);
    tensor.producer = &device;
    tensor.is_variable = false;
    return take();
  }

 private:
  union Borrowed {
    Reference reference;
    const Value* constant;
  };

  BasicEntry(State state, Borrowed borrowed, AllocatorAttributes attributes)
      : borrowed_(borrowed), state_(state), attributes_(attributes) {}

  /// This entry is empty.
  void move_from(BasicEntry& other) noexcept {
    if (other.state_ == State::owned) {
      new (&owned_) Value(std::move(other.owned_));
    } else {
      borrowed_ = other.borrowed_;
    }
    state_ = other.state_;
    attributes_ = other.attributes_;
    other.clear();
  }

  [[gnu::noinline]] void take_snapshot() {
    if (state_ == State::empty) fail(Code::internal, "an entry was read that holds no value");
    const Reference source = borrowed_.reference;
    const std::scoped_lock lock(*source.mutex);
    *this = BasicEntry(*source.value, attributes_);
  }

  union {
    Value owned_;        // NOLINT(*-identifier-naming): private, like its union
    Borrowed borrowed_;  // NOLINT(*-identifier-naming)
  };
  State state_ = State::empty;
  AllocatorAttributes attributes_;
};

using Entry = BasicEntry<Tensor>;
using EntryVector = InlineVector<Entry, 4>;

}  // namespace rt
