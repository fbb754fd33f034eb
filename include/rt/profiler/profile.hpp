#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <iomanip>
#include <map>
#include <ostream>
#include <sstream>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <rt/core/monitor.hpp>

namespace rt {

/// An op, a copy, a compilation, or the call of a jitted function. Times are in microseconds.
struct ProfileEvent {
  using Kind = detail::Activity::Kind;

  Kind kind = Kind::op;
  std::string name;
  std::string device;  ///< "host" for the call or the trace of a function.
  /// A lane of the device, such as "upload"; or the thread that did the work, such as "thread 1".
  std::string track;
  double start = 0;  ///< From the start of the profiler.
  double duration = 0;
  double compiling = 0;   ///< The part of `duration` that compilations inside it took.
  std::size_t bytes = 0;  ///< Of a copy.
};

inline std::string to_string(ProfileEvent::Kind kind) {
  constexpr std::array names{"op", "call", "copy", "compilation"};
  return names.at(static_cast<std::size_t>(kind));
}

/// What a `Profiler` saw. Printing it gives a table by op, with the slowest first.
struct Profile {
  std::vector<ProfileEvent> events;
  std::size_t dropped = 0;  ///< Events past the profiler's limit.
};

inline std::string to_string(const Profile& profile) {
  using Key = std::tuple<std::string, ProfileEvent::Kind, std::string>;
  struct Total {
    std::size_t count = 0;
    double time = 0;
  };
  std::map<Key, Total> totals;
  double all = 0;
  for (const ProfileEvent& event : profile.events) {
    if (event.kind == ProfileEvent::Kind::call) continue;  // Its ops have rows of their own.
    Total& total = totals[{event.device, event.kind, event.name}];
    const double time = std::max(0.0, event.duration - event.compiling);
    total = {total.count + 1, total.time + time};
    all += time;
  }
  std::vector<std::pair<Key, Total>> rows(totals.begin(), totals.end());
  std::ranges::sort(rows, std::greater<>(), [](const auto& row) { return row.second.time; });

  std::ostringstream text;
  text << std::fixed << std::setprecision(1)
       << "   total, us  share    count    mean, us  device  what\n";
  for (const auto& [key, total] : rows) {
    const auto& [device, kind, name] = key;
    text << std::setw(12) << total.time << std::setw(6) << (all > 0 ? 100 * total.time / all : 0)
         << '%' << std::setw(9) << total.count << std::setw(12)
         << total.time / static_cast<double>(total.count) << "  " << std::left << std::setw(6)
         << device << std::right << "  "
         << (kind == ProfileEvent::Kind::compilation ? "compilation: " : "") << name << '\n';
  }
  if (profile.dropped > 0) text << profile.dropped << " later events were not kept\n";
  return text.str();
}

inline std::ostream& operator<<(std::ostream& out, const Profile& profile) {
  return out << to_string(profile);
}

}  // namespace rt
