#pragma once

/// <rt/rt.hpp> leaves this out: CPU code is quicker to make than to read from a disk.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <fcntl.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <rt/cache/checksum.hpp>
#include <rt/cache/disk_store_options.hpp>  // IWYU pragma: export
#include <rt/cache/private_folder.hpp>

namespace rt {

/// Keeps what is slow to make between runs, in a folder that is private to the user. Any number of
/// threads and processes may share the folder, and none waits for another. Nothing that goes wrong
/// with the disk is an error: an entry that is damaged or not to be trusted is a miss.
class DiskStore {
 public:
  /// All that a value depends on. Each part may hold any bytes.
  struct Key {
    std::string source{};
    std::string options{};
    std::string target{};
    std::string compiler{};  ///< Its name and its full version.
  };

  /// Settles the folder's path, and does not touch the disk.
  explicit DiskStore(const DiskStoreOptions& options = {})
      : path_(path_for(options)), limit_(options.limit) {}

  /// Absolute, or empty if the store is off.
  [[nodiscard]] const std::string& folder() const { return path_; }

  [[nodiscard]] std::optional<std::string> load(const Key& key) const noexcept {
    try {
      return path_.empty() ? std::nullopt : read_entry(header_of(key));
    } catch (const std::exception&) {
      return std::nullopt;
    }
  }

  /// Adds or replaces an entry, and says whether it did.
  bool save(const Key& key, std::string_view value) noexcept {
    try {
      return !path_.empty() && write_entry(header_of(key), value);
    } catch (const std::exception&) {
      return false;
    }
  }

 private:
  using Folder = detail::PrivateFolder;

  // An entry is a header, the value, and the checksum of both. The header is the format and then
  // each part of the key after its length, and its own checksum names the file.
  static constexpr std::string_view format = "rt disk store 1\n";
  static constexpr std::string_view hex_digits = "0123456789abcdef";
  static constexpr std::size_t number_size = 16;
  static constexpr std::string_view entry_suffix = ".rt-entry";
  static constexpr std::string_view temporary_suffix = ".rt-temporary";
  /// Has a byte for each block that any process has written since the last sweep.
  static constexpr const char* tally_name = "written.rt-tally";
  static constexpr std::uint64_t block_size = 4096;
  /// A temporary file that is older has lost its writer.
  static constexpr std::chrono::minutes longest_write{10};

  static std::string path_for(const DiskStoreOptions& options) {
    if (!options.enabled || getauxval(AT_SECURE) != 0 || getuid() != geteuid()) return {};
    if (options.folder.starts_with('/')) return options.folder;
    if (!options.folder.empty()) {
      const std::unique_ptr<char, void (*)(void*)> current(getcwd(nullptr, 0), std::free);
      return current ? current.get() + ('/' + options.folder) : std::string();
    }
    const auto below = [](const char* variable, const char* rest) {
      const char* base = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
      return base != nullptr && base[0] == '/' ? std::string(base) + rest : std::string();
    };
    const std::string path = below("XDG_CACHE_HOME", "/rt");
    return path.empty() ? below("HOME", "/.cache/rt") : path;
  }

  static std::string hex(std::uint64_t number) {
    std::string text(number_size, '0');
    for (std::size_t i = number_size; i-- > 0; number /= 16) text[i] = hex_digits[number % 16];
    return text;
  }

  static std::string header_of(const Key& key) {
    std::string header(format);
    for (const std::string* part : {&key.compiler, &key.target, &key.options, &key.source}) {
      header.append(hex(part->size())).append(*part);
    }
    return header;
  }

  static std::string entry_name(std::string_view header) {
    return hex(detail::checksum(header)).append(entry_suffix);
  }

  /// A clash with another writer's, which is unlikely, only loses this write.
  static std::string temporary_name() {
    const auto now = std::chrono::system_clock::now().time_since_epoch().count();
    const std::string writer = std::to_string(gettid()) + ' ' + std::to_string(now);
    return hex(detail::checksum(writer)).append(temporary_suffix);
  }

