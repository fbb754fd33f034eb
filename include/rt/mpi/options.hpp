#pragma once

#include <cstddef>
#include <optional>

#include <rt/mpi/collective.hpp>

namespace rt::mpi {

/// The settings of a `Communicator`. Every rank gives the same, but for its own GPU.
struct CommunicatorOptions {
  /// The tensors of a collection travel together, up to this many bytes at a time.
  std::size_t bucket_bytes = std::size_t{4} << 20;
  /// Before each collective the ranks compare what they ask for, which takes one small message.
  bool checks = true;
  /// Without this, GPU tensors go through the host.
  std::optional<GpuTransport> gpu{};
};

}  // namespace rt::mpi
