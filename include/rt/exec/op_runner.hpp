#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include <rt/cache/kernel_cache.hpp>
#include <rt/compile/lower.hpp>
#include <rt/core/shape_rules.hpp>
#include <rt/exec/proxy.hpp>
#include <rt/exec/tensor_factory.hpp>

namespace rt::detail {

inline Argument argument_of(const Tensor& input) {
  return {input.dtype(), layout_of(input), input.is_literal()};
}

/// Runs single primitives on tensors that are already checked, resolved and on the right device.
class OpRunner {
 public:
  OpRunner(Runtime& runtime, Monitor& monitor, std::size_t kernel_cache_size)
      : runtime_(runtime),
        monitor_(monitor),
        tensors_(runtime, monitor),
        kernels_(kernel_cache_size) {}

  Monitor& monitor() { return monitor_; }
  TensorFactory& tensors() { return tensors_; }
  KernelCache& kernels() { return kernels_; }

  /// The short way for an elementwise op whose inputs are dense and of one shape, or rank 0.
  /// Returns false, having done nothing, for any other inputs or if one is not on the device.
  [[gnu::noinline]] bool run_flat(const Operation& operation, Inputs inputs, const Target& device,
                                  Tensor& output, bool counts_op) {
    if (inputs.size() == 2)
      return run_flat<2>(operation, inputs.first<2>(), device, output, counts_op);
    return run_flat<std::dynamic_extent>(operation, inputs, device, output, counts_op);
  }

  /// Any primitive that computes.
  Tensor run(const Operation& operation, Inputs inputs, const Spec& spec, const Target& device) {
    Tensor result = tensors_.allocate(spec, device);
    if (result.size() == 0) return result;
    if (const Proxy* proxy = Proxy::of(device)) {
      proxy->run(operation, inputs, result);
      return result;
    }
    InlineVector<Argument, 3> arguments(inputs.size());
    InlineVector<std::byte*, 8> buffers(inputs.size() + 1);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      arguments[i] = argument_of(*inputs[i]);
      buffers[i] = inputs[i]->state().data;
    }
    buffers.back() = result.state().data;
    if (operation.op == Op::matmul) {
      device.matmul(describe_matmul(arguments[0].layout, arguments[1].layout, spec), buffers[0],
                    buffers[1], buffers[2]);
      return result;
    }
    lower(operation, arguments, spec, [&](const Piece& piece) {
      std::array<std::byte*, Piece::capacity> data{};
      for (std::size_t i = 0; i < piece.parameters; ++i) {
        const std::size_t argument = piece.arguments.at(i);
        if (argument != Piece::counter) data.at(i) = buffers[argument] + piece.offsets.at(i);
      }
      kernels_.launch(device, piece.kernel,
                      {piece.sizes,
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

  /// A dense copy on the same device.
  Tensor copy(const Tensor& tensor) {
    return run({.op = Op::copy}, std::array{&tensor}, tensor.spec(), Target::of(tensor.device()));
  }

  /// `tensor` itself if it is dense, and otherwise a dense copy.
  Tensor dense(const Tensor& tensor) { return tensor.state().dense ? tensor : copy(tensor); }

  /// The same, and a literal becomes a tensor on `device`.
  Tensor dense_on(const Tensor& tensor, const Target& device) {
    if (!tensor.is_literal()) return dense(tensor);
    return run({.op = Op::copy}, std::array{&tensor}, tensor.spec(), device);
  }

  /// A new handle to a value that a compiled function computed. Simplification may have turned it
  /// into an argument, whose later changes must not show.
  [[gnu::noinline]] Tensor result_of_call(const Tensor& value) {
    return is_exposed(value) ? copy(resolved(value)) : tensors_.alias(value);
  }

 private:
  /// The overrides of what it calls are `noinline`, or GCC would guess them and flatten those too.
  template <std::size_t Extent>
  [[gnu::flatten]] bool run_flat(const Operation& operation,
                                 std::span<const Tensor* const, Extent> inputs,
                                 const Target& device, Tensor& output, bool counts_op) {
    constexpr std::size_t most = 3;
    const std::size_t arity = inputs.size();
    std::array<Access, most + 1> accesses;  // NOLINT(*-member-init): only axis 0 is read
    std::array<std::byte*, most + 1> data{};
    std::array<DType, most> dtypes{};
    const TensorState* shaped = &inputs[0]->state();
    unsigned literals = 0;
#pragma GCC unroll 2
    for (std::size_t i = 0; i < arity; ++i) {
      const TensorState& input = inputs[i]->state();
      const bool is_scalar = input.spec.shape.empty();
      if (!input.dense || (input.device != &device && input.device != nullptr) ||
          !is_usable(input, runtime_, 0)) {
        return false;
      }
      if (shaped->spec.shape.empty()) shaped = &input;
      if (!is_scalar && shaped != &input && shaped->spec.shape != input.spec.shape) return false;
      if (input.device == nullptr) literals |= 1U << i;
      accesses[i].stride(0) = is_scalar || input.device == nullptr ? 0 : 1;
      data[i] = input.data;
      dtypes[i] = input.spec.dtype;
    }
    if (shaped->size == 0) return false;
    const SingleOp op{.op = operation.op,
                      .input = dtypes[arity - 1],
                      .result = elementwise_dtype(operation, {dtypes.data(), arity}),
                      .literals = literals};
    Tensor result =
        tensors_.allocate_dense(shaped->spec, shaped->strides, shaped->size, op.result, device);
    accesses[arity].stride(0) = 1;
    data[arity] = result.state().data;
    kernels_.launch(device, op,
                    {{shaped->size}, 0, {accesses.data(), arity + 1}, {data.data(), arity + 1}},
                    counts_op);
    output = std::move(result);
    return true;
  }

  Runtime& runtime_;
  Monitor& monitor_;
  TensorFactory tensors_;
  KernelCache kernels_;
};

}  // namespace rt::detail
