#pragma once

#include <memory>
#include <utility>

#include <rt/mpi/channel.hpp>

namespace rt::mpi {

/// The ranks of one of the application's MPI communicators, for the tensors of one context. It
/// works on a duplicate, so the application may go on using its own, or free it.
///
/// Every rank constructs and destroys it at the same point. It may outlive `MPI_Finalize`.
class Communicator {
 public:
  Communicator(AbstractContext& context, MPI_Comm communicator, CommunicatorOptions options = {})
      : channel_(detail::Channel::open(context, communicator, std::move(options))) {}
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  /// Waits for the context's async ops. A function that still has its collectives then throws.
  ~Communicator() { channel_->close(); }

  [[nodiscard]] int rank() const { return channel_->rank(); }
  [[nodiscard]] int size() const { return channel_->size(); }

  [[nodiscard]] detail::Channel& channel() const { return *channel_; }

 private:
  std::shared_ptr<detail::Channel> channel_;
};

}  // namespace rt::mpi
