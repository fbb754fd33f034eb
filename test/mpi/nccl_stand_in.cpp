// The NCCL calls that rt makes, for the emulated GPUs. As in NCCL, a collective only joins its
// stream. There it gathers the buffers of all ranks, and works out the result.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <vector>

#include <mpi.h>
#include <nccl.h>

#include "cuda/emulator/machine.hpp"

// NOLINTBEGIN(readability-identifier-naming, misc-misplaced-const): NCCL's declarations

struct ncclComm {
  MPI_Comm ranks = MPI_COMM_NULL;
  int rank = 0;
  int size = 0;
  int gpu = 0;
};

namespace {

/// The buffers of all ranks, one after another.
using Bytes = std::vector<std::byte>;

template <class F>
auto visit(ncclDataType_t type, const F& f) {
  switch (type) {
    case ncclInt32: return f(std::int32_t{});
    case ncclInt64: return f(std::int64_t{});
    case ncclUint32: return f(std::uint32_t{});
    case ncclUint64: return f(std::uint64_t{});
    case ncclFloat32: return f(0.0F);
    case ncclFloat64: return f(0.0);
    default:
      emulator::require(type == ncclUint8, "the stand-in knows the type");
      return f(std::uint8_t{});
  }
}

std::size_t bytes_of(std::size_t count, ncclDataType_t type) {
  return count * visit(type, [](auto zero) { return sizeof zero; });
}

/// Leaves the result in place of the first rank's buffer.
void reduce(Bytes& all, std::size_t bytes, ncclDataType_t type, ncclRedOp_t op) {
  visit(type, [&]<class T>(T) {
    for (std::size_t at = bytes; at < all.size(); at += sizeof(T)) {
      T total{};
      T term{};
      std::memcpy(&total, &all[at % bytes], sizeof(T));
      std::memcpy(&term, &all[at], sizeof(T));
      if (op == ncclSum) total = static_cast<T>(total + term);
      if (op == ncclMin) total = std::min(total, term);
      if (op == ncclMax) total = std::max(total, term);
      std::memcpy(&all[at % bytes], &total, sizeof(T));
    }
  });
}

struct Exchange {
  const void* input = nullptr;
  std::size_t sent = 0;
  void* output = nullptr;
  std::size_t received = 0;
  std::size_t offset = 0;  ///< Of the output, in the buffers of all ranks.
  std::function<void(Bytes&)> combine{};
};

ncclResult_t queue(ncclComm_t comm, cudaStream_t stream, const Exchange& exchange) {
  emulator::succeed([&](emulator::Lock& /*lock*/) {
    emulator::require(emulator::current_gpu() == comm->gpu, "the communicator's GPU is current");
    emulator::require(emulator::is_on_gpu(exchange.input, exchange.sent) &&
                          emulator::is_on_gpu(exchange.output, exchange.received),
                      "the buffers of a collective are on the GPU");
    emulator::post(emulator::resolve(stream), [comm, exchange] {
      Bytes all(exchange.sent * static_cast<std::size_t>(comm->size));
      const auto* input = static_cast<const std::byte*>(exchange.input);
      const Bytes own(input, input + exchange.sent);
      const auto count = static_cast<int>(exchange.sent);
      MPI_Allgather(own.data(), count, MPI_BYTE, all.data(), count, MPI_BYTE, comm->ranks);
      if (exchange.combine) exchange.combine(all);
      std::memcpy(exchange.output, &all[exchange.offset], exchange.received);
    });
  });
  return ncclSuccess;
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidArgument ? "invalid argument" : "no error";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* /*id*/) { return ncclSuccess; }

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId /*id*/, int rank) {
  *comm = new ncclComm{.rank = rank, .size = nranks};
  cudaGetDevice(&(*comm)->gpu);
  MPI_Comm_dup(MPI_COMM_WORLD, &(*comm)->ranks);
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  MPI_Comm_free(&comm->ranks);
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommCount(const ncclComm_t comm, int* count) {
  *count = comm->size;
  return ncclSuccess;
}

ncclResult_t ncclCommCuDevice(const ncclComm_t comm, int* device) {
  *device = comm->gpu;
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(const ncclComm_t comm, int* rank) {
  *rank = comm->rank;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, std::size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  const std::size_t bytes = bytes_of(count, datatype);
  const auto combine = [=](Bytes& all) { reduce(all, bytes, datatype, op); };
  return queue(comm, stream, {sendbuff, bytes, recvbuff, bytes, 0, combine});
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, std::size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
  const std::size_t bytes = bytes_of(sendcount, datatype);
  const std::size_t whole = bytes * static_cast<std::size_t>(comm->size);
  return queue(comm, stream, {sendbuff, bytes, recvbuff, whole});
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, std::size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  const std::size_t part = bytes_of(recvcount, datatype);
  const std::size_t whole = part * static_cast<std::size_t>(comm->size);
  const std::size_t offset = part * static_cast<std::size_t>(comm->rank);
  const auto combine = [=](Bytes& all) { reduce(all, whole, datatype, op); };
  return queue(comm, stream, {sendbuff, whole, recvbuff, part, offset, combine});
}

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, std::size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  if (root < 0 || root >= comm->size) return ncclInvalidArgument;
  const std::size_t bytes = bytes_of(count, datatype);
  const std::size_t offset = bytes * static_cast<std::size_t>(root);
  return queue(comm, stream, {sendbuff, bytes, recvbuff, bytes, offset});
}

// NOLINTEND(readability-identifier-naming, misc-misplaced-const)
