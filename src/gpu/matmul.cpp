#include "matmul.hpp"

#include <algorithm>
#include <cstdint>
#include <functional>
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

/// Adds a copy of the elements at `source` to dense ones at `target`.
void add_copy(Script& script, GeneratedKernel& copy, const detail::Layout& layout, Address source,
              Address target) {
  Loops loops{layout.shape, 0, {}, {}};
  loops.accesses.push_back(access_of(layout.strides));
  loops.accesses.push_back(access_of(detail::dense_strides(layout.shape)));
  loops.addresses.push_back(source);
  loops.addresses.push_back(target);
  loops.coalesce();
  script.add(copy, loops);
}

/// The same into the workspace.
Address copied(Script& script, GeneratedKernel& copy, const detail::Layout& layout,
               Address source) {
  const Address target =
      script.reserve(Spec{copy.form().kernel.parameters[0].dtype, layout.shape}.bytes());
  add_copy(script, copy, layout, source, target);
  return target;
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
    detail::Layout all{is_shared ? Shape{} : product.batch,
                       is_shared ? Strides{} : operand.batch_strides};
    all.shape.push_back(rows);
    all.shape.push_back(columns);
    all.strides.push_back(operand.row_stride);
    all.strides.push_back(operand.column_stride);
    address = copied(script, copy, all, address);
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

Multiplier::Multiplier(Queue& queue, bool allows_tf32)
    : cublas_(queue, allows_tf32), cudnn_(queue, allows_tf32) {
  for (const DType dtype : {float16, bfloat16, float32, float64})
    kernels_.try_emplace(dtype, dtype);
}

void Multiplier::add(Script& script, const Product& product, const Matrices& matrices,
                     std::byte* const* buffers) {
  if (!product.has_windows()) return add_plain(script, product, matrices, buffers);
  if (!add_convolution(script, product, matrices, buffers))
    add_in_pieces(script, product, matrices, buffers);
}

bool Multiplier::add_convolution(Script& script, const Product& product, const Matrices& matrices,
                                 std::byte* const* buffers) {
  const auto is_aligned = [&](Address address) {
    return Script::alignment_of(address, buffers) == CublasLt::most_alignment;
  };
  const std::optional<Windowed> windowed = Windowed::of(product);
  if (!windowed || !is_aligned(matrices.c)) return false;
  const std::optional<LibraryCommand> command = cudnn_.command_for(windowed->convolution);
  if (!command) return false;
  const auto dense = [&](const detail::Layout& layout, Address address) {
    return layout.is_dense() && is_aligned(address)
               ? address
               : copied(script, kernels_.at(product.dtype).copy, layout, address);
  };
  const Address image = dense(windowed->image, matrices.a);
  const Address filters =
      dense({{product.n, product.k}, {product.b.column_stride, product.b.row_stride}}, matrices.b);
  script.add(*command, {image, filters, matrices.c});
  return true;
}

void Multiplier::add_in_pieces(Script& script, const Product& product, const Matrices& matrices,
                               std::byte* const* buffers) {
  constexpr std::int64_t piece_bytes = 128 << 20;
  constexpr std::int64_t most_pieces = 64;
  const detail::Layout& windows = product.windows;
  const std::int64_t element = size_of(product.dtype);
  int axis = 0;
  while (windows.shape[axis] == 1) ++axis;
  const std::int64_t size = windows.shape[axis];
  // A piece has whole rows.
  const std::int64_t pieces =
      product.m % size != 0
          ? 1
          : std::min(1 + windows.shape.product() * element / piece_bytes, most_pieces);
  const std::int64_t share = (size - 1) / pieces + 1;
  const Address rows = script.reserve(Spec{product.dtype, windows.shape.with(axis, share)}.bytes());
  Product piece = product;
  piece.windows = {};
  Matrices next = matrices;
  for (std::int64_t first = 0; first < size; first += share) {
    const Shape shape = windows.shape.with(axis, std::min(share, size - first));
    piece.m = shape.product() / product.k;
    add_copy(script, kernels_.at(product.dtype).copy, {shape, windows.strides}, next.a, rows);
    add_plain(script, piece, {rows, next.b, next.c}, buffers);
    next.a.offset += share * windows.strides[axis] * element;
    next.c.offset += piece.m * product.n * element;
  }
}

void Multiplier::add_plain(Script& script, const Product& product, const Matrices& matrices,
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
  return a && b && product.batch.product() == 1 && !product.has_windows() &&
         Script::alignment_of(bias, buffers) == CublasLt::most_alignment &&
         add_to_library(script, one_gemm(product, *a, *b), matrices, bias, buffers);
}

bool Multiplier::add_to_library(Script& script, const Gemm& gemm, const Matrices& matrices,
                                std::optional<Address> bias, std::byte* const* buffers) {
  const CublasLt::Problem problem{gemm, Script::alignment_of(matrices.a, buffers),
                                  Script::alignment_of(matrices.b, buffers),
                                  Script::alignment_of(matrices.c, buffers), bias.has_value()};
  const std::optional<CublasLt::Algorithm> algorithm = cublas_.algorithm_for(problem);
  if (!algorithm) return false;
  const auto call = std::bind_front(&CublasLt::multiply, &cublas_, problem, *algorithm);
  script.add({call, algorithm->workspaceSize}, matrices, bias.value_or(Script::nothing));
  return true;
}

}  // namespace rt::gpu
