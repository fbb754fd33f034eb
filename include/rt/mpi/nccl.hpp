#pragma once

#include <cstddef>
#include <string_view>

#include <nccl.h>

#include <rt/mpi/collective.hpp>

/// Collectives on GPU memory. Link `rt::nccl`.
namespace rt::mpi {
namespace detail {

inline void check_nccl(ncclResult_t status, std::string_view op) {
  if (status == ncclSuccess) return;
  fail(Code::internal, op, ": NCCL failed with ", ncclGetErrorString(status));
}

/// Narrow elements are only ever moved, and so go as bytes.
inline ncclDataType_t nccl_type_of(DType dtype) {
  switch (dtype) {
    case int32: return ncclInt32;
    case int64: return ncclInt64;
    case uint32: return ncclUint32;
    case uint64: return ncclUint64;
    case float32: return ncclFloat32;
    case float64: return ncclFloat64;
    default: return ncclUint8;
  }
}

inline std::size_t nccl_count_of(const Spec& spec) {
  return size_of(spec.dtype) < 4 ? spec.bytes() : static_cast<std::size_t>(spec.shape.product());
}

inline ncclRedOp_t nccl_operator_of(Reduce reduce) {
  if (reduce == Reduce::sum) return ncclSum;
  return reduce == Reduce::min ? ncclMin : ncclMax;
}

inline ncclResult_t run_on_gpu(const Collective& collective, const KernelCall& call,
                               ncclComm_t communicator) {
  const Buffer& in = call.inputs[0];
  const Buffer& out = call.outputs[0];
  const std::size_t count = nccl_count_of(in.spec);
  const ncclDataType_t type = nccl_type_of(in.spec.dtype);
  const ncclRedOp_t op = nccl_operator_of(collective.reduce);
  auto* const stream = static_cast<cudaStream_t>(call.stream.handle);
  switch (collective.kind) {
    case Collective::Kind::all_reduce:
      return ncclAllReduce(in.data, out.data, count, type, op, communicator, stream);
    case Collective::Kind::all_gather:
      return ncclAllGather(in.data, out.data, count, type, communicator, stream);
    case Collective::Kind::reduce_scatter:
      return ncclReduceScatter(in.data, out.data, nccl_count_of(out.spec), type, op, communicator,
                               stream);
    default:
      return ncclBroadcast(in.data, out.data, count, type, collective.root, communicator, stream);
  }
}

}  // namespace detail

/// For `CommunicatorOptions::gpu`. The application's communicator is a blocking one, with the ranks
/// of its MPI communicator. It is borrowed, until the `Communicator` and the queued work are gone.
inline GpuTransport nccl(ncclComm_t communicator) {
  if (communicator == nullptr) fail(Code::invalid_argument, "nccl: the communicator is null");
  GpuTransport transport;
  detail::check_nccl(ncclCommCuDevice(communicator, &transport.gpu), "nccl");
  detail::check_nccl(ncclCommUserRank(communicator, &transport.rank), "nccl");
  detail::check_nccl(ncclCommCount(communicator, &transport.size), "nccl");
  transport.run = [communicator](const Collective& collective, const KernelCall& call) {
    detail::check_nccl(detail::run_on_gpu(collective, call, communicator), collective.name());
  };
  return transport;
}

}  // namespace rt::mpi
