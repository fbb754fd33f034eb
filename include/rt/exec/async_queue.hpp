#pragma once

#include <cstddef>
#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <rt/core/abstract_function.hpp>
#include <rt/core/box.hpp>
#include <rt/core/monitor.hpp>
#include <rt/core/work_queue.hpp>
#include <rt/exec/notebook.hpp>
#include <rt/exec/promise.hpp>

namespace rt::detail {

/// Runs a context's async ops in order. One that fails poisons its results, and so does one that
/// meets a poisoned input; all others run as usual.
class AsyncQueue {
 public:
  /// One op or call. It reads no state but its inputs, which is what lets it run later.
  class Task : public WorkQueue::Job {
   public:
    Task(std::string_view name, Inputs inputs) : name_(name), is_awaited_(any_is_exposed(inputs)) {
      for (const Tensor* input : inputs) inputs_.push_back(*input);
      float_mode_.capture();
    }

    /// The last few results are new values of variables, and stand for these if the task fails.
    TensorList fallbacks;

   private:
    friend AsyncQueue;

    virtual void compute(Inputs, std::span<Tensor> outputs) = 0;
    void run() noexcept final { queue_->run(*this); }

    std::string_view name_;
    bool is_awaited_;  ///< Whether the caller may change or free an input once its call returns.
    TensorList inputs_;
    TensorList outputs_;
    FloatMode float_mode_;
    AsyncQueue* queue_ = nullptr;
  };

  explicit AsyncQueue(std::size_t length) : queue_(length) {}

  /// `promises` has a pending handle for each result. Waits only while the queue is full, or for
  /// a task that reads exposed memory.
  [[gnu::noinline]] void submit(Box<Task> task, std::span<const Tensor> promises) {
    task->queue_ = this;
    for (const Tensor& promise : promises) task->outputs_.push_back(promise);
    const bool is_awaited = task->is_awaited_;
    const WorkQueue::Ticket ticket = queue_.post(std::move(task));
    for (const Tensor& promise : promises) {
      promise.state().promise->queue = &queue_;
      promise.state().promise->ticket = ticket;
    }
    if (is_awaited) queue_.wait(ticket);
  }

  [[nodiscard]] bool is_own_thread() const { return queue_.is_own_thread(); }

  /// Waits for what is queued, and says whether there was anything.
  bool drain() {
    if (is_own_thread() || queue_.is_done(queue_.latest())) return false;
    queue_.drain();
    return true;
  }

  /// Throws the first error that nobody has read, and forgets them all.
  [[gnu::cold]] void report_unread() {
    std::unique_lock lock(mutex_);
    prune();
    const List<std::shared_ptr<Failure>> unread = std::exchange(unread_, {});
    const std::size_t count = unread.size() + std::exchange(unlisted_, 0);
    lock.unlock();
    if (unread.empty()) return;
    fail(unread[0]->code, unread[0]->message,
         count > 1 ? join(" (", count - 1, " more failed since)") : "");
  }

  /// Finishes what is queued. Later tasks run on their callers.
  [[gnu::cold]] void close(Monitor& monitor) noexcept {
    if (queue_.is_forked()) return;
    queue_.close();
    const std::scoped_lock lock(mutex_);
    for (const std::shared_ptr<Failure>& failure : unread_) {
      if (failure->was_read) continue;
      return monitor.log(LogTopic::warning,
                         "an async op failed, and nobody read its error: ", failure->message);
    }
  }

  [[nodiscard]] bool is_forked() const { return queue_.is_forked(); }

 private:
  // NOLINTNEXTLINE(*-exception-escape): only if no memory is left even for the error
  void run(Task& task) noexcept {
    std::shared_ptr<Failure> failure;
    InlineVector<const Tensor*, 4> inputs;
    TensorList results;
    try {
      for (const Tensor& input : task.inputs_) {
        inputs.push_back(&input);
        if (!failure && input.state().promise != nullptr) failure = input.state().promise->failure;
      }
      results = TensorList(task.outputs_.size());
      task.float_mode_.adopt();
      if (!failure) task.compute(inputs, results);
    } catch (...) {
      failure = note_failure(task.name_);
    }
    const std::size_t first_variable = task.outputs_.size() - task.fallbacks.size();
    for (std::size_t i = 0; i < task.outputs_.size(); ++i) {
      Promise& promise = *task.outputs_[i].state().promise;
      if (failure && i < first_variable) {
        promise.failure = failure;
      } else {
        fulfil(promise, failure ? task.fallbacks[i - first_variable] : results[i]);
      }
    }
  }

  /// Skips the promise of an earlier task, so that no chain of them grows.
  static void fulfil(Promise& promise, const Tensor& value) {
    const Promise* earlier = value.state().promise;
    const bool is_skipped = earlier != nullptr && earlier->queue != nullptr;
    promise.value = is_skipped ? earlier->value : value;
    if (is_skipped) promise.failure = earlier->failure;
  }

  /// Called while an exception is being handled.
  [[gnu::cold, gnu::noinline]] std::shared_ptr<Failure> note_failure(std::string_view op) {
    auto failure = shared(new Failure());

    try {
      throw;
    } catch (const Error& error) {
      failure->code = error.code();
      failure->message = error.what();
    } catch (const std::exception& error) {
      failure->message = error.what();
    } catch (...) {
      failure->message = "an unknown exception";
    }
    if (!failure->message.starts_with(op)) failure->message = join(op, ": ", failure->message);
    const std::scoped_lock lock(mutex_);
    if (unread_.size() >= 2 * kept_by_pruning_) prune();
    unread_.push_back(failure);
    return failure;
  }

  /// Of the errors that no tensor can report any more, only the first is ever shown.
  void prune() {
    List<std::shared_ptr<Failure>> kept;
    bool has_orphan = false;
    for (const std::shared_ptr<Failure>& failure : unread_) {
      const bool is_orphan = failure.use_count() == 1;
      if (failure->was_read) continue;
      if (is_orphan && std::exchange(has_orphan, true)) {
        ++unlisted_;
      } else {
        kept.push_back(failure);
      }
    }
    unread_ = std::move(kept);
    kept_by_pruning_ = unread_.size();
  }

  std::mutex mutex_;
  List<std::shared_ptr<Failure>> unread_;
  std::size_t unlisted_ = 0;
  std::size_t kept_by_pruning_ = 0;
  WorkQueue queue_;
};

}  // namespace rt::detail
