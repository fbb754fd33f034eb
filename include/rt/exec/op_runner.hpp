#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <rt/cache/kernel_cache.hpp>
#include <rt/compile/lower.hpp>
#include <rt/core/shape_rules.hpp>
#include <rt/exec/tensor_factory.hpp>

namespace rt::detail {

/// Runs single primitives on tensors that are already checked and on the right device.
class OpRunner {
 public:
  explicit OpRunner(Runtime& runtime) : tensors_(runtime) {}

  TensorFactory& tensors() { return tensors_; }
  KernelCache& kernels() { return kernels_; }

  /// The short way for an elementwise op whose inputs are dense and of one shape, or rank 0.
  /// Returns false, having done nothing, for any other inputs or if one is on another device.
  template <std::size_t Arity>
  [[gnu::flatten]] bool run_flat(const Operation& operation,
                                 const std::array<const TensorState*, Arity>& inputs,
                                 const Target& device, Tensor& output) {
    std::array<Access, Arity + 1> accesses;  // NOLINT(*-member-init): only axis 0 is read
    std::array<std::byte*, Arity + 1> data{};
    std::array<DType, Arity> dtypes{};
    const TensorState* shaped = inputs[0];
    unsigned literals = 0;
#pragma GCC unroll 3
    for (std::size_t i = 0; i < Arity; ++i) {
      const TensorState& input = *inputs[i];
      const bool is_scalar = input.spec.shape.empty();
      if (!input.dense || (input.device != &device && input.device != nullptr)) return false;
      if (shaped->spec.shape.empty()) shaped = &input;
      if (!is_scalar && shaped != &input && shaped->spec.shape != input.spec.shape) return false;
      if (input.device == nullptr) literals |= 1U << i;
      accesses[i].stride(0) = is_scalar || input.device == nullptr ? 0 : 1;
      data[i] = input.data;
      dtypes[i] = input.spec.dtype;
    }
    const SingleOp op{operation.op, dtypes.back(), elementwise_dtype(operation, dtypes),
                      static_cast<std::uint8_t>(literals)};
    Tensor result = tensors_.allocate_like(*shaped, op.result, device);
    accesses.back().stride(0) = 1;
    data.back() = result.state().data;
    if (shaped->size > 0) kernels_.get(device, op).launch({{shaped->size}, 0, accesses, data});
    output = std::move(result);
    return true;
  }

  /// Any primitive that computes.
  Tensor run(const Operation& operation, Inputs inputs, const Spec& spec, const Target& device) {
    Tensor result = tensors_.allocate(spec, device);
    if (result.size() == 0) return result;
    std::array<Argument, Piece::capacity> arguments;
    std::array<std::byte*, Piece::capacity> buffers{};
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      arguments.at(i) = {inputs[i]->dtype(), layout_of(*inputs[i]), inputs[i]->is_literal()};
      buffers.at(i) = inputs[i]->state().data;
    }
    buffers.at(inputs.size()) = result.state().data;
    if (operation.op == Op::matmul) {
      device.matmul(describe_matmul(arguments[0].layout, arguments[1].layout, spec), buffers[0],
                    buffers[1], buffers[2]);
      return result;
    }
    lower(operation, {arguments.data(), inputs.size()}, spec, [&](const Piece& piece) {
      std::array<std::byte*, Piece::capacity> data{};
      for (std::size_t i = 0; i < piece.parameters; ++i) {
        const std::size_t argument = piece.arguments.at(i);
        if (argument != Piece::counter) data.at(i) = buffers.at(argument) + piece.offsets.at(i);
      }
      kernels_.get(device, piece.kernel)
          .launch({piece.sizes,
                   piece.serial,
                   {piece.accesses.data(), piece.parameters},
                   {data.data(), piece.parameters}});
    });
    return result;
  }

  /// `view` has been checked against the input's shape.
  Tensor view(const Operation& view, const Tensor& input) {
    const std::optional<Layout> layout = layout_of(input).viewed(view);
    return layout ? tensors_.view(input, *layout)
                  : tensors_.view(dense(input), Layout::dense(view.ints));
  }

  /// `tensor` itself if it is dense, and otherwise a dense copy.
  Tensor dense(const Tensor& tensor) {
    if (tensor.state().dense) return tensor;
    return run({.op = Op::copy}, std::array{&tensor}, tensor.spec(), Target::of(tensor.device()));
  }

  Tensor upload(const void* elements, const Spec& spec, const Target& device) {
    Tensor result = tensors_.allocate(spec, device);
    if (result.size() > 0) device.upload(result.state().data, elements, spec.bytes());
    return result;
  }

  void download(const Tensor& tensor, void* elements) {
    if (tensor.size() == 0) return;
    const Tensor source = dense(tensor);
    Target::of(source.device()).download(elements, source.state().data, source.spec().bytes());
  }

  /// A new, dense tensor. Between two devices with memory of their own, it goes by the host.
  Tensor transfer(const Tensor& tensor, const Target& destination) {
    const Tensor source = dense(tensor);
    if (source.device() == destination) return tensors_.alias(source);
    if (source.device().space() == MemorySpace::host) {
      return upload(source.state().data, source.spec(), destination);
    }
    if (destination.space() == MemorySpace::host) {
      Tensor result = tensors_.allocate(source.spec(), destination);
      download(source, result.state().data);
      return result;
    }
    std::vector<std::byte> staging(source.spec().bytes());
    download(source, staging.data());
    return upload(staging.data(), source.spec(), destination);
  }

 private:
  TensorFactory tensors_;
  KernelCache kernels_;
};

}  // namespace rt::detail
