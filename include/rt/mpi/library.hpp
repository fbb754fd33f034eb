#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string_view>

#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#include <mpi.h>

#include <rt/mpi/collective.hpp>

/// MPI's calls, in rt's terms.
namespace rt::mpi::detail {

/// MPI counts in an `int`.
constexpr std::int64_t most_elements = std::numeric_limits<int>::max();

/// Throws, in the name of `op`, unless an MPI call has succeeded.
inline void check(int status, std::string_view op) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail(Code::internal, op, ": MPI failed with ", std::string_view(text.data()));
}

/// At any other time, nearly every MPI call ends the process.
inline void require_running(std::string_view op) {
  int has_begun = 0;
  int has_ended = 0;
  MPI_Initialized(&has_begun);
  MPI_Finalized(&has_ended);
  if (has_begun == 0) fail(Code::failed_precondition, op, ": call MPI_Init_thread first");
  if (has_ended != 0) fail(Code::failed_precondition, op, ": MPI_Finalize has been called");
}

/// A communicator with the same ranks, whose calls return their errors and meet no other traffic.
inline MPI_Comm duplicate(MPI_Comm given, std::string_view op) {
  if (given == MPI_COMM_NULL) fail(Code::invalid_argument, op, ": was given MPI_COMM_NULL");
  int is_between_groups = 0;
  check(MPI_Comm_test_inter(given, &is_between_groups), op);
  if (is_between_groups != 0) {
    fail(Code::invalid_argument, op, ": was given an intercommunicator; use MPI_Intercomm_merge");
  }
  // A failure goes to the handler of the original, which the duplicate also inherits.
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  check(MPI_Comm_get_errhandler(given, &handler), op);
  MPI_Comm_set_errhandler(given, MPI_ERRORS_RETURN);
  MPI_Comm own = MPI_COMM_NULL;
  const int status = MPI_Comm_dup(given, &own);
  MPI_Comm_set_errhandler(given, handler);
  MPI_Errhandler_free(&handler);
  check(status, op);
  return own;
}

/// Narrow elements are only ever moved, and so only their size matters.
inline MPI_Datatype datatype_of(DType dtype) {
  switch (dtype) {
    case int32: return MPI_INT32_T;
    case int64: return MPI_INT64_T;
    case uint32: return MPI_UINT32_T;
    case uint64: return MPI_UINT64_T;
    case float32: return MPI_FLOAT;
    case float64: return MPI_DOUBLE;
    default: return size_of(dtype) == 1 ? MPI_UINT8_T : MPI_UINT16_T;
  }
}

inline MPI_Op operator_of(Reduce reduce) {
  if (reduce == Reduce::sum) return MPI_SUM;
  return reduce == Reduce::min ? MPI_MIN : MPI_MAX;
}

/// Runs a collective on host memory, under the contract of `GpuTransport::run`. Gives MPI's status.
inline int run_on_host(const Collective& collective, const Buffer& in, const Buffer& out,
                       MPI_Comm communicator, int rank) {
  const auto sent = static_cast<int>(in.spec.shape.product());
  const auto received = static_cast<int>(out.spec.shape.product());
  MPI_Datatype type = datatype_of(in.spec.dtype);
  MPI_Op op = operator_of(collective.reduce);
  switch (collective.kind) {
    case Collective::Kind::all_reduce:
      return MPI_Allreduce(in.data, out.data, sent, type, op, communicator);
    case Collective::Kind::all_gather:
      return MPI_Allgather(in.data, sent, type, out.data, sent, type, communicator);
    case Collective::Kind::reduce_scatter:
      return MPI_Reduce_scatter_block(in.data, out.data, received, type, op, communicator);
    default:
      if (rank == collective.root) std::memcpy(out.data, in.data, in.spec.bytes());
      return MPI_Bcast(out.data, received, type, collective.root, communicator);
  }
}

}  // namespace rt::mpi::detail
