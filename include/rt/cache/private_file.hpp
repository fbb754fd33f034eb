#pragma once

#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace rt::detail {

/// While it lives, a write by this thread past RLIMIT_FSIZE fails instead of ending the process.
class FileSizeSignalBlock {
 public:
  FileSizeSignalBlock() {
    sigemptyset(&signal_);
    sigaddset(&signal_, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &signal_, &earlier_mask_);
    sigset_t pending{};
    sigpending(&pending);
    was_pending_ = sigismember(&pending, SIGXFSZ) == 1;
  }
  FileSizeSignalBlock(const FileSizeSignalBlock&) = delete;
  FileSizeSignalBlock& operator=(const FileSizeSignalBlock&) = delete;
  ~FileSizeSignalBlock() {
    const timespec no_wait{};
    if (!was_pending_) sigtimedwait(&signal_, nullptr, &no_wait);
    pthread_sigmask(SIG_SETMASK, &earlier_mask_, nullptr);
  }

 private:
  sigset_t signal_{};
  sigset_t earlier_mask_{};
  bool was_pending_ = false;  ///< If so, the signal is the application's.
};

/// An open file or folder that belongs to this user, and that nobody else can write. The checks are
/// made on the descriptor, so nothing can take its place after them.
class PrivateFile {
 public:
  /// Takes the result of `open`. Gives nothing unless it is private and of the `type`: S_IFREG or
  /// S_IFDIR.
  static std::optional<PrivateFile> adopt(int descriptor, mode_t type) {
    PrivateFile file(descriptor);
    struct stat status{};
    if (descriptor < 0 || fstat(descriptor, &status) != 0 || (status.st_mode & S_IFMT) != type ||
        status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
      return std::nullopt;
    }
    return file;
  }

  PrivateFile(PrivateFile&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  PrivateFile& operator=(PrivateFile&&) = delete;
  ~PrivateFile() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  [[nodiscard]] int descriptor() const { return descriptor_; }

  /// UINT64_MAX if it cannot be found.
  [[nodiscard]] std::uint64_t size() const {
    struct stat status{};
    return fstat(descriptor_, &status) == 0 ? static_cast<std::uint64_t>(status.st_size)
                                            : UINT64_MAX;
  }

  /// All of the bytes, unless there are more than `most`.
  [[nodiscard]] std::optional<std::string> read(std::uint64_t most) const {
    const std::uint64_t total = size();
    if (total > most) return std::nullopt;
    std::string bytes(total, '\0');
    for (std::size_t done = 0; done < total;) {
      const ssize_t count = ::read(descriptor_, &bytes[done], total - done);
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) return std::nullopt;
      done += static_cast<std::size_t>(count);
    }
    return bytes;
  }

  [[nodiscard]] bool write(std::string_view bytes) const {
    const FileSizeSignalBlock block;
    while (!bytes.empty()) {
      const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) return false;
      bytes.remove_prefix(static_cast<std::size_t>(count));
    }
    return true;
  }

  bool clear() const { return ftruncate(descriptor_, 0) == 0; }  // NOLINT(*-use-nodiscard)

  /// Sets the time of modification to now, more finely than the kernel would.
  void touch() const {
    timespec now{};
    clock_gettime(CLOCK_REALTIME, &now);
    futimens(descriptor_, std::array{now, now}.data());
  }

 private:
  explicit PrivateFile(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
};

}  // namespace rt::detail
