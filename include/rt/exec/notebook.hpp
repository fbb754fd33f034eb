#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>

#include <rt/cache/signature.hpp>
#include <rt/core/box.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/core/primitive.hpp>
#include <rt/core/tensor.hpp>
#include <rt/exec/copies_in_flight.hpp>
#include <rt/exec/promise.hpp>

namespace rt::detail {

/// A weight as products read it; see exec/packed_weight.hpp.
struct PackedForm {
  Signature recipe;
  Tensor panels;
  List<Operation> undo;
};

/// What only a few tensors have, kept out of their handles.
struct Notes {
  List<Tensor> mirrors;  ///< Its copies on other devices, one for each at most.
  List<std::shared_ptr<const PackedForm>> forms;  ///< The latest first.
  /// Owns its buffer, from the first copy that used it.
  std::shared_ptr<SharedBlock> block;
  bool is_stand_in = false;            ///< Whether its elements are only in its form.
  std::size_t allocation = 0;          ///< Its number in the memory log.
  std::shared_ptr<const void> keeper;  ///< Of a buffer that rt did not allocate.
  std::atomic<bool> is_exposed = false;

  Notes* previous = this;
  Notes* next = this;
};

/// The tensor that owns the buffer, or the promise, of `tensor`.
inline TensorState& owner_of(const Tensor& tensor) {
  TensorState& state = tensor.state();
  return state.base != nullptr ? *state.base : state;
}

/// Whether the application may write the elements between ops. Never waits: an async op on such a
/// tensor has run when its call returns, so a result that is still to come is not exposed.
[[gnu::noinline]] inline bool is_exposed(const Tensor& tensor) {
  const Tensor* value = &tensor;
  while (const Promise* promise = value->state().promise) {
    const bool is_due = promise->queue != nullptr && !promise->queue->is_done(promise->ticket);
    if (is_due || !promise->value.has_value()) return false;
    value = &promise->value;
  }
  const Notes* notes = owner_of(*value).notes.load(std::memory_order_acquire);
  return notes != nullptr && notes->is_exposed;
}

inline bool any_is_exposed(Inputs tensors) {
  bool is_any = false;
  for (const Tensor* tensor : tensors) is_any = is_any || is_exposed(*tensor);
  return is_any;
}

/// The notes of one context's tensors.
class Notebook {
 public:
  /// Empty if the tensor has none there.
  Tensor mirror(TensorState& tensor, const AbstractDevice& device) {
    if (tensor.notes.load(std::memory_order_acquire) == nullptr) return {};
    const std::scoped_lock lock(mutex_);
    for (const Tensor& each : notes_of(tensor).mirrors) {
      if (each.device() != device || is_exposed(each)) continue;
      if (!Target::of(device).has_lost(each.state().data)) return each;
    }
    return {};
  }

  void add_mirror(TensorState& tensor, const Tensor& copy) {
    const std::scoped_lock lock(mutex_);
    notes_of(tensor).mirrors.push_back(copy);
  }

  /// The one made by this recipe, or with none the latest. Null if there is no such form.
  std::shared_ptr<const PackedForm> packed_form(TensorState& tensor, const Signature* recipe) {
    const std::scoped_lock lock(mutex_);
    for (const std::shared_ptr<const PackedForm>& form : notes_of(tensor).forms) {
      if (recipe == nullptr || form->recipe == *recipe) return form;
    }
    return nullptr;
  }

  /// Earlier forms go once all of them take much more memory than the tensor.
  [[gnu::cold]] void add_packed_form(TensorState& tensor, std::shared_ptr<const PackedForm> form) {
    List<std::shared_ptr<const PackedForm>> forms(&form, &form + 1);
    const std::size_t allowance = 4 * tensor.spec.bytes() + (std::size_t{64} << 10);
    std::size_t bytes = form->panels.spec().bytes();
    const std::scoped_lock lock(mutex_);
    for (const std::shared_ptr<const PackedForm>& older : notes_of(tensor).forms) {
      bytes += older->panels.spec().bytes();
      if (bytes <= allowance) forms.push_back(older);
    }
    notes_of(tensor).is_stand_in = tensor.data == nullptr;
    std::swap(forms, notes_of(tensor).forms);  // The others go after the lock is released.
  }

  /// Drops the mirrors and packed forms that can be made again, and says whether there were any.
  [[gnu::cold]] bool drop_copies() {
    List<Tensor> dropped;  // Destroyed after the lock is released.
    const std::scoped_lock lock(mutex_);
    for (Notes* notes = ring_.next; notes != &ring_; notes = notes->next) {
      for (const Tensor& each : notes->mirrors) dropped.push_back(each);
      notes->mirrors = {};
      if (notes->is_stand_in) continue;
      for (const auto& form : notes->forms) dropped.push_back(form->panels);
      notes->forms = {};
    }
    return !dropped.empty();
  }

  /// A share in the buffer that `tensor` owns, which came from `heap`.
  std::shared_ptr<SharedBlock> share(TensorState& tensor, const Heap& heap) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<SharedBlock>& block = notes_of(tensor).block;
    if (!block) block = std::make_shared<SharedBlock>(heap, tensor.data, tensor.owned_bytes);
    return block;
  }

  void set_allocation(TensorState& tensor, std::size_t number) {
    const std::scoped_lock lock(mutex_);
    notes_of(tensor).allocation = number;
  }

  void set_keeper(TensorState& tensor, std::shared_ptr<const void> keeper) {
    const std::scoped_lock lock(mutex_);
    notes_of(tensor).keeper = std::move(keeper);
  }

  void expose(TensorState& tensor) {
    const std::scoped_lock lock(mutex_);
    notes_of(tensor).is_exposed = true;
  }

  /// Removes the notes of a tensor that has some.
  Box<Notes> take(TensorState& tensor) noexcept {
    const std::scoped_lock lock(mutex_);
    Notes* notes = tensor.notes.exchange(nullptr);
    notes->previous->next = notes->next;
    notes->next->previous = notes->previous;
    return Box<Notes>(notes);
  }

 private:
  [[gnu::noinline]] Notes& notes_of(TensorState& tensor) {
    if (Notes* known = tensor.notes) return *known;
    auto* notes = new Notes;
    notes->previous = &ring_;
    notes->next = ring_.next;
    ring_.next->previous = notes;
    ring_.next = notes;
    tensor.notes = notes;
    return *notes;
  }

  std::mutex mutex_;
  Notes ring_;
};

}  // namespace rt::detail
