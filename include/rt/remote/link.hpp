#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <rt/core/layout.hpp>
#include <rt/exec/notebook.hpp>
#include <rt/remote/connection.hpp>

namespace rt::detail::remote {

/// What the devices of one worker share: its connection, which may be replaced, and its ids.
class Link {
 public:
  /// A connection, with the ids that it can know.
  struct Epoch : Connection {
    Epoch(const Link& link, Id first)
        : Connection(link.worker_, link.address_, link.options_), first_id(first) {}

    Id first_id;
  };

  Link(int task, const std::string& address, RemoteOptions options)
      : address_(Address::parse(address)),
        worker_(join("the worker /job:worker/task:", task, " at ", address_)),
        options_(std::move(options)),
        epoch_(std::make_shared<Epoch>(*this, next_id_)) {}

  [[nodiscard]] std::string address() const { return to_string(address_); }
  [[nodiscard]] const RemoteOptions& options() const { return options_; }
  [[nodiscard]] std::shared_ptr<Epoch> epoch() const { return epoch_.load(); }

  Id new_id() { return next_id_.fetch_add(1, std::memory_order_relaxed); }
  /// With no memory to say so, the worker keeps it until the context closes.
  void release(Id id) const noexcept {
    try {
      epoch()->release(id);
    } catch (...) {  // NOLINT(*-empty-catch)
    }
  }

  /// The id of the buffer of a tensor that is not empty.
  static Id id_of(const Tensor& tensor) { return std::bit_cast<Id>(owner_of(tensor).data); }

  /// Throws for a tensor of an earlier connection.
  [[nodiscard]] Reference refer_to(const Tensor& tensor, const Epoch& epoch) const {
    const TensorState& state = tensor.state();
    if (state.size == 0) return {.spec = state.spec};
    if (tensor.is_literal()) return {.spec = state.spec, .bits = state.literal_bits()};
    const Id id = id_of(tensor);
    if (id < epoch.first_id) {
      fail(Code::unavailable, worker_, ": the tensor ", state.spec,
           " was lost with an earlier connection; make it again");
    }
    const TensorState& owner = owner_of(tensor);
    if (state.dense && state.spec == owner.spec) return {id};
    const auto offset = (state.data - owner.data) / size_of(state.spec.dtype);
    return {id, state.spec, state.strides, static_cast<std::uint64_t>(offset)};
  }

  [[nodiscard]] std::vector<Reference> refer_to(Inputs tensors, const Epoch& epoch) const {
    std::vector<Reference> operands;
    operands.reserve(tensors.size());
    for (const Tensor* tensor : tensors) operands.push_back(refer_to(*tensor, epoch));
    return operands;
  }

  /// Opens a new context, unless the one that it has is alive.
  void reconnect() {
    const std::scoped_lock lock(reconnecting_);
    const std::shared_ptr<Epoch> old = epoch();
    if (old->is_alive()) return;
    auto fresh = std::make_shared<Epoch>(*this, next_id_);
    if (fresh->welcome().devices != old->welcome().devices) {
      fail(Code::failed_precondition, worker_, ": it now has other devices; make a new context");
    }
    fresh->first_id = next_id_;
    epoch_ = std::move(fresh);
  }

 private:
  Address address_;
  std::string worker_;
  RemoteOptions options_;
  std::atomic<Id> next_id_ = 1;
  std::atomic<std::shared_ptr<Epoch>> epoch_;
  std::mutex reconnecting_;
};

}  // namespace rt::detail::remote
