#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace rt::detail {

/// Runs jobs in order on a thread of its own, which starts with the first job.
class WorkQueue {
 public:
  WorkQueue() = default;
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;

  /// Finishes the queued jobs first.
  ~WorkQueue() {
    {
      const std::scoped_lock lock(mutex_);
      is_stopping_ = true;
    }
    changed_.notify_all();
    if (thread_.joinable()) thread_.join();
  }

  /// Waits only while the queue is full. If the job throws, the next `run` rethrows.
  void post(std::function<void()> job) {
    std::unique_lock lock(mutex_);
    enqueue(std::move(job), lock);
  }

  /// Waits for `job`, and so for all before it. Rethrows an earlier failure, or else its own.
  void run(const std::function<void()>& job) {
    std::exception_ptr error;
    std::unique_lock lock(mutex_);
    const std::size_t ticket = enqueue(
        [&] {
          attempt(job);
          error = std::exchange(error_, nullptr);
        },
        lock);
    changed_.wait(lock, [&] { return finished_ >= ticket; });
    if (error) std::rethrow_exception(error);
  }

 private:
  static constexpr std::size_t capacity = 1024;

  std::size_t enqueue(std::function<void()> job, std::unique_lock<std::mutex>& lock) {
    if (!thread_.joinable()) thread_ = std::thread([this] { serve(); });
    changed_.wait(lock, [&] { return jobs_.size() < capacity; });
    jobs_.push_back(std::move(job));
    changed_.notify_all();
    return ++posted_;
  }

  void attempt(const std::function<void()>& job) {
    try {
      job();
    } catch (...) {
      if (!error_) error_ = std::current_exception();
    }
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return is_stopping_ || !jobs_.empty(); });
      if (jobs_.empty()) return;
      const std::function<void()> job = std::move(jobs_.front());
      jobs_.pop_front();
      lock.unlock();
      attempt(job);
      lock.lock();
      ++finished_;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> jobs_;
  std::size_t posted_ = 0;
  std::size_t finished_ = 0;
  bool is_stopping_ = false;
  std::exception_ptr error_;  ///< Touched only by the queue's thread.
  std::thread thread_;
};

}  // namespace rt::detail
