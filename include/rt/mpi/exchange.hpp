#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>

#include <rt/mpi/request.hpp>
#include <rt/ops/creation.hpp>
#include <rt/ops/elementwise.hpp>
#include <rt/ops/manipulation.hpp>

/// The collectives along the first axis of a tensor that is on the request's device, and their
/// gradients. A rule issues the same ops on every rank, so that the backward passes stay in step.
namespace rt::mpi::detail {

using Kind = Collective::Kind;

inline Tensor exchange(const Request& request, const Tensor& x);

inline void infer(const Operation& operation, std::span<const Spec> in, std::span<Spec> out) {
  const Request request = Request::of(operation);
  out[0] = in[0];
  Shape& shape = out[0].shape;
  if (request.collective.kind == Kind::all_gather) shape[0] *= request.channel->size();
  if (request.collective.kind == Kind::reduce_scatter) shape[0] /= request.channel->size();
  rt::detail::check_shape(operation.name(), shape);
  const std::int64_t count = std::max(in[0].shape.product(), shape.product());
  if (count > most_elements && request.device->space() == MemorySpace::host) {
    fail(Code::unimplemented, operation.name(), ": MPI takes at most ", most_elements,
         " elements at a time, and this has ", count, "; send it in slices");
  }
}

template <bool IsOnGpu>
void run_kernel(const KernelCall& call) {
  const Request request = Request::of(call.operation);
  request.channel->run(request.collective, call, IsOnGpu);
}

/// For each element of this rank's input, the sum of the gradients of the outputs that it went to.
inline Tensor pull_back(const Request& request, const Tensor& gradient) {
  switch (request.collective.kind) {
    case Kind::all_gather: return exchange(request.with(Kind::reduce_scatter), gradient);
    case Kind::reduce_scatter: return exchange(request.with(Kind::all_gather), gradient);
    default: return exchange(request.with(Kind::all_reduce), gradient);
  }
}

inline Tensor linear_gradient(const Backward& op, std::size_t /*input*/) {
  const Request request = Request::of(op.operation);
  Tensor total = pull_back(request, op.output_gradients[0]);
  if (request.collective.kind != Kind::broadcast) return total;
  const bool is_root = request.channel->rank() == request.collective.root;
  return where(total.context().scalar(is_root), total, 0);
}

inline constexpr std::array kernels{CustomKernel{"CPU", run_kernel<false>},
                                    CustomKernel{"GPU", run_kernel<true>}};

constexpr Composite op_of(Kind kind) {
  return {.name = Collective{kind}.name(),
          .gradient = linear_gradient,
          .infer = infer,
          .kernels = kernels,
          .has_effect = true};
}

inline constexpr std::array ops{op_of(Kind::all_reduce), op_of(Kind::all_gather),
                                op_of(Kind::reduce_scatter), op_of(Kind::broadcast)};

/// One call of the transport.
inline Tensor transport(const Request& request, const Tensor& x) {
  return apply_op(request.as(ops.at(std::to_underlying(request.collective.kind))), x);
}

/// The ranks that tie for an extreme share its gradient.
inline Tensor extreme_gradient(const Backward& op, std::size_t input) {
  if (input != 0) return {};
  const Request request = Request::of(op.operation);
  Tensor extreme = op.inputs[1];
  if (request.collective.kind == Kind::reduce_scatter) {
    extreme = exchange(request.with(Kind::all_gather), extreme);
  }
  const Tensor is_extreme = op.inputs[0] == extreme;
  const Tensor ties = exchange(request.with(Kind::all_reduce), astype(is_extreme, extreme.dtype()));
  return where(is_extreme, pull_back(request, op.output_gradients[0]) / ties, 0);
}

/// (x, its extreme over the ranks): the second, with a gradient for the first.
inline constexpr Composite extreme_of_op{
    "extreme_of_ranks",
    [](const Operation&, Inputs x, std::span<Tensor> y) { y[0] = stop_gradient(*x[1]); },
    extreme_gradient};

/// Neither MPI nor NCCL keeps a NaN in an extreme. So floats travel as integers in the same order,
/// with NaN at the end that wins.
inline Tensor floating_extreme(const Request& request, const Tensor& x) {
  const bool is_double = x.dtype() == float64;
  const std::int64_t highest = is_double ? std::numeric_limits<std::int64_t>::max()
                                         : std::numeric_limits<std::int32_t>::max();
  const auto mirror_negatives = [&](const Tensor& bits) {
    return where(bits < 0, bits ^ highest, bits);
  };
  const Tensor keys = where(isnan(x), request.collective.reduce == Reduce::max ? highest : ~highest,
                            mirror_negatives(bitcast(x, is_double ? int64 : int32)));
  return apply_op(request.as(extreme_of_op), x,
                  bitcast(mirror_negatives(transport(request, keys)), x.dtype()));
}

/// For elements of 32 or 64 bits.
inline Tensor reduce(const Request& request, const Tensor& x) {
  const Reduce how = request.collective.reduce;
  if (how == Reduce::mean) {
    return transport(request.with(request.collective.kind), x) / request.channel->size();
  }
  return how != Reduce::sum && is_floating(x.dtype()) ? floating_extreme(request, x)
                                                      : transport(request, x);
}

/// Narrow dtypes are reduced in 32 bits, and so round or wrap once, whatever the transport.
inline Tensor exchange(const Request& request, const Tensor& x) {
  if (!request.collective.reduces()) return transport(request, x);
  return astype(reduce(request, astype(x, widened(x.dtype()))), x.dtype());
}

}  // namespace rt::mpi::detail
