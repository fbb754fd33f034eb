#pragma once

#include <atomic>
#include <memory>
#include <string>

#include <rt/compile/target.hpp>
#include <rt/core/tensor.hpp>
#include <rt/core/work_queue.hpp>

namespace rt::detail {

/// The error of an async op, shared by all the tensors that it poisons.
struct Failure {
  Code code = Code::internal;
  std::string message;
  std::atomic<bool> was_read = false;
};

/// What stands behind a pending handle: the result of an async op, or a copy that is under way.
/// The handle itself never changes, and keeps its promise for good.
struct Promise {
  /// For an async op, these two are set by the time that its ticket is done.
  Tensor value;
  std::shared_ptr<Failure> failure;
  WorkQueue* queue = nullptr;
  WorkQueue::Ticket ticket = 0;

  /// The end of the copy that fills `value`.
  std::shared_ptr<Event> copy;
  std::atomic<bool> is_ordered = false;  ///< Whether later work is sure to come after `copy`.
};

[[gnu::noinline]] inline const Tensor& await(Promise& first) {
  Promise* promise = &first;
  if (promise->queue != nullptr) {
    promise->queue->wait(promise->ticket);
    if (Failure* failure = promise->failure.get()) {
      failure->was_read = true;
      fail(failure->code, failure->message);
    }
    if (promise->value.state().promise == nullptr) return promise->value;
    promise = promise->value.state().promise;
  }
  if (!promise->is_ordered.load(std::memory_order_acquire)) {
    const Target& device = Target::of(promise->value.device());
    if (device.space() == MemorySpace::host) {
      promise->copy->wait();
    } else {
      device.lanes()->hold(Lane::compute, *promise->copy);
    }
    promise->is_ordered.store(true, std::memory_order_release);
  }
  return promise->value;
}

/// The tensor that has the elements of `tensor`, ready for work on its device. Waits for an async
/// op or a download, though not for an upload, and throws if the op failed.
inline const Tensor& resolved(const Tensor& tensor) {
  Promise* promise = tensor.state().promise;
  // NOLINTNEXTLINE(*-const-ref-from-parameter): the caller holds the handle
  return promise != nullptr ? await(*promise) : tensor;
}

inline bool is_ready(const Tensor& tensor) {
  const Promise* promise = tensor.state().promise;
  if (promise != nullptr && promise->queue != nullptr) {
    if (!promise->queue->is_done(promise->ticket)) return false;
    promise = promise->failure ? nullptr : promise->value.state().promise;
  }
  return promise == nullptr || promise->copy->has_passed();
}

}  // namespace rt::detail
