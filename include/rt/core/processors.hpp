#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>
#include <thread>

#include <sched.h>
#include <unistd.h>

namespace rt::detail {

/// CPU quotas, as Linux's control groups set them. Each is a number of processors, rounded up.
namespace cgroup {

constexpr std::size_t no_quota = SIZE_MAX;

/// Empty if the file cannot be read.
inline std::string read_file(const std::string& path) {
  std::string text;
  std::FILE* file = std::fopen(path.c_str(), "re");
  if (file == nullptr) return text;
  for (int next = std::getc(file); next != EOF; next = std::getc(file)) {
    text += static_cast<char>(next);
  }
  std::fclose(file);
  return text;
}

/// Removes and returns what comes before the first `separator`, or everything if there is none.
inline std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view first = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(first.size() + 1, text.size()));
  return first;
}

/// The number that is the whole first line, or 0 for anything else, such as "max" and "-1".
inline std::size_t parse_number(std::string_view text) {
  const std::string_view line = take_until(text, '\n');
  const char* end = line.data() + line.size();
  std::size_t number = 0;
  // NOLINTNEXTLINE(*-stringview-data-usage): `end` bounds it
  return std::from_chars(line.data(), end, number).ptr == end ? number : 0;
}

inline std::size_t parse_quota(std::string_view time_text, std::string_view period_text) {
  const std::size_t time = parse_number(time_text);
  const std::size_t period = parse_number(period_text);
  return time == 0 || period == 0 ? no_quota : (time - 1) / period + 1;
}

inline std::size_t version1_quota(const std::string& folder) {
  return parse_quota(read_file(folder + "/cpu.cfs_quota_us"),
                     read_file(folder + "/cpu.cfs_period_us"));
}

inline std::size_t version2_quota(const std::string& folder) {
  const std::string text = read_file(folder + "/cpu.max");
  std::string_view rest = text;
  const std::string_view time = take_until(rest, ' ');
  return parse_quota(time, rest);
}

/// The tightest quota of the group at `path` and of its ancestors below `mount`.
inline std::size_t inherited_quota(const std::string& mount, std::string_view path,
                                   std::size_t (*quota_of)(const std::string& folder)) {
  const auto folder = [&] { return std::string(mount).append(path); };
  // A container may mount its own group as the root, and still be told the path from the host's.
  while (!path.empty() && access(folder().c_str(), F_OK) != 0) {
    path.remove_prefix(std::min(path.find('/', 1), path.size()));
  }
  std::size_t quota = quota_of(mount);
  for (; path.size() > 1; path = path.substr(0, path.rfind('/'))) {
    quota = std::min(quota, quota_of(folder()));
  }
  return quota;
}

inline bool lists_cpu(std::string_view controllers) {
  while (!controllers.empty()) {
    if (take_until(controllers, ',') == "cpu") return true;
  }
  return false;
}

/// This process's quota, going by the `proc` and `sys` folders in `root`.
inline std::size_t process_quota(const std::string& root) {
  const std::string mounts = root + "/sys/fs/cgroup";
  const std::string groups = read_file(root + "/proc/self/cgroup");
  std::size_t quota = no_quota;
  for (std::string_view lines = groups; !lines.empty();) {
    std::string_view path = take_until(lines, '\n');  // After "number:controllers:".
    take_until(path, ':');
    const std::string_view controllers = take_until(path, ':');
    // Dots lead out of the process's namespace, to groups that are not mounted.
    if (!path.starts_with('/') || path == "/.." || path.starts_with("/../")) continue;
    if (controllers.empty()) {
      for (const char* mount : {"", "/unified"}) {
        quota = std::min(quota, inherited_quota(mounts + mount, path, version2_quota));
      }
    } else if (lists_cpu(controllers)) {
      for (const char* mount : {"/cpu", "/cpu,cpuacct", "/cpuacct,cpu"}) {
        quota = std::min(quota, inherited_quota(mounts + mount, path, version1_quota));
      }
    }
  }
  return quota;
}

}  // namespace cgroup

/// How many processors the calling thread may run on.
inline std::size_t allowed_processors() {
#ifdef __linux__
  // The call fails unless there is a bit for each possible processor. Linux allows 8,192.
  std::array<cpu_set_t, 32'768 / CPU_SETSIZE> allowed{};
  if (sched_getaffinity(0, sizeof allowed, allowed.data()) == 0) {
    return static_cast<std::size_t>(CPU_COUNT_S(sizeof allowed, allowed.data()));
  }
#endif
  return std::max(1U, std::thread::hardware_concurrency());
}

/// How many processors can be kept busy, given the calling thread's affinity and the process's CPU
/// quota: at least 1. `root` is the folder that stands for "/".
[[gnu::cold]] inline std::size_t usable_processors(const std::string& root = {}) {
  return std::min(allowed_processors(), cgroup::process_quota(root));
}

}  // namespace rt::detail
