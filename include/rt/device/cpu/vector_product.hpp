#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <rt/compile/builder.hpp>
#include <rt/core/append_only_map.hpp>
#include <rt/core/box.hpp>
#include <rt/core/layout.hpp>
#include <rt/device/cpu/tiled_kernel.hpp>

namespace rt::cpu {

/// Products with a single row or column. Each element of the matrix is used once, so packing it
/// cannot pay: they run as a fused multiply and sum, which reads it in memory order.
class VectorProduct {
 public:
  void run(const Matmul& product, const std::byte* a, const std::byte* b, std::byte* c,
           Resources& resources) {
    const int along = product.batch.rank();
    const bool is_column = product.n == 1;
    Shape sizes = product.batch;
    sizes.push_back(is_column ? product.m : product.n);
    std::array accesses{detail::access_of(product.a.batch_strides),
                        detail::access_of(product.b.batch_strides),
                        detail::access_of(detail::dense_strides(sizes))};
    sizes.push_back(product.k);
    accesses[0].stride(along) = is_column ? product.a.row_stride : 0;
    accesses[1].stride(along) = is_column ? 0 : product.b.column_stride;
    accesses[0].stride(along + 1) = product.a.column_stride;
    accesses[1].stride(along + 1) = product.b.row_stride;
    const detail::AxisSet serial = detail::coalesce(sizes, 1U << (along + 1), accesses);
    // NOLINTNEXTLINE(*-const-cast): a launch does not write its inputs
    std::array data{const_cast<std::byte*>(a), const_cast<std::byte*>(b), c};
    const std::size_t matrix = is_column ? 0 : 1;
    if (sizes.rank() == 2 && sizes[0] >= fewest_rows && sizes[1] <= Tiling::block_elements &&
        accesses.at(matrix).stride(1) == 1 && accesses.at(1 - matrix).stride(0) == 0) {
      sizes[0] = run_together(product.dtype, sizes, accesses, data, matrix, resources);
      if (sizes[0] == 0) return;
    }
    kernel(product.dtype, 1, resources).launch({sizes, serial, accesses, data});
  }

 private:
  /// Several rows at a time share their loads of the vector, and keep more of memory in flight.
  static constexpr std::size_t together = 4;
  static constexpr std::int64_t fewest_rows = 16;

  /// Takes a row from each quarter of the matrix. Returns how many are left, and moves `data` to
  /// them.
  std::int64_t run_together(DType dtype, const Shape& sizes, const std::array<Access, 3>& accesses,
                            std::array<std::byte*, 3>& data, std::size_t matrix,
                            Resources& resources) {
    const std::int64_t share = sizes[0] / std::int64_t{together};
    std::array<Access, 1 + 2 * together> walks{accesses.at(1 - matrix)};
    std::array<std::byte*, 1 + 2 * together> starts{data.at(1 - matrix)};
    for (std::size_t i = 1; i < starts.size(); ++i) {
      const std::size_t operand = i <= together ? matrix : 2;
      walks.at(i) = accesses.at(operand);
      starts.at(i) = data.at(operand);
      data.at(operand) =
          detail::advance(starts.at(i), share * walks.at(i).stride(0) * size_of(dtype));
    }
    kernel(dtype, together, resources).launch({sizes.with(0, share), 2, walks, starts});
    return sizes[0] % std::int64_t{together};
  }

  /// Its parameters are one operand, `rows` of the other, and as many results.
  TiledKernel& kernel(DType dtype, std::size_t rows, Resources& resources) {
    return *kernels_.get(rows << 8 | static_cast<std::size_t>(dtype), 0, [&] {
      ir::Builder builder(rows == 1 ? Kernel::Kind::reduce : Kernel::Kind::rows);
      const ir::Value left = builder.read(dtype, Kernel::Role::input);
      std::array<ir::Value, together> sums{};
      for (std::size_t i = 0; i < rows; ++i)
        sums.at(i) = ir::unary(Op::sum, left * builder.read(dtype, Kernel::Role::input));
      for (std::size_t i = 0; i < rows; ++i) builder.write(sums.at(i));
      return detail::Box(new TiledKernel(std::move(builder).finish(), resources));
    });
  }

  detail::AppendOnlyMap<std::size_t, detail::Box<TiledKernel>, 1> kernels_;
};

}  // namespace rt::cpu
