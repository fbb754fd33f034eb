#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>

#include <rt/core/error.hpp>
#include <rt/remote/rest.hpp>
#include <rt/remote/secrets.hpp>

namespace rt::detail::remote {

/// Ends the calls of a worker whose other side has gone, even while their threads compute or wait.
class Leases {
 public:
  struct Terms {
    Milliseconds duration{};  ///< 0 never runs out.
    /// Both are called on another thread, perhaps again and again.
    std::function<void()> end;
    std::function<bool()> is_abandoned = [] { return false; };
    std::string name = random_name();
  };

  /// The terms hold for as long as it lives.
  class Lease {
   public:
    Lease(Leases& leases, Terms terms) : leases_(leases), terms_(std::move(terms)) {
      const std::scoped_lock lock(leases.mutex_);
      if (!leases.by_name_.emplace(terms_.name, this).second) {
        fail(Code::invalid_argument, "the name of the context is taken");
      }
    }
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() {
      const std::scoped_lock lock(leases_.mutex_);
      leases_.by_name_.erase(terms_.name);
    }

    void renew() { renewed_ = Clock::now(); }

   private:
    friend Leases;

    [[nodiscard]] bool is_over() const {
      return terms_.is_abandoned() ||
             (terms_.duration.count() > 0 && Clock::now() > renewed_.load() + terms_.duration);
    }

    Leases& leases_;
    Terms terms_;
    std::atomic<Clock::time_point> renewed_ = Clock::now();
  };

  /// False if there is no such lease.
  bool renew(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    const auto found = by_name_.find(name);
    if (found != by_name_.end()) found->second->renew();
    return found != by_name_.end();
  }

  /// Also those that begin later.
  void end_all() { is_closing_ = true; }

 private:
  static constexpr Milliseconds sweep_interval{100};

  void sweep(const std::stop_token& stop) {
    while (rest(stop, sweep_interval)) {
      const std::scoped_lock lock(mutex_);
      for (const auto& [name, lease] : by_name_) {
        if (is_closing_ || lease->is_over()) lease->terms_.end();
      }
    }
  }

  std::mutex mutex_;
  std::map<std::string, Lease*> by_name_;
  std::atomic<bool> is_closing_ = false;
  std::jthread sweeper_{[this](const std::stop_token& stop) { sweep(stop); }};
};

}  // namespace rt::detail::remote
