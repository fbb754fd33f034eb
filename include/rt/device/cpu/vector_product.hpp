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
    const std::array data{const_cast<std::byte*>(a), const_cast<std::byte*>(b), c};
    kernel(product.dtype, resources).launch({sizes, serial, accesses, data});
  }

 private:
  TiledKernel& kernel(DType dtype, Resources& resources) {
    return *kernels_.get(dtype, 0, [&] {
      ir::Builder builder(Kernel::Kind::reduce);
      const ir::Value left = builder.read(dtype, Kernel::Role::input);
      builder.write(ir::unary(Op::sum, left * builder.read(dtype, Kernel::Role::input)));
      return detail::Box(new TiledKernel(std::move(builder).finish(), resources));
    });
  }

  detail::AppendOnlyMap<DType, detail::Box<TiledKernel>, 1> kernels_;
};

}  // namespace rt::cpu
