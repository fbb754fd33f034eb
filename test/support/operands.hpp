#pragma once

#include <rt/api.hpp>

namespace rt::test {

/// Random whole numbers from -3 to 3, whose sums are exact.
Tensor whole_numbers(AbstractContext& ctx, const Shape& shape, DType dtype = float32);

/// The same elements, with the last two axes swapped in memory.
Tensor column_major(const Tensor& x);

/// Small whole floats that end where a page begins that cannot be read.
Tensor before_a_wall(AbstractContext& ctx, const Shape& shape);

}  // namespace rt::test
