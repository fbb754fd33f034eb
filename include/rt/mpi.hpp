#pragma once

/// Collectives between processes, over MPI. Link `rt::mpi`. For NCCL, see <rt/mpi/nccl.hpp>.

// IWYU pragma: begin_exports
#include <rt/mpi/collectives.hpp>
#include <rt/mpi/communicator.hpp>
// IWYU pragma: end_exports
