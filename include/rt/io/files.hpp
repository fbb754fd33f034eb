#pragma once

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <new>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <rt/core/error.hpp>

/// Reading a file in pieces, and replacing one all at once. Errors leave the path to the caller.
namespace rt::detail {

/// Some systems refuse a read or a write of 2 GiB.
constexpr std::size_t largest_system_transfer = std::size_t{1} << 30;

[[noreturn]] inline void fail_with_errno(std::string_view action, int number = errno) {
  Code code = number == ENOENT ? Code::not_found : Code::failed_precondition;
  if (number == ENOSPC || number == EDQUOT || number == EFBIG) code = Code::resource_exhausted;
  fail(code, "cannot ", action, ": ", std::generic_category().message(number));
}

/// Puts `action` in front of each error.
template <class Work>
auto in_the_name_of(std::string_view action, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail(error.code(), action, ": ", error.what());
  } catch (const std::bad_alloc&) {
    fail(Code::resource_exhausted, action, ": no host memory is left");
  }
}

inline void check_regular(const struct stat& status) {
  if (!S_ISREG(status.st_mode)) fail(Code::invalid_argument, "it is not a regular file");
}

/// Owns a file descriptor, unless it is negative.
struct Descriptor {
  explicit Descriptor(int opened = -1) : number(opened) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number >= 0) ::close(number);
  }

  int number;
};

/// Without O_NONBLOCK, opening a pipe would wait for its writer.
inline int open_to_read(const std::filesystem::path& path) {
  return ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

/// Throws unless it was opened, and is a regular file.
inline std::uint64_t checked_size(const Descriptor& file) {
  struct stat status{};
  if (file.number < 0 || ::fstat(file.number, &status) != 0) fail_with_errno("open the file");
  check_regular(status);
  return static_cast<std::uint64_t>(status.st_size);
}

/// It is not mapped, because a mapped file that shrinks ends the process.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path)
      : file_(open_to_read(path)), size_(checked_size(file_)) {}

  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// The next bytes, which last until the next call.
  std::string_view read(std::size_t count) {
    if (count >= capacity_) {
      buffer_.reset();
      buffer_ = std::make_unique_for_overwrite<char[]>(count + 1);  // NOLINT(*-c-arrays)
      capacity_ = count + 1;
    }
    for (std::size_t done = 0; done < count;) {
      const ssize_t got =
          ::read(file_.number, &buffer_[done], std::min(count - done, largest_system_transfer));
      if (got == 0) fail(Code::invalid_argument, "the file was truncated while it was read");
      if (got < 0 && errno != EINTR) fail_with_errno("read the file");
      if (got > 0) done += static_cast<std::size_t>(got);
    }
    return {buffer_.get(), count};
  }

 private:
  Descriptor file_;
  std::uint64_t size_;
  std::unique_ptr<char[]> buffer_;  // NOLINT(*-c-arrays): a vector would zero it first
  std::size_t capacity_ = 0;
};

/// A file that takes the place of its target at `commit`, and otherwise leaves no trace. It follows
/// a symbolic link, and keeps the permissions of the file that it replaces.
class AtomicFile {
 public:
  /// A file that has no name until it is whole goes away even if the process is killed.
  enum class Naming : std::uint8_t { when_whole, at_once };

  explicit AtomicFile(const std::filesystem::path& path, Naming naming = Naming::when_whole)
      : target_(followed(path)), folder_(target_.has_parent_path() ? target_.parent_path() : ".") {
    struct stat old{};
    replaces_ = ::stat(target_.c_str(), &old) == 0;
    if (replaces_) check_regular(old);
    mode_ = replaces_ ? old.st_mode & 0777 : 0666;
    if (naming == Naming::when_whole && open_unnamed()) return;
    take_a_name([&](const char* name) {
      file_.number = ::open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode_);
      return file_.number >= 0;
    });
  }
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile() {
    if (!temporary_.empty()) ::unlink(temporary_.c_str());
  }

  void write(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t put =
          ::write(file_.number, bytes.data(), std::min(bytes.size(), largest_system_transfer));
      if (put < 0 && errno != EINTR) fail_with_errno("write the file");
      if (put > 0) bytes.remove_prefix(static_cast<std::size_t>(put));
    }
  }

  void commit() {
    // This undoes the umask. It fails where a file system has no permissions.
    if (replaces_) ::fchmod(file_.number, mode_);
    if (::fsync(file_.number) != 0) fail_with_errno("flush the file");
    if (temporary_.empty()) {
      const std::string self = join("/proc/self/fd/", file_.number);
      take_a_name([&](const char* name) {
        return ::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
      });
    }
    if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_with_errno("replace the file");
    temporary_.clear();
    // The new file is in place, so it is too late to report a failure.
    const Descriptor folder(::open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (folder.number >= 0) ::fsync(folder.number);
  }

 private:
  static std::filesystem::path followed(std::filesystem::path path) {
    constexpr int most_links = 40;
    for (int links = 0; links < most_links; ++links) {
      std::error_code is_no_link;
      const std::filesystem::path next = std::filesystem::read_symlink(path, is_no_link);
      if (is_no_link) return path;
      path = path.parent_path() / next;
    }
    fail_with_errno("follow the link", ELOOP);
  }

  bool open_unnamed() {
#ifdef O_TMPFILE
    if (::access("/proc/self/fd", X_OK) == 0) {
      file_.number = ::open(folder_.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode_);
    }
#endif
    return file_.number >= 0;
  }

  /// `create` fails with EEXIST for a name that is taken.
  template <class Create>
  void take_a_name(const Create& create) {
    for (std::size_t attempt = 0;; ++attempt) {
      std::filesystem::path name = folder_ / join(".rt-", ::getpid(), '-', attempt, ".tmp");
      if (create(name.c_str())) {
        temporary_ = std::move(name);
        return;
      }
      if (errno != EEXIST) fail_with_errno("create a file in its folder");
    }
  }

  std::filesystem::path target_;
  std::filesystem::path folder_;
  std::filesystem::path temporary_;  ///< Empty while there is nothing to remove.
  Descriptor file_;
  bool replaces_ = false;
  mode_t mode_ = 0;
};

}  // namespace rt::detail
