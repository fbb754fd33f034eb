#pragma once

#include <cstddef>

namespace rt {

/// A vector that holds its first `N` elements without allocating. Unused places hold a `T{}`.
///
/// It calls nothing of the standard library, not even `std::move`: each function that it
/// instantiates, for each of many element types, counts against the compile time of a context.
template <class T, std::size_t N>
class InlineVector {
 public:
  using value_type = T;

  InlineVector() noexcept : local_() {}
  explicit InlineVector(std::size_t size)
      : local_(),
        data_(size > N ? new T[size]() : local_),
        capacity_(size > N ? size : N),
        size_(size) {}
  InlineVector(const T* first, const T* last)
      : InlineVector(static_cast<std::size_t>(last - first)) {
    for (std::size_t i = 0; i < size_; ++i) data_[i] = first[i];
  }

  InlineVector(const InlineVector& other) : InlineVector(other.data_, other.data_ + other.size_) {}
  InlineVector(InlineVector&& other) noexcept : local_() {
    *this = static_cast<InlineVector&&>(other);
  }

  InlineVector& operator=(const InlineVector& other) {
    if (this != &other) *this = InlineVector(other);
    return *this;
  }
  InlineVector& operator=(InlineVector&& other) noexcept {
    if (this == &other) return *this;
    for (std::size_t i = 0; i < N; ++i) local_[i] = static_cast<T&&>(other.local_[i]);
    const T* old = data_;
    data_ = other.data_ == other.local_ ? local_ : other.data_;
    capacity_ = other.capacity_;
    size_ = other.size_;
    other.data_ = other.local_;
    other.capacity_ = N;
    other.size_ = 0;
    if (old != local_) delete[] old;
    return *this;
  }

  ~InlineVector() {
    if (data_ != local_) delete[] data_;
  }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }

  T* data() { return data_; }
  [[nodiscard]] const T* data() const { return data_; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  [[nodiscard]] const T* begin() const { return data_; }
  [[nodiscard]] const T* end() const { return data_ + size_; }
  T& operator[](std::size_t index) { return data_[index]; }
  const T& operator[](std::size_t index) const { return data_[index]; }

  T& back() { return data_[size_ - 1]; }
  [[nodiscard]] const T& back() const { return data_[size_ - 1]; }

  void push_back(T value) {
    if (size_ == capacity_) grow(size_ < 2 ? 4 : 2 * size_);
    data_[size_++] = static_cast<T&&>(value);
  }
  void reserve(std::size_t capacity) {
    if (capacity > capacity_) grow(capacity);
  }
  T& emplace_back() {
    push_back({});
    return back();
  }
  void pop_back() { data_[--size_] = {}; }

 private:
  [[gnu::noinline]] void grow(std::size_t capacity) {
    T* larger = new T[capacity]();
    for (std::size_t i = 0; i < size_; ++i) larger[i] = static_cast<T&&>(data_[i]);
    if (data_ != local_) delete[] data_;
    data_ = larger;
    capacity_ = capacity;
  }

  T local_[N];  // NOLINT(*-avoid-c-arrays)
  T* data_ = local_;
  std::size_t capacity_ = N;
  std::size_t size_ = 0;
};

namespace detail {

/// A list of any length, which instantiates a tenth as many functions as `std::vector`.
template <class T>
using List = InlineVector<T, 1>;

}  // namespace detail
}  // namespace rt
