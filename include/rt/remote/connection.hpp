#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include <rt/device/remote_options.hpp>
#include <rt/remote/channel.hpp>
#include <rt/remote/rest.hpp>
#include <rt/remote/secrets.hpp>

namespace rt::detail::remote {

/// One context on a worker, from its opening until it is closed or lost. Any thread may use it.
/// Requests take effect in the order of the calls, and every error names the worker.
class Connection {
 public:
  Connection(std::string worker, const Address& address, const RemoteOptions& options)
      : worker_(std::move(worker)),
        deadline_(milliseconds(options.deadline_seconds)),
        lease_(milliseconds(options.lease_seconds)),
        channel_(address, options.token, options.trusted_certificates, deadline_ / 2) {
    const grpc::Status greeting = ping({}, "", deadline_);
    if (!greeting.ok()) throw error_of(greeting);
    keeper_ = std::jthread([this](const std::stop_token& stop) { keep_alive(stop); });
    context_.AddMetadata(context_key, name_);
    context_.AddMetadata(lease_key, std::to_string(lease_.count()));
    call_ = channel_.call(context_method, context_);
    on_wire([&](MessageStream& stream) { welcome_ = decode_welcome(stream.receive()); });
    is_open_ = true;
    flusher_ = std::jthread([this](const std::stop_token& stop) { flush_when_due(stop); });
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  /// Waits for nothing: with no handle left, no queued request matters.
  ~Connection() { context_.TryCancel(); }

  [[nodiscard]] const Welcome& welcome() const { return welcome_; }
  /// Also asks the worker, which may have gone since it was last heard from.
  [[nodiscard]] bool is_alive() const { return !is_lost_ && ping({}, name_, deadline_).ok(); }
  [[nodiscard]] bool has_reported_loss() const { return has_reported_loss_; }

  /// Queues a request that has no reply.
  void post(const Request& request) {
    const std::string bytes = encode(request);
    while (!add_to_outbox(bytes)) flush();
  }

  /// A `write`, with its elements.
  void post(Request request, std::string_view elements) {
    request.payload = MessageStream::inline_part(elements);
    if (!request.payload.empty()) return post(request);
    const std::string bytes = encode(request);
    on_wire([&](MessageStream& stream) {
      send_outbox(stream, bytes);
      stream.send_chunks(elements);
    });
  }

  /// Waits for the reply, and throws it if it is an error.
  Reply ask(const Request& request, std::span<char> elements = {}) {
    const std::string bytes = encode(request);
    Reply reply;
    on_wire([&](MessageStream& stream) {
      send_outbox(stream, bytes);
      reply = stream.receive_reply(elements);
    });
    if (reply.error) fail(*reply.error, worker_, ": ", reply.payload);
    return reply;
  }

  /// It travels ahead of the next request, with the others since the last.
  void release(Id id) {
    const std::scoped_lock lock(mutex_);
    if (is_lost_) return;
    if (is_idle()) has_work_.notify_one();
    released_.push_back(id);
  }

 private:
  static constexpr std::size_t full_batch = std::size_t{64} << 10;
  static constexpr std::size_t most_releases = 1 << 15;
  /// How long a request waits for others to share its message.
  static constexpr std::chrono::microseconds linger{200};

  static Milliseconds milliseconds(double seconds) {
    return std::chrono::ceil<Milliseconds>(std::chrono::duration<double>(seconds));
  }

  [[nodiscard]] Error error_of(const grpc::Status& status) const {
    const auto error = [&](Code code, std::string_view reason) {
      return Error(code, join(worker_, ": ", reason));
    };
    switch (status.error_code()) {
      case grpc::UNAUTHENTICATED:
      case grpc::FAILED_PRECONDITION:
        return error(Code::failed_precondition, status.error_message());
      case grpc::DEADLINE_EXCEEDED: return error(Code::unavailable, "it does not answer");
      case grpc::UNIMPLEMENTED: return error(Code::failed_precondition, "it is no rt worker");
      case grpc::OK:
      case grpc::CANCELLED:
        return error(Code::unavailable, "it is shutting down, or this client's lease ran out");
      default: return error(Code::unavailable, status.error_message());
    }
  }

  [[nodiscard]] grpc::Status ping(const std::stop_token& stop, const std::string& name,
                                  Milliseconds patience) const {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + patience);
    context.AddMetadata(context_key, name);
    const std::stop_callback interrupt(stop, [&] { context.TryCancel(); });
    return status_of(*channel_.call(ping_method, context));
  }

