#pragma once

#include <cstddef>
#include <vector>

#include <rt/core/error.hpp>
#include <rt/exec/dataflow.hpp>
#include <rt/exec/rendezvous.hpp>

/// The nodes that pass values through the rendezvous of a run. Their keys take the run's frame.
namespace rt {
namespace detail {

/// A receive node if it is asynchronous, and else a send node.
template <class Entry>
class ExchangeKernel final : public NodeKernel<Entry> {
 public:
  // NOLINTNEXTLINE(*-pass-by-value): a move would be more to compile, and gain nothing
  ExchangeKernel(const RendezvousKey& key, bool receives)
      : NodeKernel<Entry>(receives), key_(key) {}

  void compute(const NodeCall<Entry>& call) const override {
    rendezvous_of(call).send(key_of(call), call.inputs[0].take());
  }
  void start(AsyncCall<Entry>& call) const override {
    rendezvous_of(call).receive_async(key_of(call), call);
  }
  void stop(AsyncCall<Entry>& call) const noexcept override {
    if (call.options->rendezvous->withdraw(key_of(call), call)) call.finish();
  }

 private:
  [[nodiscard]] auto& rendezvous_of(const NodeCall<Entry>& call) const {
    if (call.options->rendezvous != nullptr) return *call.options->rendezvous;
    fail(Code::failed_precondition, "executor: the run has no rendezvous for ", key_.name,
         "; give one in RunOptions");
  }

  [[nodiscard]] RendezvousKey key_of(const NodeCall<Entry>& call) const {
    RendezvousKey key = key_;
    key.frame = call.options->frame;
    return key;
  }

  RendezvousKey key_;
};

}  // namespace detail

/// Adds a node that sends `value`, once the nodes in `after` have finished.
template <class Entry>
typename Dataflow<Entry>::Added add_send(Dataflow<Entry>& graph, const RendezvousKey& key,
                                         std::size_t value,
                                         const std::vector<std::size_t>& after = {}) {
  const NodeSpec spec{detail::join("the send of ", key.name), {value}, 0, after};
  return graph.adopt(spec, new detail::ExchangeKernel<Entry>(key, false));
}

/// Adds a node whose output is the value that is sent to `key`. It holds no thread while it waits.
template <class Entry>
typename Dataflow<Entry>::Added add_receive(Dataflow<Entry>& graph, const RendezvousKey& key,
                                            const std::vector<std::size_t>& after = {}) {
  const NodeSpec spec{detail::join("the receive of ", key.name), {}, 1, after};
  return graph.adopt(spec, new detail::ExchangeKernel<Entry>(key, true));
}

}  // namespace rt
