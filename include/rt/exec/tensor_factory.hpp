#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include <rt/compile/target.hpp>
#include <rt/core/layout.hpp>
#include <rt/core/tensor.hpp>
#include <rt/exec/handle_pool.hpp>

namespace rt::detail {

inline Layout layout_of(const Tensor& tensor) { return {tensor.shape(), tensor.state().strides}; }

/// Makes and destroys the tensors of one runtime.
class TensorFactory {
 public:
  explicit TensorFactory(Runtime& runtime) : pool_(runtime) {}

  /// A dense tensor whose elements are still to be written.
  Tensor allocate(const Spec& spec, const Target& device) {
    TensorState& state = describe(spec, dense_strides(spec.shape), spec.shape.product(), &device);
    return with_memory(state, device);
  }

  /// The same, with the shape of a dense tensor.
  Tensor allocate_like(const TensorState& dense, DType dtype, const Target& device) {
    TensorState& state = describe(dense.spec, dense.strides, dense.size, &device);
    state.spec.dtype = dtype;
    return with_memory(state, device);
  }

  /// A new handle to elements of `source`. The layout's offset counts from its first element.
  Tensor view(const Tensor& source, const Layout& layout) {
    TensorState& from = source.state();
    TensorState& state = describe({from.spec.dtype, layout.shape}, layout.strides,
                                  layout.shape.product(), from.device);
    state.dense = layout.is_dense();
    state.data = from.data + layout.offset * size_of(from.spec.dtype);
    state.base = from.base != nullptr ? from.base : &from;
    state.base->retain();
    return Tensor(state);
  }

  Tensor alias(const Tensor& source) { return view(source, layout_of(source)); }

  Tensor literal(DType dtype, std::uint64_t bits) {
    TensorState& state = describe({dtype, {}}, {}, 1, nullptr);
    std::memcpy(state.data, &bits, sizeof bits);
    return Tensor(state);
  }

  Tensor placeholder(const Spec& spec, const AbstractDevice* device, Symbol symbol) {
    TensorState& state = describe(spec, dense_strides(spec.shape), spec.shape.product(), device);
    state.symbol = symbol;
    return Tensor(state);
  }

  /// May destroy the runtime, and this factory with it.
  void destroy(TensorState& state) noexcept {
    if (state.owned_bytes != 0) Target::of(*state.device).deallocate(state.data, state.owned_bytes);
    if (state.base != nullptr) state.base->release();
    pool_.give_back(state);
  }

 private:
  TensorState& describe(const Spec& spec, const Strides& strides, std::int64_t size,
                        const AbstractDevice* device) {
    TensorState& state = pool_.take();
    state.dense = true;
    state.device = device;
    state.data = state.payload.data();
    state.size = size;
    state.base = nullptr;
    state.owned_bytes = 0;
    state.symbol = {};
    state.spec = spec;
    state.strides = strides;
    return state;
  }

  static Tensor with_memory(TensorState& state, const Target& device) {
    Tensor tensor(state);
    const auto bytes = static_cast<std::size_t>(state.size * size_of(state.spec.dtype));
    if (bytes > (device.space() == MemorySpace::host ? state.payload.size() : 0)) {
      state.data = device.allocate(bytes);
      state.owned_bytes = bytes;
    }
    return tensor;
  }

  HandlePool pool_;
};

}  // namespace rt::detail
