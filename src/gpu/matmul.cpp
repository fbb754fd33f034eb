#include "matmul.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

#include <rt/compile/single_op.hpp>
#include <rt/core/layout.hpp>

#include "small_product.hpp"

namespace rt::gpu {
namespace {

using detail::access_of;

/// cuBLASLt's kernels spread a batch over an axis of the grid that ends at 65535.
constexpr std::int64_t most_batch = 32768;

/// The step from each matrix of a batch to the next, if it is always the same.
std::optional<std::int64_t> even_stride(Shape batch, const Strides& strides) {
  Access access = access_of(strides);
  detail::coalesce(batch, 0, {&access, 1});
  if (batch.rank() > 1) return std::nullopt;
  return access.stride(0);
}

/// The step between lines of `length` elements, if each is dense and ends before the next begins.
std::optional<std::int64_t> leading_stride(std::int64_t lines, std::int64_t line_stride,
                                           std::int64_t length, std::int64_t element_stride) {
  if (length > 1 && element_stride != 1) return std::nullopt;
  if (lines == 1) return length;
  if (line_stride < length) return std::nullopt;
  return line_stride;
}

/// One side of a product.
struct Side {
  static Side left(const Product& product) { return {product, product.a, product.m, product.k}; }
  static Side right(const Product& product) { return {product, product.b, product.k, product.n}; }

  /// Nothing if cuBLASLt cannot address it.
  [[nodiscard]] std::optional<Gemm::Layout> layout() const {
    const auto batch_stride = even_stride(product.batch, operand.batch_strides);
    const auto by_rows = leading_stride(rows, operand.row_stride, columns, operand.column_stride);
    const auto leading =
        by_rows ? by_rows
                : leading_stride(columns, operand.column_stride, rows, operand.row_stride);
    if (!leading || !batch_stride || *batch_stride < 0) return std::nullopt;
    return Gemm::Layout{!by_rows, *leading, *batch_stride};
  }

  /// Its layout, if need be that of a copy, to which `address` then moves.
  Gemm::Layout make_addressable(Script& script, GeneratedKernel& copy, Address& address) const {
    if (const std::optional<Gemm::Layout> as_it_is = layout()) return *as_it_is;
    // One matrix may serve the whole batch.
    const bool is_shared = even_stride(product.batch, operand.batch_strides) == 0;
    Loops loops{is_shared ? Shape{} : product.batch, 0, {}, {}};
    Strides strides = is_shared ? Strides{} : operand.batch_strides;
    loops.sizes.push_back(rows);
    loops.sizes.push_back(columns);
    strides.push_back(operand.row_stride);
    strides.push_back(operand.column_stride);
    loops.accesses.push_back(access_of(strides));
    loops.accesses.push_back(access_of(detail::dense_strides(loops.sizes)));
    loops.addresses.push_back(address);
    address = script.reserve(Spec{product.operand_dtype(), loops.sizes}.bytes());
    loops.addresses.push_back(address);
    loops.coalesce();
    script.add(copy, loops);
    return {false, columns, is_shared ? 0 : rows * columns};
  }

  const Product& product;
  const Matmul::Operand& operand;
  std::int64_t rows;
  std::int64_t columns;
};

Gemm one_gemm(const Product& product, const Gemm::Layout& a, const Gemm::Layout& b) {
  return {product.dtype, product.operand_dtype(), 1, product.m, product.n, product.k, a, b};
}

Matmul as_matmul(const Gemm& gemm) {
  const auto operand = [](const Gemm::Layout& layout) {
    Matmul::Operand strides{{layout.batch_stride}, layout.leading_stride, 1};
    if (layout.is_transposed) std::swap(strides.row_stride, strides.column_stride);
    return strides;
  };
  return {gemm.dtype, {gemm.batch}, gemm.m, gemm.n, gemm.k, operand(gemm.a), operand(gemm.b)};
}

}  // namespace

Multiplier::Kernels::Kernels(DType operand_dtype)
    : copy(make_kernel({.op = Op::copy, .input = operand_dtype, .result = operand_dtype})),
      small(sum_of_products_kernel(operand_dtype, Kernel::Kind::rows)),
      sum_of_products(sum_of_products_kernel(operand_dtype, Kernel::Kind::reduce)) {}

Multiplier::Multiplier(Queue& queue, bool allows_tf32) : cublas_(queue, allows_tf32) {
  for (const DType dtype : {float16, bfloat16, float32, float64})
    kernels_.try_emplace(dtype, dtype);
}

void Multiplier::add(Script& script, const Product& product, const Matrices& matrices,
                     std::byte* const* buffers) {
  auto& [copy, small, sum_of_products] = kernels_.at(product.operand_dtype());
  if (is_small(product)) return script.add(small, sum_of_products_loops(product, matrices));

  Matrices next = matrices;
  const Gemm::Layout a = Side::left(product).make_addressable(script, copy, next.a);
  const Gemm::Layout b = Side::right(product).make_addressable(script, copy, next.b);
  Gemm gemm = one_gemm(product, a, b);
  for (std::int64_t left = product.batch.product(); left > 0; left -= most_batch) {
    gemm.batch = std::min(most_batch, left);
    if (!add_to_library(script, gemm, next, std::nullopt, buffers)) {
      script.add(sum_of_products, sum_of_products_loops(as_matmul(gemm), next));
    }
    next.a.offset += gemm.batch * a.batch_stride * size_of(gemm.operand_dtype);
    next.b.offset += gemm.batch * b.batch_stride * size_of(gemm.operand_dtype);
    next.c.offset += gemm.batch * gemm.m * gemm.n * size_of(gemm.dtype);
  }
}

bool Multiplier::add_with_bias(Script& script, const Product& product, const Matrices& matrices,
                               Address bias, std::byte* const* buffers) {
  const std::optional<Gemm::Layout> a = Side::left(product).layout();
  const std::optional<Gemm::Layout> b = Side::right(product).layout();
  return a && b && product.batch.product() == 1 &&
         Script::alignment_of(bias, buffers) == CublasLt::most_alignment &&
         add_to_library(script, one_gemm(product, *a, *b), matrices, bias, buffers);
}

bool Multiplier::add_to_library(Script& script, const Gemm& gemm, const Matrices& matrices,
                                std::optional<Address> bias, std::byte* const* buffers) {
  const CublasLt::Problem problem{gemm, Script::alignment_of(matrices.a, buffers),
                                  Script::alignment_of(matrices.b, buffers),
                                  Script::alignment_of(matrices.c, buffers), bias.has_value()};
  const std::optional<CublasLt::Algorithm> algorithm = cublas_.algorithm_for(problem);
  if (algorithm)
    script.add({&cublas_, problem, *algorithm}, matrices, bias.value_or(Script::nothing));
  return algorithm.has_value();
}

}  // namespace rt::gpu