  static bool is_named(std::string_view name, std::string_view suffix) {
    return name.find_first_not_of(hex_digits) == number_size && name.substr(number_size) == suffix;
  }

  static std::uint64_t blocks_of(std::uint64_t bytes) {
    return (bytes + block_size - 1) / block_size;
  }

  /// A sweep leaves an eighth of the limit free, and the next is due when that has been written.
  [[nodiscard]] std::uint64_t spare_blocks() const { return limit_ / block_size / 8; }
  [[nodiscard]] std::uint64_t kept_blocks() const { return limit_ / block_size - spare_blocks(); }

  [[nodiscard]] std::optional<std::string> read_entry(const std::string& header) const {
    const auto folder = Folder::open(path_);
    if (!folder) return std::nullopt;
    const auto file = folder->open_file(entry_name(header), O_RDONLY);
    if (!file) return std::nullopt;
    const std::optional<std::string> bytes = file->read(limit_);
    if (!bytes || bytes->size() < header.size() + number_size) return std::nullopt;
    const std::string_view body(bytes->data(), bytes->size() - number_size);
    if (!body.starts_with(header) || !bytes->ends_with(hex(detail::checksum(body)))) {
      return std::nullopt;
    }
    file->touch();
    return std::string(body.substr(header.size()));
  }

  bool write_entry(const std::string& header, std::string_view value) {
    const std::uint64_t blocks = blocks_of(header.size() + value.size() + number_size);
    if (blocks > kept_blocks()) return false;
    const auto folder = Folder::open_or_make(path_);
    if (!folder) return false;
    std::string bytes = header;
    bytes += value;
    bytes += hex(detail::checksum(bytes));
    const bool is_published = publish(*folder, entry_name(header), bytes);
    keep_within_limit(*folder, is_published ? blocks : 0);
    return is_published;
  }

  /// There is no fsync, since the checksum catches what a power cut leaves.
  static bool publish(const Folder& folder, const std::string& name, std::string_view bytes) {
    const std::string temporary = temporary_name();
    const auto file = folder.open_file(temporary, O_WRONLY | O_CREAT | O_EXCL);
    if (!file) return false;
    if (file->write(bytes)) {
      file->touch();
      if (folder.rename(temporary, name)) return true;
    }
    folder.remove(temporary);
    return false;
  }

  /// An entry is tallied after it is published, and the tally is cleared before a sweep. So each
  /// entry is either seen by a sweep or counted towards the next, with no lock.
  void keep_within_limit(const Folder& folder, std::uint64_t new_blocks) {
    const auto tally = folder.open_file(tally_name, O_WRONLY | O_CREAT | O_APPEND);
    const bool has_room =
        tally && tally->write(std::string(new_blocks, '.')) && tally->size() <= spare_blocks();
    // The first write always sweeps, as the folder may have been filled under a larger limit.
    if (has_swept_.exchange(true) && has_room) return;
    if (tally) tally->clear();
    sweep(folder);
  }

  /// Removes stale temporary files, and the entries that were used longest ago.
  void sweep(const Folder& folder) const {
    std::vector<Folder::Item> items = folder.list([](std::string_view name) {
      return is_named(name, entry_suffix) || is_named(name, temporary_suffix);
    });
    std::ranges::sort(items, std::ranges::greater(), &Folder::Item::modified);
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    std::uint64_t blocks = 0;
    for (const Folder::Item& item : items) {
      const bool is_entry = item.name.ends_with(entry_suffix);
      if (is_entry) blocks += blocks_of(item.size);
      if (is_entry ? blocks > kept_blocks() : item.modified < now - longest_write) {
        folder.remove(item.name);
      }
    }
  }

  std::string path_;
  std::uint64_t limit_;
  std::atomic<bool> has_swept_ = false;
};

}  // namespace rt
