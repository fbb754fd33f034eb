#pragma once

#include <cstddef>
#include <memory>
#include <utility>

/// Owners that instantiate a tenth as many functions for each type as the standard ones, which
/// keeps the file that constructs a context within its compile time.
namespace rt::detail {

/// A `std::unique_ptr` with only what rt uses.
template <class T>
class Box {
 public:
  Box() = default;
  Box(std::nullptr_t) {}  // NOLINT(*-explicit-*)
  explicit Box(T* owned) : owned_(owned) {}
  Box(Box&& other) noexcept : owned_(other.release()) {}
  template <class Derived>
  Box(Box<Derived>&& other) noexcept : owned_(other.release()) {}  // NOLINT(*-explicit-*)
  Box& operator=(Box&& other) noexcept {
    const Box old(owned_);
    owned_ = other.release();
    return *this;
  }
  ~Box() { delete owned_; }

  explicit operator bool() const { return owned_ != nullptr; }
  T& operator*() const { return *owned_; }
  T* operator->() const { return owned_; }
  [[nodiscard]] T* get() const { return owned_; }

  T* release() {
    T* owned = owned_;
    owned_ = nullptr;
    return owned;
  }

 private:
  T* owned_ = nullptr;
};

/// Shares what `new` made, through one type of control block. For objects that are made rarely.
template <class T>
std::shared_ptr<T> shared(T* owned) {
  void (*const destroy)(const void*) = [](const void* erased) {
    delete static_cast<const T*>(erased);
  };
  return {std::shared_ptr<const void>(static_cast<const void*>(owned), destroy), owned};
}

}  // namespace rt::detail
