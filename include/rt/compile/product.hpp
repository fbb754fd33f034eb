#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include <rt/compile/launch.hpp>
#include <rt/core/layout.hpp>

namespace rt::detail {

/// The CPU works on the columns of a matrix product in panels of this width.
constexpr std::int64_t panel_bytes = 64;

/// Whether it has one row or column, and a matrix that the CPU reads best in memory order.
inline bool is_vector_product(const Matmul& product) {
  constexpr std::int64_t stays_in_cache = 65536;
  const bool is_read_in_place =
      product.b.column_stride == 1 && product.n * product.k < stays_in_cache;
  return product.batch.rank() + 2 <= max_rank && product.k >= 16 &&
         (product.n == 1 || (product.m == 1 && !is_read_in_place));
}

/// A matrix product of a plan. Only a device that binds steps gets more than a `Matmul`.
struct Product : Matmul {
  /// Where the rows of `a` start, and where the elements of a row lie, if one stride cannot say.
  /// That is how a convolution reads its windows in place.
  Layout rows{};
  Layout depth{};
  /// Whether `b` is dense [panels, k, columns of a panel], whatever its strides say.
  bool is_packed = false;
  /// The 16-bit float that both operands of a float32 product are read as, for a device that binds
  /// plans.
  std::optional<DType> narrow{};
  /// For such a device too: overlapping windows, from the address of `a`, whose dense copy `a`
  /// stands for.
  Layout windows{};

  [[nodiscard]] bool has_windows() const { return !windows.shape.empty(); }

  [[nodiscard]] DType operand_dtype() const { return narrow.value_or(dtype); }

  /// Only then can it take an epilogue.
  [[nodiscard]] bool is_tiled() const {
    return !rows.shape.empty() || !depth.shape.empty() || is_packed || !is_vector_product(*this);
  }
};

/// Turns strides over the dense copy of a view into axes of that view.
class CopyUndoer {
 public:
  /// `product`, whose `a` is such a copy, reading `source` in its place. Nothing if it cuts an
  /// axis.
  static std::optional<Product> run(Product product, const Layout& source) {
    CopyUndoer pass(source);
    Matmul::Operand& a = product.a;
    for (int axis = 0; axis < product.batch.rank(); ++axis) {
      pass.fits_ &= pass.undo(product.batch[axis], a.batch_strides[axis]).shape.empty();
    }
    product.rows = pass.undo(product.m, a.row_stride);
    product.depth = pass.undo(product.k, a.column_stride);
    return pass.fits_ ? std::optional(product) : std::nullopt;
  }

 private:
  explicit CopyUndoer(const Layout& source) : source_(source) {}

  /// Gives the axes of the source that a walk covers; or, if one stride will do, sets that.
  Layout undo(std::int64_t size, std::int64_t& stride) {
    if (size == 1 || stride == 0) return {};
    const Shape& shape = source_.shape;
    int first = shape.rank();
    const auto take = [&](std::int64_t elements) {
      std::int64_t taken = 1;
      while (first > 0 && taken < elements) taken *= shape[--first];
      fits_ &= taken == elements;
      return first;
    };
    const int end = take(stride);
    take(size);
    for (int axis = first; axis < end; ++axis) {
      fits_ &= shape[axis] == 1 || !contains(used_, axis);
      used_ |= 1U << axis;
    }
    Layout walk{shape.range(first, end), {}};
    std::array accesses{access_of(source_.strides.range(first, end))};
    coalesce(walk.shape, 0, accesses);
    for (int axis = 0; axis < walk.shape.rank(); ++axis)
      walk.strides.push_back(accesses[0].stride(axis));
    stride = walk.strides.back();
    return walk.shape.rank() > 1 ? walk : Layout{};
  }

  const Layout& source_;
  AxisSet used_ = 0;
  bool fits_ = true;
};

}  // namespace rt::detail
