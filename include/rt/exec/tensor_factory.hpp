#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <utility>

#include <rt/compile/target.hpp>
#include <rt/core/box.hpp>
#include <rt/core/custom_kernel.hpp>
#include <rt/core/layout.hpp>
#include <rt/core/monitor.hpp>
#include <rt/core/tensor.hpp>
#include <rt/device/allocator.hpp>
#include <rt/exec/handle_pool.hpp>
#include <rt/exec/notebook.hpp>
#include <rt/exec/promise.hpp>

namespace rt::detail {

inline Layout layout_of(const Tensor& tensor) { return {tensor.shape(), tensor.state().strides}; }

/// Makes and destroys the tensors of one runtime.
class TensorFactory {
 public:
  TensorFactory(Runtime& runtime, Monitor& monitor) : pool_(runtime), monitor_(monitor) {}

  Notebook& notebook() { return notebook_; }
  CopiesInFlight& copies() { return copies_; }

  /// A dense tensor whose elements are still to be written, by `device`.
  [[gnu::noinline]] Tensor allocate(const Spec& spec, const Target& device,
                                    AllocatorAttributes attributes = {}) {
    const Target& home = Target::of(device.home(attributes));
    TensorState& state = describe(spec, dense_strides(spec.shape), spec.shape.product(), &home);
    Tensor tensor(state);
    state.producer = &device;
    if (home.pins(attributes) && state.size > 0) pin(state, *home.pinned());
    if (!state.is_pinned) give_memory(state, home);
    if (monitor_.logs_memory()) log_allocation(state);
    return tensor;
  }

  /// The short way, for a shape whose strides and size are known, while no memory log is kept.
  Tensor allocate_dense(const Spec& like, const Strides& strides, std::int64_t size, DType dtype,
                        const Target& device) {
    TensorState& state = describe(like, strides, size, &device);
    Tensor tensor(state);
    state.spec.dtype = dtype;
    give_memory(state, device);
    return tensor;
  }

  /// A new handle to elements of `source`, which is resolved. The layout's offset counts from its
  /// first element.
  Tensor view(const Tensor& source, const Layout& layout) {
    const TensorState& from = source.state();
    TensorState& state = describe({from.spec.dtype, layout.shape}, layout.strides,
                                  layout.shape.product(), from.device);
    state.dense = layout.is_dense();
    state.data = from.data + layout.offset * size_of(from.spec.dtype);
    state.base = &owner_of(source);
    state.base->retain();
    return Tensor(state);
  }

  /// See `Runtime::adopt`.
  [[gnu::cold]] Tensor adopt(const Buffer& buffer, const Layout& layout,
                             const AbstractDevice& device, std::shared_ptr<const void> keeper) {
    const Tensor whole = placeholder(buffer.spec, &device, {});
    whole.state().data = static_cast<std::byte*>(buffer.data);
    notebook_.set_keeper(whole.state(), std::move(keeper));
    return view(whole, layout);
  }

  /// A new handle to the same value, pending or not.
  [[gnu::noinline]] Tensor alias(const Tensor& source) {
    const TensorState& from = source.state();
    TensorState& state = describe(from.spec, from.strides, from.size, from.device);
    state.dense = from.dense;
    state.data = from.data;
    state.producer = from.producer;
    state.promise = from.promise;
    state.base = &owner_of(source);
    state.base->retain();
    return Tensor(state);
  }

  Tensor literal(DType dtype, std::uint64_t bits) {
    TensorState& state = describe({dtype, {}}, {}, 1, nullptr);
    std::memcpy(state.data, &bits, sizeof bits);
    return Tensor(state);
  }

  [[gnu::noinline]] Tensor placeholder(const Spec& spec, const AbstractDevice* device,
                                       Symbol symbol) {
    TensorState& state = describe(spec, dense_strides(spec.shape), spec.shape.product(), device);
    state.symbol = symbol;
    return Tensor(state);
  }

  /// A handle whose promise is still to be filled in.
  [[gnu::noinline]] Tensor pending(const Spec& spec, const AbstractDevice* device,
                                   const AbstractDevice* producer = nullptr) {
    Tensor tensor = placeholder(spec, device, {});
    tensor.state().dense = false;
    tensor.state().producer = producer;
    static_assert(sizeof(Promise) <= sizeof TensorState::payload, "it lives in the handle");
    tensor.state().promise = new (tensor.state().payload.data()) Promise;
    return tensor;
  }

