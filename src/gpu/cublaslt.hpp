#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

#include <cublasLt.h>

#include <rt/core/dtype.hpp>

#include "queue.hpp"

namespace rt::gpu {

/// A batch of products `c = a * b` in the form that cuBLASLt addresses. `c` is dense.
struct Gemm {
  /// Matrices whose rows, or if transposed whose columns, are dense and do not overlap.
  struct Layout {
    bool is_transposed = false;
    std::int64_t leading_stride = 0;
    std::int64_t batch_stride = 0;  ///< Not negative.

    friend auto operator<=>(const Layout&, const Layout&) = default;
  };

  DType dtype = float32;
  std::int64_t batch = 1;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  Layout a;
  Layout b;

  [[nodiscard]] Layout c() const { return {false, n, batch > 1 ? m * n : 0}; }

  friend auto operator<=>(const Gemm&, const Gemm&) = default;
};

/// Products through cuBLASLt, which is loaded on first use. float32 does not use TF32.
class CublasLt {
 public:
  explicit CublasLt(Queue& queue) : queue_(queue) {}

  /// Queues the product, or returns false if cuBLASLt has no algorithm for it.
  bool multiply(const Gemm& gemm, const std::byte* a, const std::byte* b, std::byte* c);

 private:
  /// All that the choice of an algorithm depends on.
  struct Problem {
    Gemm gemm;
    std::uint32_t a_alignment = 0;
    std::uint32_t b_alignment = 0;
    std::uint32_t c_alignment = 0;

    friend auto operator<=>(const Problem&, const Problem&) = default;
  };

  struct Descriptors;
  using Algorithm = std::optional<cublasLtMatmulHeuristicResult_t>;

  Algorithm choose(const Problem& problem, Descriptors& descriptors);
  Algorithm algorithm_for(const Problem& problem, Descriptors& descriptors);

  Queue& queue_;
  std::mutex mutex_;
  cublasLtHandle_t handle_ = nullptr;  ///< Set before the first algorithm is chosen.
  std::map<Problem, Algorithm> algorithms_;
};

}  // namespace rt::gpu