  /// Pings renew the lease, and tell a worker that is busy from one that is gone.
  void keep_alive(const std::stop_token& stop) {
    const Milliseconds pause = std::min(deadline_ / 4, lease_.count() > 0 ? lease_ / 3 : deadline_);
    while (rest(stop, pause) && !is_lost_) {
      const grpc::Status status = ping(stop, is_open_ ? name_ : "", deadline_ / 2);
      if (!status.ok()) lose(error_of(status));
    }
  }

  void flush_when_due(const std::stop_token& stop) {
    try {
      while (wait_for_work(stop) && rest(stop, linger)) {
        on_wire([&](MessageStream& stream) { send_outbox(stream); }, false);
      }
    } catch (const std::exception& failure) {
      lose({Code::unavailable, join(worker_, ": ", failure.what())});
    }
  }

  bool wait_for_work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    return has_work_.wait(lock, stop, [&] { return !is_idle(); }) && !is_lost_;
  }

  /// The first reason stays.
  void lose(const Error& reason) {
    const std::scoped_lock lock(mutex_);
    if (is_lost_) return;
    loss_ = reason;
    is_lost_ = true;
    context_.TryCancel();
  }

  void report_loss() {
    if (!is_lost_) return;
    has_reported_loss_ = true;

    fail(loss_.code(), loss_.what(),
         is_open_ ? "; its tensors are lost, and rt::reconnect tries it again" : "");
  }

  /// Whatever interrupts `use` leaves the messages out of step, and so ends the connection.
  template <class Use>
  void on_wire(const Use& use, bool reports = true) {
    const std::scoped_lock lock(wire_);
    try {
      MessageStream stream(*call_);
      if (!is_lost_) return use(stream);
    } catch (const EndedStream&) {
      lose(error_of(status_of(*call_)));
    } catch (const std::exception& failure) {
      lose({Code::unavailable, join(worker_, ": bad reply: ", failure.what())});
    }
    if (reports) report_loss();
  }

  void flush() {
    on_wire([&](MessageStream& stream) { send_outbox(stream); });
  }

  void send_outbox(MessageStream& stream, std::string_view last = {}) {
    std::unique_lock lock(mutex_);
    add_releases();
    std::string batch = std::exchange(outbox_, {});
    lock.unlock();
    if (batch.size() >= full_batch) stream.send(std::exchange(batch, {}));
    batch += last;
    if (!batch.empty()) stream.send(batch);
  }

  /// False if it is full.
  bool add_to_outbox(std::string_view bytes) {
    report_loss();
    const std::scoped_lock lock(mutex_);
    if (outbox_.size() >= full_batch) return false;
    if (is_idle()) has_work_.notify_one();
    add_releases();
    outbox_ += bytes;
    return true;
  }

  // These two need `mutex_`.

  [[nodiscard]] bool is_idle() const { return outbox_.empty() && released_.empty(); }

  void add_releases() {
    if (released_.empty()) return;
    const auto first =
        released_.end() - std::min<std::ptrdiff_t>(std::ssize(released_), most_releases);
    outbox_ += encode(Request{.verb = Verb::release, .ids = {first, released_.end()}});
    released_.erase(first, released_.end());
  }

  std::string worker_;
  std::string name_ = random_name();
  Milliseconds deadline_;
  Milliseconds lease_;
  Channel channel_;
  grpc::ClientContext context_;
  std::unique_ptr<Channel::Call> call_;
  Welcome welcome_;

  std::mutex wire_;  ///< For `call_`. It is taken before `mutex_`.
  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::string outbox_;
  Ids released_;
  Error loss_{Code::internal, ""};  ///< Set once, before `is_lost_`.
  std::atomic<bool> is_open_ = false;
  std::atomic<bool> is_lost_ = false;
  std::atomic<bool> has_reported_loss_ = false;

  std::jthread keeper_;
  std::jthread flusher_;
};

}  // namespace rt::detail::remote
