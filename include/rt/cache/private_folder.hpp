#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <rt/cache/private_file.hpp>

namespace rt::detail {

/// An open folder that only this user can write. Links in it are never followed.
class PrivateFolder {
 public:
  struct Item {
    std::string name;
    std::uint64_t size = 0;
    std::chrono::nanoseconds modified{};  ///< Since the epoch.
  };

  static std::optional<PrivateFolder> open(const std::string& path) {
    auto folder = PrivateFile::adopt(::open(path.c_str(), folder_flags), S_IFDIR);
    if (!folder) return std::nullopt;
    return PrivateFolder(std::move(*folder));
  }

  /// Makes the missing folders of an absolute path first. It makes none inside another user's,
  /// where a program run by root with that user's $HOME would lock them out of their own cache.
  static std::optional<PrivateFolder> open_or_make(const std::string& path) {
    if (auto folder = open(path)) return folder;
    for (std::size_t end = 0; end != std::string::npos;) {
      struct stat parent{};
      if (stat(path.substr(0, end + 1).c_str(), &parent) != 0) return std::nullopt;
      end = path.find('/', end + 1);
      if (parent.st_uid == geteuid() || parent.st_uid == 0)
        mkdir(path.substr(0, end).c_str(), 0700);
    }
    return open(path);
  }

  /// `flags` are those of `::open`. It does not wait, even for a pipe.
  [[nodiscard]] std::optional<PrivateFile> open_file(const std::string& name, int flags) const {
    flags |= O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    return PrivateFile::adopt(openat(descriptor(), name.c_str(), flags, 0600), S_IFREG);
  }

  /// Atomic. It replaces only a regular file of this user's.
  [[nodiscard]] bool rename(const std::string& from, const std::string& to) const {
    struct stat status{};
    const bool exists = fstatat(descriptor(), to.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
    if (exists && !is_own_file(status)) return false;
    return renameat(descriptor(), from.c_str(), descriptor(), to.c_str()) == 0;
  }

  void remove(const std::string& name) const { unlinkat(descriptor(), name.c_str(), 0); }

  /// This user's regular files whose names are wanted.
  template <class IsWanted>
  [[nodiscard]] std::vector<Item> list(const IsWanted& is_wanted) const {
    const int copy = openat(descriptor(), ".", folder_flags);
    if (copy < 0) return {};
    const auto close_stream = [](DIR* stream) { closedir(stream); };
    const std::unique_ptr<DIR, decltype(close_stream)> stream(fdopendir(copy), close_stream);
    if (stream == nullptr) {
      close(copy);
      return {};
    }
    std::vector<Item> items;
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this stream
    while (const dirent* entry = readdir(stream.get())) {
      struct stat status{};
      if (!is_wanted(entry->d_name) ||
          fstatat(copy, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !is_own_file(status)) {
        continue;
      }
      items.push_back({entry->d_name, static_cast<std::uint64_t>(status.st_size),
                       std::chrono::seconds(status.st_mtim.tv_sec) +
                           std::chrono::nanoseconds(status.st_mtim.tv_nsec)});
    }
    return items;
  }

 private:
  static constexpr int folder_flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;

  explicit PrivateFolder(PrivateFile folder) : folder_(std::move(folder)) {}

  static bool is_own_file(const struct stat& status) {
    return S_ISREG(status.st_mode) && status.st_uid == geteuid();
  }

  [[nodiscard]] int descriptor() const { return folder_.descriptor(); }

  PrivateFile folder_;
};

}  // namespace rt::detail
