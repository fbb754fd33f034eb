#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <new>
#include <system_error>
#include <thread>
#include <utility>

#include <rt/core/box.hpp>
#include <rt/core/error.hpp>
#include <rt/core/platform.hpp>

namespace rt::detail {

/// Runs jobs in order on a thread of its own, which starts with the first job, spins briefly after
/// each, and then sleeps. In the child of a `fork` that thread is gone, and waiting is an error.
class WorkQueue {  // NOLINT(*.Padding): the two threads write to lines of their own
 public:
  /// Jobs count from 1, so ticket 0 is always done.
  using Ticket = std::uint64_t;

  class Job {
   public:
    Job() = default;
    Job(const Job&) = delete;
    Job& operator=(const Job&) = delete;
    virtual ~Job() = default;

    virtual void run() noexcept = 0;

   private:
    friend WorkQueue;
    Job* next_ = nullptr;
  };

  explicit WorkQueue(std::size_t capacity) : capacity_(capacity) {}
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;
  ~WorkQueue() {
    close();
    // A forked child has no thread to join, and perhaps a lock that nobody will release.
    if (is_forked()) static_cast<void>(crew_.release());  // NOLINT(*-unused-return-value)
  }

  /// Waits only while the queue is full. Once it is closed, the job runs on the caller.
  Ticket post(Box<Job> job) {
    std::unique_lock lock = lock_unless_forked();
    while (!is_closed_ && is_full()) {
      lock.unlock();
      wait(posted_ - capacity_ / 2);
      lock.lock();
    }
    if (is_closed_) {
      lock.unlock();
      drain();
      job->run();
      return 0;
    }
    if (process_ == 0) start();
    if (is_asleep_) {
      refuse_forked();
      crew_->has_work.notify_one();
    }
    if (spent_ != nullptr) ::operator delete(std::exchange(spent_, spent_->next));
    *end_ = job.release();
    end_ = &(*end_)->next_;
    return ++posted_;
  }

  [[nodiscard]] bool is_full() const { return posted_ - finished_ >= capacity_; }
  [[nodiscard]] Ticket latest() const { return posted_; }
  /// Whether that job has run and been destroyed, and so have all before it.
  [[nodiscard]] bool is_done(Ticket ticket) const { return finished_ >= ticket; }
  [[nodiscard]] bool is_own_thread() const { return worker_.load() == std::this_thread::get_id(); }
  [[nodiscard]] bool is_forked() const { return process_ != 0 && process_ != process_id(); }

  void wait(Ticket ticket) {
    if (!is_done(ticket)) sleep_until(ticket);
  }

  /// Waits for all that is queued; but not if a job calls it.
  void drain() {
    if (!is_own_thread()) wait(latest());
  }

  /// Finishes the queued jobs, and ends the thread.
  [[gnu::cold]] void close() noexcept {
    if (is_forked()) return;
    std::unique_lock lock(crew_->mutex);
    if (std::exchange(is_closed_, true)) return;
    crew_->has_work.notify_one();
    lock.unlock();
    if (crew_->thread.joinable()) crew_->thread.join();
  }

 private:
  static constexpr std::chrono::microseconds spin_time{50};
  static constexpr Ticket nobody = UINT64_MAX;

  struct Crew {
    std::mutex mutex;
    std::condition_variable has_work;
    std::condition_variable has_finished;
    std::thread thread;
  };

  /// The memory of a job that has been destroyed. A thread that posts frees it, and so has it at
  /// hand for its next job; freeing it on the queue's thread would contend for the heap's lock.
  struct Spent {
    Spent* next;
  };

  static void free_all(Spent* spent) {
    while (spent != nullptr) ::operator delete(std::exchange(spent, spent->next));
  }

  void refuse_forked() const {
    if (!is_forked()) return;
    fail(Code::failed_precondition,
         "this process was forked after its context had started a queue, whose thread did not "
         "come along; make a new context in the child");
  }

  std::unique_lock<std::mutex> lock_unless_forked() {
    if (!spin_until([&] { return crew_->mutex.try_lock(); }, spin_time)) {
      refuse_forked();
      crew_->mutex.lock();
    }
    return {crew_->mutex, std::adopt_lock};
  }

  [[gnu::cold]] void start() {
    try {
      crew_->thread =
          start_thread([](void* queue) { static_cast<WorkQueue*>(queue)->serve(); }, this);
    } catch (const std::system_error& error) {
      fail(Code::resource_exhausted, "no thread could start for queued work: ", error.what());
    }
    process_ = process_id();
  }

  [[gnu::noinline]] void sleep_until(Ticket ticket) {
    if (spin_until([&] { return is_done(ticket); }, spin_time)) return;
    refuse_forked();
    std::unique_lock lock(crew_->mutex);
    while (true) {
      // A store would do, but qemu lets the next load overtake one.
      if (ticket < awaited_) awaited_.exchange(ticket);
      if (is_done(ticket)) return;
      crew_->has_finished.wait(lock);
    }
  }

  /// Null once the queue is closed and empty.
  Job* take_all(Spent*& spent) {
    const bool has_work = spin_until([&] { return posted_ != finished_; }, spin_time);
    std::unique_lock lock(crew_->mutex);
    if (!has_work || is_closed_) free_all(std::exchange(spent, nullptr));
    if (spent_ == nullptr) spent_ = std::exchange(spent, nullptr);
    is_asleep_ = true;
    while (first_ == nullptr && !is_closed_) crew_->has_work.wait(lock);
    is_asleep_ = false;
    end_ = &first_;
    return std::exchange(first_, nullptr);
  }

  void serve() {
    worker_ = std::this_thread::get_id();
    Spent* spent = nullptr;
    for (Job* job = take_all(spent); job != nullptr; job = job != nullptr ? job : take_all(spent)) {
      job->run();
      void* memory = dynamic_cast<void*>(job);
      std::exchange(job, job->next_)->~Job();
      spent = new (memory) Spent{spent};
      if (++finished_ < awaited_) continue;
      const std::scoped_lock lock(crew_->mutex);
      awaited_ = nobody;
      crew_->has_finished.notify_all();
    }
    free_all(spent);
    const std::scoped_lock lock(crew_->mutex);
    free_all(std::exchange(spent_, nullptr));
    worker_ = std::thread::id();
  }

  std::size_t capacity_;
  Box<Crew> crew_ = Box(new Crew());
  std::atomic<long> process_ = 0;  ///< The one that started the thread.
  std::atomic<std::thread::id> worker_;
  alignas(64) std::atomic<Ticket> posted_ = 0;
  Job* first_ = nullptr;
  Job** end_ = &first_;
  Spent* spent_ = nullptr;
  bool is_asleep_ = false;
  bool is_closed_ = false;
  alignas(64) std::atomic<Ticket> finished_ = 0;
  std::atomic<Ticket> awaited_ = nobody;  ///< The earliest that a sleeper waits for.
};

}  // namespace rt::detail
