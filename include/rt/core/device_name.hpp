#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include <rt/core/error.hpp>

namespace rt {

/// A full or partial name, as in "/job:localhost/replica:0/task:0/device:GPU:1". An empty field is
/// not set, and matches anything.
struct DeviceName {
  std::string job{};
  std::optional<int> replica{};
  std::optional<int> task{};
  std::string type{};
  std::optional<int> index{};

  /// Parts may be in any order, left out or "*". "/gpu:1" and "GPU:1" stand for "/device:GPU:1".
  static DeviceName parse(std::string_view text);

  /// Whether `other` agrees on each field that this name sets.
  [[nodiscard]] bool matches(const DeviceName& other) const {
    return (job.empty() || job == other.job) && (!replica || replica == other.replica) &&
           (!task || task == other.task) && (type.empty() || type == other.type) &&
           (!index || index == other.index);
  }

  /// Whether both name one job, replica and task.
  [[nodiscard]] bool is_same_process(const DeviceName& other) const {
    return !job.empty() && replica && task && DeviceName{job, replica, task}.matches(other);
  }

  /// The fields of both. A conflict is an error; but if `is_soft`, a conflicting index is dropped,
  /// and a conflicting type along with the index.
  [[nodiscard]] DeviceName merged(const DeviceName& other, bool is_soft = false) const;

  friend bool operator==(const DeviceName&, const DeviceName&) = default;
};

inline std::string to_string(const DeviceName& name) {
  std::string text;
  if (!name.job.empty()) text += "/job:" + name.job;
  if (name.replica) text += detail::join("/replica:", *name.replica);
  if (name.task) text += detail::join("/task:", *name.task);
  if (name.type.empty() && !name.index) return text;
  return detail::join(text, "/device:", name.type.empty() ? "*" : name.type, ':',
                      name.index ? detail::join(*name.index) : "*");
}

namespace detail {

/// Each `read` is false for a malformed value, or a field that is set already.
class DeviceNameParser {
 public:
  [[gnu::cold]] static bool read_name(std::string_view text, DeviceName& name) {
    if (!text.starts_with('/')) return text.empty() || read_device(text, name);
    for (text.remove_prefix(1); !text.empty();) {
      if (!read_part(take_until('/', text), name)) return false;
    }
    return true;
  }

 private:
  static std::string_view take_until(char separator, std::string_view& text) {
    const std::string_view head = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(text.size(), head.size() + 1));
    return head;
  }

  static bool read_part(std::string_view part, DeviceName& name) {
    std::string_view value = part;
    const std::string_view key = take_until(':', value);
    if (key == "job") return read(value, name.job);
    if (key == "replica") return read(value, name.replica);
    if (key == "task") return read(value, name.task);
    if (key == "device") return read_device(value, name);
    return (key == "cpu" || key == "CPU" || key == "gpu" || key == "GPU") &&
           read_device(part, name);
  }

  static bool read_device(std::string_view text, DeviceName& name) {
    const bool has_index = text.contains(':');
    std::string_view type = take_until(':', text);
    if (type == "cpu") type = "CPU";
    if (type == "gpu") type = "GPU";
    return read(type, name.type) && (!has_index || read(text, name.index));
  }

  static bool read(std::string_view text, std::string& field) {
    if (text.empty() || !field.empty()) return false;
    if (text == "*") return true;
    for (const char c : text) {
      const bool is_letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
      if (!is_letter && (field.empty() || (c != '_' && (c < '0' || c > '9')))) return false;
      field += c;
    }
    return true;
  }

  static bool read(std::string_view text, std::optional<int>& field) {
    if (text.empty() || text[0] == '-' || field) return false;
    if (text == "*") return true;
    const char* first = &text.front();
    const auto [end, error] = std::from_chars(first, first + text.size(), field.emplace());
    return error == std::errc() && end == first + text.size();
  }
};

}  // namespace detail

inline DeviceName DeviceName::parse(std::string_view text) {
  DeviceName name;
  if (detail::DeviceNameParser::read_name(text, name)) return name;
  fail(Code::invalid_argument, '"', text,
       "\" is not a device name; write \"GPU\", \"CPU:0\" or parts of "
       "\"/job:NAME/replica:N/task:N/device:TYPE:N\"");
}

inline DeviceName DeviceName::merged(const DeviceName& other, bool is_soft) const {
  DeviceName both{job.empty() ? other.job : job, replica ? replica : other.replica,
                  task ? task : other.task, type.empty() ? other.type : type,
                  index ? index : other.index};
  if (other.matches(both)) return both;
  if (!is_soft || !DeviceName{other.job, other.replica, other.task}.matches(both)) {
    fail(Code::invalid_argument, "the device names ", *this, " and ", other, " conflict");
  }
  if (!other.type.empty() && other.type != both.type) both.type.clear();
  both.index.reset();
  return both;
}

}  // namespace rt
