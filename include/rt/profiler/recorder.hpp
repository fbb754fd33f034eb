#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <rt/compile/target.hpp>
#include <rt/profiler/profile.hpp>

namespace rt::detail {

/// Times activities: by the device's own events on a lane, and otherwise by the host's clock.
class Recorder final : public Observer {
 public:
  explicit Recorder(std::size_t most_events) : most_events_(most_events) {}

  std::size_t begin(const Activity& activity, std::size_t outer) override {
    const bool is_queued =
        activity.device != nullptr && activity.kind != Activity::Kind::compilation;
    Lanes* lanes = is_queued ? Target::of(*activity.device).lanes() : nullptr;
    const std::scoped_lock lock(mutex_);
    if (is_finished_ || entries_.size() == most_events_) {
      ++dropped_;
      return none;
    }
    while (settled_ < entries_.size() && has_passed(entries_[settled_])) {
      settle(entries_[settled_++]);
    }
    Entry entry{{activity.kind, std::string(activity.name),
                 activity.device != nullptr ? activity.device->name() : "host",
                 lanes != nullptr ? name_of(activity.lane) : name_of_thread()},
                outer,
                lanes,
                activity.lane};
    entry.event.bytes = activity.bytes;
    if (lanes != nullptr) entry.first = lanes->record(activity.lane, true);
    entries_.push_back(std::move(entry));
    entries_.back().start = Clock::now();
    return entries_.size() - 1;
  }

  void end(std::size_t number) noexcept override {
    const Clock::time_point now = Clock::now();
    const std::scoped_lock lock(mutex_);
    if (is_finished_) return;
    Entry& entry = entries_[number];
    entry.end = now;
    try {
      if (entry.lanes != nullptr) entry.last = entry.lanes->record(entry.lane, true);
      entry.has_ended = true;
    } catch (...) {  // NOLINT(*-empty-catch): the op reports a failed device, and goes untimed
    }
  }

  /// Waits for the queued activities, and leaves out those that other threads are still issuing.
  Profile finish() {
    const std::scoped_lock lock(mutex_);
    is_finished_ = true;
    std::vector<Entry*> ended;
    for (Entry& entry : entries_) {
      if (!entry.has_ended) continue;
      settle(entry);
      ended.push_back(&entry);
    }
    separate_on_lanes(ended);
    for (Entry* entry : ended) {
      entry->event.start = Microseconds(entry->start - origin_).count();
      entry->event.duration = Microseconds(entry->end - entry->start).count();
      if (entry->event.kind != Activity::Kind::compilation || entry->outer == none) continue;
      entries_[entry->outer].event.compiling += entry->event.duration;
    }
    Profile profile{{}, dropped_};
    for (Entry* entry : ended) profile.events.push_back(std::move(entry->event));
    // An event comes before those inside it.
    std::ranges::sort(profile.events, {}, [](const ProfileEvent& event) {
      return std::pair(event.start, -event.duration);
    });
    entries_.clear();
    return profile;
  }

 private:
  using Clock = Event::Clock;
  using Microseconds = std::chrono::duration<double, std::micro>;

  struct Entry {
    ProfileEvent event;
    std::size_t outer = none;
    Lanes* lanes = nullptr;
    Lane lane = Lane::compute;
    bool has_ended = false;
    Clock::time_point start{};
    Clock::time_point end{};
    std::shared_ptr<Event> first{};  ///< These two give `start` and `end`, once they have passed.
    std::shared_ptr<Event> last{};
  };

  static std::string name_of(Lane lane) {
    constexpr std::array names{"compute", "upload", "download"};
    return names.at(static_cast<std::size_t>(lane));
  }

  std::string name_of_thread() {
    return join(
        "thread ",
        threads_.try_emplace(std::this_thread::get_id(), threads_.size() + 1).first->second);
  }

  static bool has_passed(const Entry& entry) {
    return entry.has_ended && (!entry.last || entry.last->has_passed());
  }

  static void settle(Entry& entry) {
    if (!entry.last) return;
    entry.start = std::exchange(entry.first, nullptr)->time();
    entry.end = std::exchange(entry.last, nullptr)->time();
  }

  /// A lane does one thing at a time, though the marks of two threads' work may interleave.
  static void separate_on_lanes(std::vector<Entry*> entries) {
    std::ranges::sort(entries, {},
                      [](const Entry* entry) { return std::pair(entry->end, entry->start); });
    std::map<std::pair<const Lanes*, Lane>, Clock::time_point> busy_until;
    for (Entry* entry : entries) {
      if (entry->lanes == nullptr) continue;
      Clock::time_point& busy = busy_until[{entry->lanes, entry->lane}];
      entry->start = std::min(entry->end, std::max(entry->start, std::exchange(busy, entry->end)));
    }
  }

  std::size_t most_events_;
  Clock::time_point origin_ = Clock::now();
  std::mutex mutex_;
  std::deque<Entry> entries_;
  std::size_t settled_ = 0;  ///< The entries before this one hold no events.
  std::size_t dropped_ = 0;
  bool is_finished_ = false;
  std::map<std::thread::id, std::size_t> threads_;
};

}  // namespace rt::detail
