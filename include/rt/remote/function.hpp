#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>

#include <rt/exec/proxy.hpp>
#include <rt/io/function_writer.hpp>
#include <rt/remote/link.hpp>

namespace rt::detail::remote {

/// A cluster as a saved function, which goes to the worker before its first call.
class RemoteFunction final : public ProxiedCluster {
 public:
  /// `place` is the worker's number for `device`.
  RemoteFunction(const Graph& cluster, const Proxy& device, std::uint64_t place, Link& link,
                 Runtime& runtime, TensorFactory& tensors)
      : device_(device), place_(place), link_(link), tensors_(tensors) {
    saved::FunctionRecord record;
    for (const Node& node : cluster.nodes) {
      if (node.op() == Op::parameter) record.inputs.push_back(node.spec);
    }
    const std::string ops = saved::GraphWriter(runtime, cluster, device).write(cluster.outputs);
    record.graph = ops;
    description_ = saved::encode(record);
    check_size(record.inputs.size(), description_.size());
    for (const NodeId output : cluster.outputs) results_.push_back(cluster[output].spec);
  }
  ~RemoteFunction() override {
    if (id_ != 0) link_.release(id_);
  }

  void run(Inputs inputs, std::span<Tensor> outputs) const override {
    const std::shared_ptr<Link::Epoch> epoch = link_.epoch();
    Request call{.verb = Verb::call,
                 .operands = link_.refer_to(inputs, *epoch),
                 .number = defined_in(*epoch)};
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = tensors_.allocate(results_[i], device_);
      call.ids.push_back(outputs[i].size() > 0 ? Link::id_of(outputs[i]) : 0);
    }
    epoch->post(call);
  }

 private:
  Id defined_in(Link::Epoch& epoch) const {
    const std::scoped_lock lock(defining_);
    if (id_ >= epoch.first_id) return id_;
    const Id id = link_.new_id();
    epoch.ask({.verb = Verb::define, .ids = {id}, .device = place_, .payload = description_});
    return id_ = id;
  }

  const Proxy& device_;
  std::uint64_t place_;
  Link& link_;
  TensorFactory& tensors_;
  std::string description_;
  List<Spec> results_;
  mutable std::mutex defining_;
  mutable Id id_ = 0;
};

}  // namespace rt::detail::remote
