#include "matmul.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include <rt/compile/builder.hpp>
#include <rt/compile/single_op.hpp>
#include <rt/core/layout.hpp>

namespace rt::gpu {
namespace {

/// cuBLASLt's kernels spread a batch over an axis of the grid that ends at 65535.
constexpr std::int64_t most_batch = 32768;

Access access_of(const Strides& strides) {
  Access access{};
  std::ranges::copy(strides, access.strides.begin());
  return access;
}

/// A launch has one list of addresses for its inputs and outputs.
std::byte* as_input(const std::byte* data) {
  return const_cast<std::byte*>(data);  // NOLINT(*-const-cast)
}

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

/// One operand, where and how cuBLASLt can read it.
class Addressable {
 public:
  Addressable(Queue& queue, GeneratedKernel& copy, const Matmul& product,
              const Matmul::Operand& operand, std::int64_t rows, std::int64_t columns,
              const std::byte* data)
      : data_(data), element_bytes_(size_of(product.dtype)) {
    const auto batch_stride = even_stride(product.batch, operand.batch_strides);
    const auto by_rows = leading_stride(rows, operand.row_stride, columns, operand.column_stride);
    const auto leading =
        by_rows ? by_rows
                : leading_stride(columns, operand.column_stride, rows, operand.row_stride);
    if (leading && batch_stride && *batch_stride >= 0) {
      layout_ = {!by_rows, *leading, *batch_stride};
      return;
    }

    const bool is_shared = batch_stride == 0;  // One matrix serves the whole batch.
    Shape sizes = is_shared ? Shape{} : product.batch;
    Strides strides = is_shared ? Strides{} : operand.batch_strides;
    sizes.push_back(rows);
    sizes.push_back(columns);
    strides.push_back(operand.row_stride);
    strides.push_back(operand.column_stride);
    std::array accesses{access_of(strides), access_of(detail::dense_strides(sizes))};
    detail::coalesce(sizes, 0, accesses);

    std::byte* dense = copy_.emplace(queue, Spec{product.dtype, sizes}.bytes()).data();
    copy.launch({sizes, 0, accesses, std::array{as_input(data), dense}});
    data_ = dense;
    layout_ = {false, columns, is_shared ? 0 : rows * columns};
  }

  [[nodiscard]] const Gemm::Layout& layout() const { return layout_; }
  [[nodiscard]] const std::byte* matrix(std::int64_t index) const {
    return data_ + index * layout_.batch_stride * element_bytes_;
  }

 private:
  const std::byte* data_;
  int element_bytes_;
  Gemm::Layout layout_;
  std::optional<Queue::Scratch> copy_;
};

void sum_products(GeneratedKernel& kernel, const Gemm& gemm, const std::byte* a, const std::byte* b,
                  std::byte* c) {
  const auto row = [](const Gemm::Layout& x) { return x.is_transposed ? 1 : x.leading_stride; };
  const auto column = [](const Gemm::Layout& x) { return x.is_transposed ? x.leading_stride : 1; };
  const Shape sizes{gemm.batch, gemm.m, gemm.n, gemm.k};
  const std::array accesses{access_of({gemm.a.batch_stride, row(gemm.a), 0, column(gemm.a)}),
                            access_of({gemm.b.batch_stride, 0, column(gemm.b), row(gemm.b)}),
                            access_of({gemm.c().batch_stride, gemm.n, 1, 0})};
  kernel.launch({sizes, 0b1000, accesses, std::array{as_input(a), as_input(b), c}});
}

}  // namespace

Kernel sum_of_products_kernel(DType dtype) {
  ir::Builder builder(Kernel::Kind::reduce);
  const ir::Value a = builder.read(dtype, Kernel::Role::input);
  const ir::Value b = builder.read(dtype, Kernel::Role::input);
  builder.write(ir::unary(Op::sum, a * b));
  return std::move(builder).finish();
}

Multiplier::Kernels::Kernels(Queue& queue, DType dtype)
    : copy(queue, make_kernel({.op = Op::copy, .input = dtype, .result = dtype})),
      sum_of_products(queue, sum_of_products_kernel(dtype)) {}

Multiplier::Multiplier(Queue& queue)
    : queue_(queue), cublas_(queue), for_float32_(queue, float32), for_float64_(queue, float64) {}

void Multiplier::multiply(const Matmul& product, const std::byte* a, const std::byte* b,
                          std::byte* c) {
  auto& [copy, sum_of_products] = kernels(product.dtype);
  const Addressable left(queue_, copy, product, product.a, product.m, product.k, a);
  const Addressable right(queue_, copy, product, product.b, product.k, product.n, b);
  Gemm gemm{product.dtype, 1, product.m, product.n, product.k, left.layout(), right.layout()};
  const std::int64_t count = product.batch.product();
  for (std::int64_t first = 0; first < count; first += most_batch) {
    gemm.batch = std::min(most_batch, count - first);
    std::byte* result = c + first * gemm.m * gemm.n * size_of(gemm.dtype);
    if (!cublas_.multiply(gemm, left.matrix(first), right.matrix(first), result)) {
      sum_products(sum_of_products, gemm, left.matrix(first), right.matrix(first), result);
    }
  }
}

}  // namespace rt::gpu
