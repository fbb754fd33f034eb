#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

#include <rt/core/tensor.hpp>

namespace rt::detail::remote {

/// The memory that a worker lets its clients take. Any thread may use it.
class Budget {
 public:
  /// Gives its bytes back when it goes.
  class Charge {
   public:
    Charge() = default;
    Charge(Charge&& other) noexcept { *this = std::move(other); }
    Charge& operator=(Charge&& other) noexcept {
      std::swap(budget_, other.budget_);
      std::swap(bytes_, other.bytes_);
      return *this;
    }
    ~Charge() {
      if (budget_ != nullptr) budget_->used_ -= bytes_;
    }

   private:
    friend Budget;
    Charge(Budget& budget, std::size_t bytes) : budget_(&budget), bytes_(bytes) {}

    Budget* budget_ = nullptr;
    std::size_t bytes_ = 0;
  };

  explicit Budget(std::size_t limit) : limit_(limit) {}

  [[nodiscard]] Charge take(std::size_t bytes) {
    std::size_t used = used_;
    while (bytes <= limit_ - used) {
      if (used_.compare_exchange_weak(used, used + bytes)) return {*this, bytes};
    }
    fail(Code::resource_exhausted, "no room for ", bytes, " bytes: its clients hold ", used,
         ", and its memory_limit is ", limit_);
  }

 private:
  std::size_t limit_;
  std::atomic<std::size_t> used_ = 0;
};

/// A tensor, with the charge for its buffer.
struct Charged {
  Tensor tensor;
  std::shared_ptr<const Budget::Charge> charge;
};

}  // namespace rt::detail::remote