  /// A share in the buffer of a resolved tensor that does not fit in its handle.
  std::shared_ptr<SharedBlock> share_buffer(const Tensor& tensor) {
    return notebook_.share(owner_of(tensor), heap_of(owner_of(tensor)));
  }

  /// Null if the pinned memory has run out, even with no copy holding any.
  std::byte* allocate_pinned(const Heap& pinned, std::size_t bytes) {
    if (std::byte* block = pinned.allocate(bytes)) return block;
    copies_.finish_all();
    return pinned.allocate(bytes);
  }

  /// May destroy the runtime, and this factory with it.
  void destroy(TensorState& state) noexcept {
    if (state.promise != nullptr || state.notes.load(std::memory_order_relaxed) != nullptr) {
      destroy_extras(state);
    }
    if (state.owned_bytes != 0) heap_of(state).deallocate(state.data, state.owned_bytes);
    if (state.base != nullptr) state.base->release();
    pool_.give_back(state);
  }

 private:
  static const Heap& heap_of(const TensorState& owner) {
    const Target& device = Target::of(*owner.device);
    return owner.is_pinned ? *device.pinned() : device;
  }

  static std::size_t bytes_of(const TensorState& state) {
    return static_cast<std::size_t>(state.size * size_of(state.spec.dtype));
  }

  /// A block on the shelf has no promise and no notes.
  TensorState& describe(const Spec& spec, const Strides& strides, std::int64_t size,
                        const AbstractDevice* device) {
    TensorState& state = pool_.take();
    state.dense = true;
    state.is_pinned = false;
    state.is_variable = false;
    state.device = device;
    state.producer = nullptr;
    state.data = state.payload.data();
    state.size = size;
    state.base = nullptr;
    state.owned_bytes = 0;
    state.symbol = {};
    state.spec = spec;
    state.strides = strides;
    return state;
  }

  void pin(TensorState& state, const Heap& pinned) {
    std::byte* block = allocate_pinned(pinned, bytes_of(state));
    if (block == nullptr) return;
    state.data = block;
    state.owned_bytes = bytes_of(state);
    state.is_pinned = true;
  }

  void give_memory(TensorState& state, const Target& device) {
    const std::size_t bytes = bytes_of(state);
    if (bytes <= (device.space() == MemorySpace::host ? state.payload.size() : 0)) return;
    std::byte* block = device.allocate(bytes);
    state.data = block != nullptr ? block : allocate_after_waiting(device, bytes);
    state.owned_bytes = bytes;
  }

  /// Queued work may be holding on to freed blocks.
  [[gnu::cold, gnu::noinline]] std::byte* allocate_after_waiting(const Target& device,
                                                                 std::size_t bytes) {
    copies_.finish_all();
    device.synchronize();
    std::byte* block = device.allocate(bytes);
    if (block == nullptr) fail_allocation(device.name(), bytes, device.stats());
    return block;
  }

  [[gnu::cold, gnu::noinline]] void log_allocation(TensorState& state) {
    const std::size_t number = ++allocations_;
    notebook_.set_allocation(state, number);
    const Span* span = this_thread.span;
    const char* kind = state.is_pinned ? ", pinned" : "";
    monitor_.log(
        LogTopic::memory,
        span != nullptr ? join("step ", span->step(), ", ", span->activity().name, ": ") : "",
        "allocation ", number, " takes ", bytes_of(state), " bytes on ", state.device->name(),
        state.owned_bytes == 0 ? ", in its handle" : kind, ", for ", state.spec);
  }

  [[gnu::noinline]] void destroy_extras(TensorState& state) noexcept {
    const Promise* promise = std::exchange(state.promise, nullptr);
    if (promise != nullptr && state.base == nullptr) promise->~Promise();
    if (state.notes.load(std::memory_order_relaxed) == nullptr) return;
    const Box<Notes> notes = notebook_.take(state);
    if (notes->block) state.owned_bytes = 0;
    if (notes->keeper && state.device->space() != MemorySpace::host) {
      copies_.keep_for_kernels(Target::of(*state.device), std::move(notes->keeper),
                               bytes_of(state));
    }
    if (notes->allocation == 0) return;
    monitor_.log(LogTopic::memory, "allocation ", notes->allocation, " gives back ",
                 bytes_of(state), " bytes on ", state.device->name());
  }

  HandlePool pool_;
  Monitor& monitor_;
  Notebook notebook_;
  CopiesInFlight copies_;
  std::atomic<std::size_t> allocations_ = 0;
};

}  // namespace rt::detail
