#pragma once

#include <functional>
#include <map>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <rt/exec/rendezvous.hpp>
#include <rt/io/bytes.hpp>
#include <rt/remote/budget.hpp>
#include <rt/remote/channel.hpp>
#include <rt/remote/leases.hpp>
#include <rt/remote/worker_options.hpp>

namespace rt::detail::remote {

/// Moves tensors from worker to worker. One waits at its worker's rendezvous under a key that only
/// its client is told, until the other worker comes with that key.
class Peers {
 public:
  /// Withdraws its tensor when it goes.
  class Offer {
   public:
    Offer(Peers& peers, const Charged& tensor) : offers_(peers.offers_) {
      offers_.send(key_, tensor);
    }
    Offer(const Offer&) = delete;
    Offer& operator=(const Offer&) = delete;
    ~Offer() { offers_.discard(key_); }

    [[nodiscard]] const std::string& key() const { return key_.name; }

   private:
    BasicRendezvous<Charged>& offers_;
    RendezvousKey key_{.name = random_name()};
  };

  Peers(const WorkerOptions& options, Leases& leases) : leases_(leases) {
    for (const std::string& peer : options.peers) {
      const Address address = Address::parse(peer);
      channels_.try_emplace(to_string(address), address, options.token,
                            options.trusted_certificates);
    }
  }

  [[nodiscard]] std::vector<std::string> addresses() const {
    return channels_ | std::views::keys | std::ranges::to<std::vector>();
  }

  /// Answers a pull.
  void serve(grpc::ServerContext& context, MessageStream& stream) {
    Leases::Lease lease(leases_, {patience_for_peers, [&] { context.TryCancel(); }});
    stream.on_progress = [&] { lease.renew(); };
    const RendezvousKey key{.name = stream.receive()};
    // The offer was made before its key was told.
    const Charged offered = offers_.receive(key, Cancellation::after(Milliseconds(100)));
    std::string buffer;
    stream.send_reply_with(bytes_of(offered.tensor, buffer));
  }

  /// Gives up after `patience` with no progress.
  void pull(std::string_view address, std::string_view key, Milliseconds patience,
            std::span<char> elements) {
    const auto peer = channels_.find(address);
    if (peer == channels_.end()) {
      fail(Code::failed_precondition, printable(address), " is not among its peers");
    }

    grpc::ClientContext context;
    context.set_wait_for_ready(true);  // The peer may have been down at the last attempt.
    Leases::Lease lease(leases_, {patience, [&] { context.TryCancel(); }});
    const std::unique_ptr<Channel::Call> call = peer->second.call(pull_method, context);
    MessageStream stream(*call);
    stream.on_progress = [&] { lease.renew(); };
    std::string reason;
    try {
      stream.send(key);
      const Reply reply = stream.receive_reply(elements);
      if (!reply.error) return;
      reason = reply.payload;
    } catch (const EndedStream&) {
      const grpc::Status status = status_of(*call);
      reason =
          status.error_code() == grpc::CANCELLED ? "it does not answer" : status.error_message();
    } catch (const BrokenStream& failure) {
      reason = failure.what();
    }
    fail(Code::unavailable, "cannot pull from the worker at ", address, ": ", reason);
  }

 private:
  static constexpr Milliseconds patience_for_peers{60'000};

  Leases& leases_;
  std::map<std::string, Channel, std::less<>> channels_;
  BasicRendezvous<Charged> offers_;
};

}  // namespace rt::detail::remote
