#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include <rt/core/counters.hpp>
#include <rt/core/device.hpp>
#include <rt/core/lanes.hpp>
#include <rt/core/log.hpp>
#include <rt/core/thread_state.hpp>

namespace rt::detail {

/// Something that a context spends time on.
struct Activity {
  enum class Kind : std::uint8_t { op, call, copy, compilation };

  Kind kind = Kind::op;
  std::string_view name;
  const AbstractDevice* device = nullptr;  ///< Null for the call or the trace of a function.
  Lane lane = Lane::compute;
  std::size_t bytes = 0;  ///< Of a copy.
};

/// Hears of activities, on the threads that issue them.
class Observer {
 public:
  static constexpr std::size_t none = SIZE_MAX;

  Observer() = default;
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() = default;

  /// Returns a number for `end`, or `none`. `outer` is that of the activity around this one.
  virtual std::size_t begin(const Activity&, std::size_t outer) = 0;
  virtual void end(std::size_t number) noexcept = 0;
};

/// A context's log, its counters and its observer.
class Monitor {
 public:
  explicit Monitor(LogOptions options)
      : options_(std::move(options)), is_watching_(options_.placement || options_.memory) {}

  /// Whether anything wants to hear of each op.
  [[nodiscard]] bool is_watching() const { return is_watching_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool logs_placement() const { return options_.placement; }
  [[nodiscard]] bool logs_memory() const { return options_.memory; }

  template <class... Parts>
  void log(LogTopic topic, const Parts&... parts) noexcept {
    write(topic, {parts...});
  }

  /// Replaces the observer if it is `expected`, and says whether it was.
  bool replace_observer(const Observer* expected, std::shared_ptr<Observer> observer) {
    const std::scoped_lock lock(observer_mutex_);
    if (observer_.get() != expected) return false;
    observer_ = std::move(observer);
    is_watching_ = observer_ != nullptr || options_.placement || options_.memory;
    return true;
  }

  std::shared_ptr<Observer> observer() {
    const std::scoped_lock lock(observer_mutex_);
    return observer_;
  }

  /// Numbers the ops and calls for the memory log.
  std::size_t next_step() { return ++steps_; }

  void count_op() {
    stripes_.data()[this_thread.shelf % stripe_count].ops.fetch_add(1, std::memory_order_relaxed);
  }
  void count_copy(Lane lane, std::size_t bytes) {
    ++(lane == Lane::upload ? uploads_ : downloads_);
    copied_bytes_ += bytes;
  }
  void count_mirror_hit() { ++mirror_hits_; }

  void add_to(Counters& counters) const {
    for (const Stripe& stripe : stripes_) counters.ops += stripe.ops;
    counters.uploads += uploads_;
    counters.downloads += downloads_;
    counters.copied_bytes += copied_bytes_;
    counters.mirror_hits += mirror_hits_;
  }

 private:
  static constexpr std::size_t stripe_count = 16;

  struct alignas(64) Stripe {
    std::atomic<std::size_t> ops = 0;
  };

  [[gnu::cold, gnu::noinline]] void write(LogTopic topic,
                                          std::initializer_list<TextPart> parts) noexcept {
    try {
      const std::string line = join_parts(parts);
      const std::scoped_lock lock(log_mutex_);
      if (options_.sink) return options_.sink(topic, line);
      const std::string text = join(topic == LogTopic::warning ? "rt: warning: " : "rt: ", line);
      static_cast<void>(std::fprintf(stderr, "%s\n", text.c_str()));
    } catch (...) {  // NOLINT(*-empty-catch): a log never fails the work that it describes
    }
  }

  std::array<Stripe, stripe_count> stripes_;
  LogOptions options_;
  std::atomic<bool> is_watching_;
  std::mutex log_mutex_;
  std::mutex observer_mutex_;
  std::shared_ptr<Observer> observer_;
  std::atomic<std::size_t> steps_ = 0;
  std::atomic<std::size_t> uploads_ = 0;
  std::atomic<std::size_t> downloads_ = 0;
  std::atomic<std::size_t> copied_bytes_ = 0;
  std::atomic<std::size_t> mirror_hits_ = 0;
};

/// Marks an activity of the calling thread for as long as it lives, if the monitor is watching.
class Span {
 public:
  Span(Monitor& monitor, const Activity& activity) {
    if (monitor.is_watching()) begin(monitor, activity);
  }
  /// A compilation that the thread's current activity has led to. Devices use this.
  explicit Span(std::string_view compilation) {
    const Span* outer = this_thread.span;
    if (outer == nullptr) return;
    begin(*outer->monitor_, {Activity::Kind::compilation, compilation, outer->activity_.device});
  }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;
  ~Span() {
    if (monitor_ != nullptr) end();
  }

  [[nodiscard]] const Activity& activity() const { return activity_; }
  /// The number of the outermost activity around this one.
  [[nodiscard]] std::size_t step() const { return step_; }

 private:
  [[gnu::cold, gnu::noinline]] void begin(Monitor& monitor, const Activity& activity) {
    outer_ = this_thread.span;
    observer_ = monitor.observer();
    const bool is_inside = outer_ != nullptr && outer_->observer_ == observer_;
    if (observer_) number_ = observer_->begin(activity, is_inside ? outer_->number_ : number_);
    step_ = outer_ != nullptr ? outer_->step_ : monitor.next_step();
    activity_ = activity;
    monitor_ = &monitor;
    this_thread.span = this;
  }

  [[gnu::cold, gnu::noinline]] void end() noexcept {
    this_thread.span = outer_;
    if (number_ != Observer::none) observer_->end(number_);
  }

  Monitor* monitor_ = nullptr;
  const Span* outer_ = nullptr;
  Activity activity_;
  std::shared_ptr<Observer> observer_;
  std::size_t number_ = Observer::none;
  std::size_t step_ = 0;
};

}  // namespace rt::detail
