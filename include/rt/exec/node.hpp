#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <rt/core/cancellation.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/exec/rendezvous.hpp>
#include <rt/exec/signal.hpp>

namespace rt {
namespace detail {
template <class Entry>
class DataflowRun;
}

/// What belongs to one run of an executor.
template <class Entry>
struct RunOptions {
  /// By default, that of the call that the thread is working for.
  const Cancellation* cancellation = nullptr;
  /// For send and receive nodes, which put `frame` in their keys.
  BasicRendezvous<typename Entry::Value>* rendezvous = nullptr;
  std::uint64_t frame = 0;
  /// A failure aborts the rendezvous, so that no other run waits there for this one.
  bool aborts_rendezvous = true;
};

/// How a node is connected and scheduled.
struct NodeSpec {
  std::string name = "a node";        ///< For errors.
  std::vector<std::size_t> inputs{};  ///< Values: arguments, or outputs of earlier nodes.
  std::size_t outputs = 1;
  std::vector<std::size_t> after{};  ///< Control edges: earlier nodes that must finish first.
  /// The places in `inputs` that must be references, and stay so. At any other, a reference is
  /// copied under its mutex just before the node runs.
  std::vector<std::size_t> references{};
  bool initialises = false;  ///< Whether those references may be to a value that is still empty.
  bool is_costly = false;    ///< Worth a thread of its own, until it is measured to be cheap.
};

/// One run of a node. It may take or forward its inputs, and must set every output.
template <class Entry>
struct NodeCall {
  std::span<Entry> inputs;
  std::span<Entry> outputs;
  const RunOptions<Entry>* options = nullptr;
};

/// One run of an asynchronous node, which lasts until `finish` is called: once, from any thread. As
/// a receiver, it finishes with the value for its first output.
template <class Entry>
class AsyncCall final : public NodeCall<Entry>, public Receiver<typename Entry::Value> {
 public:
  /// The node's successors run on the executor's threads, never inside this.
  void finish(std::exception_ptr error = nullptr) noexcept {
    error_ = std::move(error);
    const std::scoped_lock lock(signal_->mutex);
    next_ = *finished_;
    *finished_ = this;
    signal_->notify();
  }

  void deliver(typename Entry::Value value) noexcept override {
    this->outputs[0] = Entry(std::move(value));
    finish();
  }
  void refuse(const Error& error) noexcept override {
    std::exception_ptr copy = std::make_exception_ptr(Error(error.code(), error.what()));
    finish(std::move(copy));
  }

 private:
  friend detail::DataflowRun<Entry>;

  InlineVector<Entry, 4> results_;
  std::exception_ptr error_;
  std::uint32_t node_ = 0;
  bool is_outstanding_ = false;
  detail::Signal* signal_ = nullptr;
  AsyncCall** finished_ = nullptr;  ///< The run's list, which `signal_` guards.
  AsyncCall* next_ = nullptr;
};

/// The code of a node, shared by all runs. It overrides `compute`, or if asynchronous the others.
template <class Entry>
class NodeKernel {
 public:
  explicit NodeKernel(bool is_async = false) : is_async_(is_async) {}
  NodeKernel(const NodeKernel&) = delete;
  NodeKernel& operator=(const NodeKernel&) = delete;
  virtual ~NodeKernel() = default;

  [[nodiscard]] bool is_async() const { return is_async_; }

  virtual void compute(const NodeCall<Entry>& /*call*/) const {}

  /// Sees to it that the call is finished, or else throws.
  virtual void start(AsyncCall<Entry>& call) const { call.finish(); }
  /// The run has failed, and waits only for its outstanding calls. This one may be finishing, or
  /// have finished, on another thread.
  virtual void stop(AsyncCall<Entry>& /*call*/) const noexcept {}

 private:
  bool is_async_;
};

}  // namespace rt
