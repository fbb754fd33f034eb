#pragma once

#include <array>
#include <cstddef>
#include <utility>
#include <vector>

namespace rt {

/// A vector that holds its first `N` elements without allocating. Unused places hold a `T{}`.
template <class T, std::size_t N>
class InlineVector {
 public:
  using value_type = T;

  InlineVector() = default;
  explicit InlineVector(std::size_t size) : spilled_(size > N ? size : 0), size_(size) {}

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }

  T* data() { return size_ <= N ? local_.data() : spilled_.data(); }
  [[nodiscard]] const T* data() const { return size_ <= N ? local_.data() : spilled_.data(); }
  T* begin() { return data(); }
  T* end() { return data() + size_; }
  [[nodiscard]] const T* begin() const { return data(); }
  [[nodiscard]] const T* end() const { return data() + size_; }
  T& operator[](std::size_t index) { return data()[index]; }
  const T& operator[](std::size_t index) const { return data()[index]; }

  void push_back(T value) {
    if (size_ < N) {
      local_.data()[size_] = std::move(value);
    } else {
      spill(std::move(value));
    }
    ++size_;
  }

 private:
  [[gnu::noinline, gnu::cold]] void spill(T value) {
    if (size_ >= spilled_.size()) {
      std::vector<T> larger(2 * size_);
      for (std::size_t i = 0; i < size_; ++i) larger[i] = std::move(data()[i]);
      spilled_.swap(larger);
    }
    spilled_[size_] = std::move(value);
  }

  std::array<T, N> local_{};
  std::vector<T> spilled_;
  std::size_t size_ = 0;
};

}  // namespace rt
