#include "small_product.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <rt/compile/builder.hpp>

namespace rt::gpu {
namespace {

using Role = Kernel::Role;

ir::Value sum_of_products(ir::Value a, ir::Value b) {
  const ir::Value left = ir::cast(a, widened(a.dtype));
  return ir::unary(Op::sum, left * ir::cast(b, left.dtype));
}

/// The epilogue, as a `rows` kernel that sums its product. The parameter that was the product's
/// becomes `a`, and `b` is a new one.
Kernel with_product(const detail::Step& step) {
  const DType dtype = step.product->operand_dtype();
  Kernel epilogue = step.kernel;
  epilogue.kind = Kernel::Kind::rows;
  epilogue.parameters[step.product_parameter].dtype = dtype;
  return ir::rewrite(epilogue, [&](ir::Pending& pending, std::size_t) {
    if (pending.step.op != Op::load || pending.step.parameter != step.product_parameter) {
      return pending.keep();
    }
    const ir::Value a = pending.keep(dtype);
    return sum_of_products(a, pending.builder.read(dtype, Role::input));
  });
}

/// The epilogue's last axis is the product's columns, and the others make up its rows.
Loops with_depth(const detail::Step& step) {
  const Matmul& product = *step.product;
  Loops loops = Loops::of(step);
  const int columns = loops.sizes.rank() - 1;
  const int depth = columns + 1;
  loops.sizes.push_back(product.k);
  loops.serial = 1U << depth;
  for (Access& access : loops.accesses) access.stride(depth) = 0;

  Access& a = loops.accesses[step.product_parameter];
  for (int axis = 0; axis < columns; ++axis) {
    a.stride(axis) = a.stride(axis) / product.n * product.a.row_stride;
  }
  a.stride(columns) = 0;
  a.stride(depth) = product.a.column_stride;
  Access b{};
  b.stride(columns) = product.b.column_stride;
  b.stride(depth) = product.b.row_stride;
  loops.accesses.push_back(b);
  loops.addresses[step.product_parameter] = step.addresses[step.accesses.size()];
  loops.addresses.push_back(step.addresses[step.accesses.size() + 1]);
  loops.coalesce();
  return loops;
}

}  // namespace

bool is_small(const Product& product) {
  const bool has_tiles = product.operand_dtype() == float32 && std::min(product.m, product.n) >= 4;
  const std::int64_t most_terms = std::int64_t{1} << (has_tiles ? 27 : 22);
  const std::int64_t deepest = has_tiles ? 32768 : 1024;
  return !product.has_windows() && product.batch.rank() + 3 <= max_rank && product.k <= deepest &&
         product.batch.product() * product.m * product.n <= most_terms / product.k;
}

Kernel sum_of_products_kernel(DType operand_dtype, Kernel::Kind kind) {
  ir::Builder builder(kind);
  const ir::Value a = builder.read(operand_dtype, Role::input);
  const ir::Value b = builder.read(operand_dtype, Role::input);
  builder.write(sum_of_products(a, b));
  return std::move(builder).finish();
}

Loops sum_of_products_loops(const Matmul& product, const Matrices& matrices) {
  const auto extended = [](Dims dims, const Dims& more) {
    for (const std::int64_t each : more) dims.push_back(each);
    return dims;
  };
  const Matmul::Operand& a = product.a;
  const Matmul::Operand& b = product.b;
  const Shape result = extended(product.batch, {product.m, product.n});
  Loops loops{extended(result, {product.k}), 1U << result.rank(), {}, {}};
  const auto add = [&](Address address, const Strides& strides) {
    loops.accesses.push_back(detail::access_of(strides));
    loops.addresses.push_back(address);
  };
  add(matrices.a, extended(a.batch_strides, {a.row_stride, 0, a.column_stride}));
  add(matrices.b, extended(b.batch_strides, {0, b.column_stride, b.row_stride}));
  add(matrices.c, detail::dense_strides(result));
  loops.coalesce();
  return loops;
}

std::optional<Nest> as_one_kernel(const detail::Step& step) {
  if (!step.product) return Nest{step.kernel, Loops::of(step)};
  const Product& product = *step.product;
  if (!is_small(product)) return std::nullopt;
  if (!step.has_kernel()) {
    const Matrices matrices{step.addresses[0], step.addresses[1], step.addresses[2]};
    return Nest{sum_of_products_kernel(product.operand_dtype(), Kernel::Kind::rows),
                sum_of_products_loops(product, matrices)};
  }
  if (product.batch.product() > 1 || step.sizes.rank() == max_rank ||
      step.accesses.size() == max_kernel_parameters) {
    return std::nullopt;
  }
  return Nest{with_product(step), with_depth(step)};
}

}  // namespace rt::gpu
