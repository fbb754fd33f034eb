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
  DType operand_dtype = float32;  ///< The same, or a 16-bit float for a float32 product.
  std::int64_t batch = 1;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  Layout a;
  Layout b;

  [[nodiscard]] Layout c() const { return {false, n, batch > 1 ? m * n : 0}; }

  friend auto operator<=>(const Gemm&, const Gemm&) = default;
};

/// Products through cuBLASLt, which is loaded on first use.
class CublasLt {
 public:
  /// The most that an algorithm may count on. Blocks are aligned to more than that, so the
  /// algorithm, and with it the result, does not depend on where they happen to lie.
  static constexpr std::uint32_t most_alignment = 16;
  static constexpr std::size_t workspace_alignment = 256;

  /// All that the choice of an algorithm depends on.
  struct Problem {
    Gemm gemm;
    /// In bytes, of the first matrix of each batch.
    std::uint32_t a_alignment = 0;
    std::uint32_t b_alignment = 0;
    std::uint32_t c_alignment = 0;
    bool has_bias = false;  ///< One for each column, dense and with `most_alignment`.

    friend auto operator<=>(const Problem&, const Problem&) = default;
  };

  using Algorithm = cublasLtMatmulHeuristicResult_t;

  struct Operands {
    const void* a = nullptr;
    const void* b = nullptr;
    void* c = nullptr;
    const void* bias = nullptr;
    void* workspace = nullptr;  ///< Of the algorithm's `workspaceSize`.
  };

  CublasLt(Queue& queue, bool allows_tf32) : queue_(queue), allows_tf32_(allows_tf32) {}

  /// The heuristic's first choice, if it has one. Nothing is timed.
  std::optional<Algorithm> algorithm_for(const Problem& problem);
  /// Queues a product, and may be captured. The GPU must be current.
  void multiply(const Problem& problem, const Algorithm& algorithm, const Operands& operands,
                cudaStream_t stream) const;

 private:
  [[nodiscard]] std::optional<Algorithm> choose(const Problem& problem) const;

  Queue& queue_;
  bool allows_tf32_;
  std::mutex mutex_;
  cublasLtHandle_t handle_ = nullptr;  ///< Set before the first algorithm is chosen.
  std::map<Problem, std::optional<Algorithm>> algorithms_;
};

}  // namespace rt::gpu
