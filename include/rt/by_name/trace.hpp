#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include <rt/by_name/function.hpp>
#include <rt/core/context.hpp>
#include <rt/graph/graph_context.hpp>

namespace rt {

/// Records the ops of the calling thread as a graph, and runs none of them, until it is finished or
/// destroyed. Tapes and traces that began earlier do not see those ops. A trace is used and
/// destroyed on the thread that made it.
class Trace {
 public:
  explicit Trace(AbstractContext& context)
      : runtime_(context.runtime()),
        graph_(std::make_unique<detail::GraphContext>(*runtime_, detail::GraphContext::Settings{})),
        id_(runtime_->current_trace()) {}

  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  /// A stand-in for the function's next input, on the device where a new tensor would go.
  Tensor parameter(const Spec& spec) {
    return parameter(spec, runtime_->place({.op = Op::copy}, {}, nullptr));
  }
  Tensor parameter(const Spec& spec, const AbstractDevice& device) {
    check_open("parameter");
    detail::check_shape("parameter", spec.shape);
    return graph_->parameter(spec, &graph_->own(device));
  }
  Tensor parameter(const Spec& spec, std::string_view device_name) {
    return parameter(spec, runtime_->device(device_name));
  }

  /// Ends the trace, even if the outputs are refused. Traces that began later must have ended, and
  /// variables made during this one must be gone.
  [[nodiscard]] Function finish(const std::vector<Tensor>& outputs) {
    check_open("finish");
    if (runtime_->current_trace() != id_) {
      fail(Code::failed_precondition, "finish: a later trace is still recording; end that first");
    }
    const std::unique_ptr<detail::GraphContext> graph = std::move(graph_);
    for (const Tensor& output : outputs) check_output(output);
    return {*runtime_, std::move(*graph).finish(outputs)};
  }

 private:
  void check_open(std::string_view action) const {
    if (std::this_thread::get_id() != thread_) {
      fail(Code::failed_precondition, action, ": a trace works only on the thread that made it");
    }
    if (!graph_) fail(Code::failed_precondition, action, ": this trace is already finished");
  }

  void check_output(const Tensor& output) const {
    const detail::TensorState& state = output.state();
    if (state.runtime == &*runtime_ && output.is_traced() && state.symbol.trace != id_) {
      fail(Code::failed_precondition, "finish: the output ", state.spec,
           " belongs to another trace; pass it in as a parameter");
    }
    detail::check_usable("finish", state, *runtime_, id_);
  }

  detail::RuntimeRef runtime_;
  std::unique_ptr<detail::GraphContext> graph_;  ///< Null once finished.
  std::uint64_t id_;
  std::thread::id thread_ = std::this_thread::get_id();
};

}  // namespace rt
