#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include <rt/core/error.hpp>
#include <rt/core/inline_vector.hpp>

namespace rt::detail {

/// What is registered in a context, by name. Any thread may use it. Only by_name/registry.hpp knows
/// the type of a definition, so a program that registers nothing compiles none of that.
class FunctionLibrary {
 public:
  using Definition = std::shared_ptr<const void>;

  /// Counts one registration and returns null, if the name is free or has this very definition.
  /// Otherwise changes nothing, and returns the definition that the name has.
  [[nodiscard]] Definition add(std::string_view name, const Definition& definition) {
    const std::scoped_lock lock(mutex_);
    if (is_closed_) {
      fail(Code::failed_precondition, "cannot register \"", name, "\": the context is destroyed");
    }
    const std::size_t index = position(name);
    if (!is_at(index, name)) {
      Entry entry{std::string(name), definition};
      entries_.emplace_back();
      for (std::size_t i = entries_.size() - 1; i > index; --i) {
        entries_[i] = std::move(entries_[i - 1]);
      }
      entries_[index] = std::move(entry);
    }
    if (entries_[index].definition != definition) return entries_[index].definition;
    ++entries_[index].count;
    return nullptr;
  }

  /// Undoes one registration; false if there is none.
  [[nodiscard]] bool remove(std::string_view name) {
    Definition dropped;  // Destroyed after the lock is released.
    const std::scoped_lock lock(mutex_);
    const std::size_t index = position(name);
    if (!is_at(index, name)) return false;
    if (--entries_[index].count > 0) return true;
    dropped = std::move(entries_[index].definition);
    for (std::size_t i = index + 1; i < entries_.size(); ++i) {
      entries_[i - 1] = std::move(entries_[i]);
    }
    entries_.pop_back();
    return true;
  }

  /// Null if the name is free.
  [[nodiscard]] Definition find(std::string_view name) const {
    const std::scoped_lock lock(mutex_);
    const std::size_t index = position(name);
    return is_at(index, name) ? entries_[index].definition : nullptr;
  }

  /// `visit` runs under the lock.
  template <class Visit>
  void for_each_name(const Visit& visit) const {
    const std::scoped_lock lock(mutex_);
    for (const Entry& entry : entries_) visit(entry.name);
  }

  /// Drops every definition, and refuses new ones. Definitions keep the runtime alive, so without
  /// this it would never be destroyed.
  [[gnu::cold]] void close() noexcept {
    List<Entry> dropped;  // Destroyed after the lock is released.
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    dropped = std::move(entries_);
  }

 private:
  struct Entry {
    std::string name;
    Definition definition;
    std::size_t count = 0;
  };

  /// Where the name is, or would go.
  [[nodiscard]] std::size_t position(std::string_view name) const {
    std::size_t first = 0;
    for (std::size_t last = entries_.size(); first < last;) {
      const std::size_t middle = (first + last) / 2;
      if (entries_[middle].name < name) {
        first = middle + 1;
      } else {
        last = middle;
      }
    }
    return first;
  }

  [[nodiscard]] bool is_at(std::size_t index, std::string_view name) const {
    return index < entries_.size() && entries_[index].name == name;
  }

  mutable std::mutex mutex_;
  List<Entry> entries_;  ///< Sorted by name.
  bool is_closed_ = false;
};

}  // namespace rt::detail
