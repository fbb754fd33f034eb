#pragma once

#include <array>
#include <cstddef>
#include <utility>

namespace rt {

/// A vector that holds its first `N` elements without allocating. Unused places hold a `T{}`.
template <class T, std::size_t N>
class InlineVector {
 public:
  using value_type = T;

  InlineVector() = default;
  explicit InlineVector(std::size_t size) {
    if (size > N) grow(size);
    size_ = size;
  }

  InlineVector(const InlineVector& other) : InlineVector(other.size_) {
    for (std::size_t i = 0; i < size_; ++i) data()[i] = other[i];
  }
  InlineVector(InlineVector&& other) noexcept { *this = std::move(other); }

  InlineVector& operator=(const InlineVector& other) {
    if (this != &other) *this = InlineVector(other);
    return *this;
  }
  InlineVector& operator=(InlineVector&& other) noexcept {
    local_ = std::move(other.local_);
    delete[] std::exchange(spilled_, std::exchange(other.spilled_, nullptr));
    capacity_ = std::exchange(other.capacity_, N);
    size_ = std::exchange(other.size_, 0);
    return *this;
  }

  ~InlineVector() { delete[] spilled_; }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }

  T* data() { return spilled_ != nullptr ? spilled_ : local_.data(); }
  [[nodiscard]] const T* data() const { return spilled_ != nullptr ? spilled_ : local_.data(); }
  T* begin() { return data(); }
  T* end() { return data() + size_; }
  [[nodiscard]] const T* begin() const { return data(); }
  [[nodiscard]] const T* end() const { return data() + size_; }
  T& operator[](std::size_t index) { return data()[index]; }
  const T& operator[](std::size_t index) const { return data()[index]; }

  T& back() { return data()[size_ - 1]; }
  [[nodiscard]] const T& back() const { return data()[size_ - 1]; }

  void push_back(T value) {
    if (size_ == capacity_) grow(2 * size_);
    data()[size_++] = std::move(value);
  }
  T& emplace_back() {
    push_back({});
    return back();
  }
  void pop_back() { data()[--size_] = {}; }

 private:
  [[gnu::noinline, gnu::cold]] void grow(std::size_t capacity) {
    T* larger = new T[capacity]();
    for (std::size_t i = 0; i < size_; ++i) larger[i] = std::move(data()[i]);
    delete[] std::exchange(spilled_, larger);
    capacity_ = capacity;
  }

  std::array<T, N> local_ = std::array<T, N>();
  T* spilled_ = nullptr;
  std::size_t capacity_ = N;
  std::size_t size_ = 0;
};

namespace detail {

/// A list of any length. It instantiates a tenth as many functions as `std::vector` for each
/// element type, which keeps the file that constructs a context within its compile time.
template <class T>
using List = InlineVector<T, 1>;

}  // namespace detail
}  // namespace rt
