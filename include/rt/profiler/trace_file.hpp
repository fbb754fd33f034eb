#pragma once

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <map>
#include <ostream>
#include <string>
#include <system_error>
#include <utility>

#include <nlohmann/json.hpp>

#include <rt/profiler/profile.hpp>

namespace rt {

/// Writes the Trace Event JSON that Perfetto and chrome://tracing open. Each device is a process,
/// and each of its tracks a thread.
inline void write_trace(const Profile& profile, std::ostream& out) {
  const char* separator = "\n";
  const auto write = [&](const nlohmann::json& event) {
    out << std::exchange(separator, ",\n")
        << event.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  };
  std::map<std::string, std::size_t> processes;
  std::map<std::pair<std::string, std::string>, std::size_t> threads;
  const auto label = [&](const char* what, std::size_t pid, std::size_t tid,
                         const std::string& name) {
    write({{"ph", "M"}, {"name", what}, {"pid", pid}, {"tid", tid}, {"args", {{"name", name}}}});
  };

  out << R"({"displayTimeUnit": "ns", "traceEvents": [)";
  for (const ProfileEvent& event : profile.events) {
    // Processes and threads share one range of numbers.
    const auto next = [&] { return processes.size() + threads.size() + 1; };
    const auto [process, is_new_process] = processes.try_emplace(event.device, next());
    const auto [thread, is_new_thread] = threads.try_emplace({event.device, event.track}, next());
    const std::size_t pid = process->second;
    const std::size_t tid = thread->second;
    if (is_new_process) label("process_name", pid, pid, event.device);
    if (is_new_thread) label("thread_name", pid, tid, event.track);
    nlohmann::json slice{
        {"ph", "X"},         {"name", event.name},    {"cat", to_string(event.kind)},
        {"ts", event.start}, {"dur", event.duration}, {"pid", pid},
        {"tid", tid}};
    if (event.bytes > 0) slice["args"]["bytes"] = event.bytes;
    write(slice);
  }
  out << "\n]}\n";
}

inline void save_trace(const Profile& profile, const std::filesystem::path& path) {
  std::ofstream file(path);
  write_trace(profile, file);
  file.close();
  if (file) return;
  fail(Code::unavailable, "could not write the trace to ", path.string(), ": ",
       std::generic_category().message(errno));
}

}  // namespace rt
