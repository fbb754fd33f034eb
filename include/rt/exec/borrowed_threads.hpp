#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include <rt/core/error.hpp>
#include <rt/core/platform.hpp>
#include <rt/core/workers.hpp>

namespace rt {
namespace detail {

/// Posts each loop on a board. A job belongs to no loop: it helps with whatever is posted when it
/// starts, so one that comes late is harmless, and one that still waits serves the next loop too.
class BorrowedThreads final : public Workers {
 public:
  using Submit = std::function<void(std::function<void()>)>;

  BorrowedThreads(std::size_t threads, Submit submit)
      : threads_(threads), submit_(std::move(submit)) {}

  [[nodiscard]] std::size_t size() const override { return threads_; }

 private:
  /// A loop in progress, on its caller's stack.
  struct Posting {
    Loop loop;
    std::size_t most_helpers = 0;
    FloatMode float_mode{};
    std::atomic<std::size_t> next_task = 0;
    // These change under the board's lock.
    std::size_t joined = 0;
    std::atomic<std::size_t> helping = 0;
    Posting* older = nullptr;

    [[nodiscard]] bool has_tasks() const {
      return next_task.load(std::memory_order_relaxed) < loop.count;
    }

    void work(std::size_t worker) noexcept {
      while (has_tasks()) {
        const std::size_t task = next_task.fetch_add(1, std::memory_order_relaxed);
        if (task < loop.count) loop.call(loop.body, task, worker);
      }
    }
  };

  /// All that jobs share with the adaptor, which they may outlive.
  class Board {
   public:
    void post(Posting& posting) {
      const std::scoped_lock lock(mutex_);
      posting.older = std::exchange(newest_, &posting);
    }

    /// Returns once no helper is in the loop, and none can enter it.
    void withdraw(Posting& posting) {
      for (std::size_t turn = 0; turn < 1024 && posting.helping != 0; ++turn) relax(turn);
      std::unique_lock lock(mutex_);
      Posting** link = &newest_;
      while (*link != &posting) link = &(*link)->older;
      *link = posting.older;
      helper_left_.wait(lock, [&] { return posting.helping == 0; });
    }

    void help() {
      FloatMode own_mode;
      own_mode.capture();
      std::unique_lock lock(mutex_);
      while (Posting* posting = find_work()) {
        const std::size_t worker = ++posting->joined;
        ++posting->helping;
        lock.unlock();
        posting->float_mode.adopt();
        posting->work(worker);
        own_mode.adopt();
        lock.lock();
        if (--posting->helping == 0) helper_left_.notify_all();
      }
    }

    /// Jobs that have neither started nor been dropped.
    std::atomic<std::size_t> waiting_jobs = 0;

   private:
    [[nodiscard]] Posting* find_work() const {
      for (Posting* posting = newest_; posting != nullptr; posting = posting->older) {
        if (posting->joined < posting->most_helpers && posting->has_tasks()) return posting;
      }
      return nullptr;
    }

    std::mutex mutex_;
    std::condition_variable helper_left_;
    Posting* newest_ = nullptr;
  };

  /// Counts as waiting until it starts or is destroyed.
  class Job {
   public:
    explicit Job(std::shared_ptr<Board> board) : board_(std::move(board)) {}
    Job(const Job&) = delete;
    Job& operator=(const Job&) = delete;
    ~Job() { stop_waiting(); }

    /// False if `most` jobs are waiting already.
    bool start_waiting(std::size_t most) {
      is_waiting_ = true;
      return board_->waiting_jobs++ < most;
    }

    void run() {
      stop_waiting();
      // Run inline, it could start a task in the middle of another, which may hold a lock.
      if (std::exchange(is_in_loop(), true)) return;
      board_->help();
      is_in_loop() = false;
    }

   private:
    void stop_waiting() {
      if (is_waiting_.exchange(false)) --board_->waiting_jobs;
    }

    std::shared_ptr<Board> board_;
    std::atomic<bool> is_waiting_ = false;
  };

  static bool& is_in_loop() {
    thread_local bool value = false;
    return value;
  }

  void run(const Loop& loop) override {
    if (loop.count == 0) return;
    Posting posting{loop, std::min(loop.count, threads_) - 1};
    const bool was_in_loop = std::exchange(is_in_loop(), true);
    if (posting.most_helpers == 0) {
      posting.work(0);
    } else {
      posting.float_mode.capture();
      board_->post(posting);
      recruit(posting);
      posting.work(0);
      board_->withdraw(posting);
    }
    is_in_loop() = was_in_loop;
  }

  void recruit(const Posting& posting) noexcept {
    try {
      for (std::size_t count = 0; count < posting.most_helpers && posting.has_tasks(); ++count) {
        auto job = std::make_shared<Job>(board_);
        if (!job->start_waiting(posting.most_helpers)) return;
        submit_([job = std::move(job)] { job->run(); });
      }
    } catch (...) {  // NOLINT(*-empty-catch): the caller takes their share
    }
  }

  std::size_t threads_;
  Submit submit_;
  std::shared_ptr<Board> board_ = std::make_shared<Board>();
};

}  // namespace detail

/// Runs loops on the application's own thread pool, on up to `threads` threads each, the caller's
/// included. `submit` hands a job to that pool; it must be thread-safe and should not block.
///
/// The caller works too, and never waits for a job that has not started. So `submit` may run a job
/// late, inline or never, or throw; and loops may overlap, nest, or start on the pool's threads.
/// Fewer than `threads` jobs wait at any time, and they may outlive the result. A job works in the
/// caller's floating-point mode, and then restores its thread's.
inline std::shared_ptr<Workers> borrow_threads(std::size_t threads,
                                               std::function<void(std::function<void()>)> submit) {
  constexpr std::size_t most_threads = 65'536;  // More is surely a negative number, converted.
  if (threads == 0 || threads > most_threads) {
    fail(Code::invalid_argument, "borrow_threads: ", threads, " threads; give from 1 to ",
         most_threads, ", counting the caller");
  }
  if (!submit) {
    fail(Code::invalid_argument,
         "borrow_threads: submit is empty; give a function that hands a job to your pool");
  }
  return std::make_shared<detail::BorrowedThreads>(threads, std::move(submit));
}

}  // namespace rt
