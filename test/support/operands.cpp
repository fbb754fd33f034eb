#include "support/operands.hpp"

#include <cstddef>
#include <cstdint>

#include <sys/mman.h>
#include <unistd.h>

#include <rt/interop.hpp>

namespace rt::test {

Tensor whole_numbers(AbstractContext& ctx, const Shape& shape, DType dtype) {
  return astype(floor(ctx.uniform(shape) * 7) - 3, dtype);
}

Tensor column_major(const Tensor& x) {
  return matrix_transpose(apply_op({.op = Op::copy}, matrix_transpose(x)));
}

Tensor before_a_wall(AbstractContext& ctx, const Shape& shape) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t readable = (Spec{float32, shape}.bytes() / page + 1) * page;
  auto* const start = static_cast<float*>(
      mmap(nullptr, readable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  const std::size_t floats = readable / sizeof(float);
  float* const wall = &start[floats];
  mprotect(wall, page, PROT_NONE);
  for (std::int64_t i = 1; i <= shape.product(); ++i) wall[-i] = static_cast<float>(i % 5);
  return borrow(ctx, wall - shape.product(), shape,
                {.deleter = [=] { munmap(start, readable + page); }});
}

}  // namespace rt::test
