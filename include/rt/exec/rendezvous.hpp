#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <utility>

#include <rt/core/cancellation.hpp>
#include <rt/core/error.hpp>
#include <rt/core/tensor.hpp>
#include <rt/exec/channel_table.hpp>
#include <rt/exec/rendezvous_key.hpp>
#include <rt/exec/signal.hpp>

namespace rt {

/// Waits at a rendezvous. It hears exactly once, on any thread and outside the rendezvous's lock,
/// unless it is withdrawn; and it must live until then.
template <class Value>
class Receiver {
 public:
  virtual void deliver(Value value) noexcept = 0;
  virtual void refuse(const Error& error) noexcept = 0;

  /// Once this is cancelled, a value passes the receiver by, and refuses it.
  const Cancellation* cancellation = nullptr;

 protected:
  ~Receiver() = default;
};

/// Where senders and receivers meet. Each key is a queue of values, or of receivers that wait for
/// one. Any thread may use it. A subclass can watch or reroute the traffic.
template <class Value>
class BasicRendezvous {
 public:
  BasicRendezvous() = default;
  BasicRendezvous(const BasicRendezvous&) = delete;
  BasicRendezvous& operator=(const BasicRendezvous&) = delete;
  /// Refuses those who still wait.
  virtual ~BasicRendezvous() {
    if (table_.size() > 0) BasicRendezvous::abort({Code::aborted, "the rendezvous is gone"});
  }

  /// Never waits for a receiver. Throws the error of an `abort`.
  virtual void send(const RendezvousKey& key, Value value) {
    while (true) {
      std::unique_lock lock(mutex_);
      if (is_aborted_) throw abort_error();
      const Item* oldest = table_.front(key);
      if (oldest == nullptr || oldest->receiver == nullptr) {
        return table_.push(key, {std::move(value)});
      }
      Receiver<Value>& receiver = *table_.pop(key).receiver;
      lock.unlock();
      if (!refuse_if_cancelled(receiver)) return receiver.deliver(std::move(value));
    }
  }

  /// Gives `receiver` the key's oldest value: at once, or when it is sent.
  virtual void receive_async(const RendezvousKey& key, Receiver<Value>& receiver) {
    if (refuse_if_cancelled(receiver)) return;
    std::unique_lock lock(mutex_);
    if (is_aborted_) {
      lock.unlock();
      return receiver.refuse(abort_error());
    }
    const Item* oldest = table_.front(key);
    if (oldest == nullptr || oldest->receiver != nullptr) return table_.push(key, {{}, &receiver});
    Item item = table_.pop(key);  // NOLINT(*-const-correctness): moved from
    lock.unlock();
    receiver.deliver(std::move(item.value));
  }

  /// Takes back a `receive_async`. False if the receiver has heard already, or is about to.
  virtual bool withdraw(const RendezvousKey& key, const Receiver<Value>& receiver) noexcept {
    const std::scoped_lock lock(mutex_);
    return table_.erase(key, [&](const Item& item) { return item.receiver == &receiver; });
  }

  /// Drops the values that wait under a key.
  virtual void discard(const RendezvousKey& key) noexcept {
    while (true) {
      Item dropped;  // Destroyed after the lock is released.
      const std::scoped_lock lock(mutex_);
      const Item* oldest = table_.front(key);
      if (oldest == nullptr || oldest->receiver != nullptr) return;
      dropped = table_.pop(key);
    }
  }

  /// Drops all values, and fails all who wait and all who come later. The first error stays.
  [[gnu::cold]] virtual void abort(const Error& error) {
    Table dropped;
    std::unique_lock lock(mutex_);
    if (is_aborted_) return;
    abort_code_ = error.code();
    abort_message_ = error.what();
    is_aborted_ = true;
    table_.swap(dropped);
    lock.unlock();
    dropped.for_each([&](const Item& item) {
      if (item.receiver != nullptr) item.receiver->refuse(Error(error.code(), error.what()));
    });
  }

  /// Waits for the key's oldest value. Throws the error of an `abort`, or of the cancellation.
  Value receive(const RendezvousKey& key,
                const Cancellation& cancellation = Cancellation(nullptr)) {
    Waiter waiter;
    if (cancellation.can_be_cancelled()) waiter.cancellation = &cancellation;
    receive_async(key, waiter);
    std::unique_lock lock(waiter.signal.mutex);
    while (!waiter.has_heard && !cancellation.is_cancelled()) {
      waiter.signal.wait(lock, waiter.cancellation);
    }
    if (!waiter.has_heard) {
      lock.unlock();
      if (withdraw(key, waiter)) throw cancellation.error();
      lock.lock();
      while (!waiter.has_heard) waiter.signal.wait(lock, nullptr);
    }
    if (waiter.was_refused) throw Error(waiter.code, waiter.message);
    return std::move(waiter.delivered);
  }

  /// How many values and receivers wait in it.
  [[nodiscard]] std::size_t size() const {
    const std::scoped_lock lock(mutex_);
    return table_.size();
  }

  /// A `RendezvousKey::frame` that this has not given out before; never 0.
  std::uint64_t new_frame() { return ++frames_; }

 private:
  /// A value, unless it has a receiver.
  struct Item {
    Value value{};
    Receiver<Value>* receiver = nullptr;
  };
  using Table = detail::ChannelTable<Item>;

  struct Waiter final : Receiver<Value> {
    void deliver(Value value) noexcept override {
      delivered = std::move(value);
      wake();
    }
    void refuse(const Error& error) noexcept override {
      was_refused = true;
      code = error.code();
      message = error.what();
      wake();
    }
    void wake() {
      const std::scoped_lock lock(signal.mutex);
      has_heard = true;
      signal.notify();
    }

    detail::Signal signal;
    bool has_heard = false;
    bool was_refused = false;
    Value delivered{};
    Code code = Code::aborted;
    std::string message;
  };

  static bool refuse_if_cancelled(Receiver<Value>& receiver) {
    if (receiver.cancellation == nullptr || !receiver.cancellation->is_cancelled()) return false;
    receiver.refuse(receiver.cancellation->error());
    return true;
  }

  [[nodiscard]] Error abort_error() const { return {abort_code_, abort_message_}; }

  mutable std::mutex mutex_;
  Table table_;
  bool is_aborted_ = false;
  Code abort_code_ = Code::aborted;
  std::string abort_message_;
  std::atomic<std::uint64_t> frames_ = 0;
};

using Rendezvous = BasicRendezvous<Tensor>;

}  // namespace rt
