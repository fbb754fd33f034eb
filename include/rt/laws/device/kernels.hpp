#pragma once

// The laws of what a device computes. Each result is compared with a plain loop.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <rt/compile/single_op.hpp>
#include <rt/laws/device/subject.hpp>

namespace rt::laws {

/// Fills an output, to show the elements that a kernel must leave alone.
constexpr std::int64_t untouched = 12'345;

inline void check_map(Subject& device) {
  ir::Builder builder(Kernel::Kind::map);
  const ir::Value a = builder.read(float32, Kernel::Role::input);
  const ir::Value b = builder.read(float32, Kernel::Role::input);
  builder.write(a * b + 1);
  builder.write(a < b);
  const auto kernel = device.compile(std::move(builder).finish());

  for (const Shape& sizes : {Shape{1, 1}, Shape{3, 5}, Shape{67, 259}}) {
    const std::int64_t rows = sizes[0];
    const std::int64_t columns = sizes[1];
    const std::int64_t size = rows * columns;
    const Array<> input(device, tabulate(2 * size, sample));
    // Dense, transposed, reversed, with gaps, and broadcast along each axis.
    for (const Strides& walk : {Strides{columns, 1}, Strides{1, rows}, Strides{-columns, -1},
                                Strides{2 * columns, 2}, Strides{0, 1}, Strides{1, 0}}) {
      SCOPED_TRACE(detail::join("sizes ", sizes, ", strides ", walk));
      const std::int64_t first = walk[0] < 0 ? size - 1 : 0;
      const auto left = [&](std::int64_t i) {
        return sample(first + i / columns * walk[0] + i % columns * walk[1]);
      };
      const Array<> spaced(device, 2 * size, untouched);
      const Array<std::uint8_t> less(device, size + 64, 7);
      launch(*kernel, sizes,
             {{input.at(first), walk},
              {input.at(1), {columns, 1}},
              {spaced.at(), {2 * columns, 2}},
              {less.at(), {columns, 1}}});
      EXPECT_TRUE(follows(spaced.read(), [&](std::int64_t i) {
        return i % 2 == 0 ? left(i / 2) * sample(i / 2 + 1) + 1 : untouched;
      }));
      EXPECT_TRUE(follows(less.read(), [&](std::int64_t i) {
        return i < size ? static_cast<int>(left(i) < sample(i + 1)) : 7;
      }));
    }
  }
}

inline void check_literals_and_counters(Subject& device) {
  ir::Builder builder(Kernel::Kind::map);
  const ir::Value offset = builder.read(int64, Kernel::Role::counter);
  builder.write(offset * builder.read(int64, Kernel::Role::literal));
  const auto kernel = device.compile(std::move(builder).finish());

  constexpr std::int64_t large = std::int64_t{1} << 40;
  const Array<std::int64_t> first(device, long_size, 0);
  const Array<std::int64_t> second(device, 35, 0);
  std::int64_t literal = 3;
  launch(*kernel, {long_size}, {{nullptr, {1}}, {&literal, {0}}, {first.at(), {1}}});
  literal = large;
  launch(*kernel, {5, 7},
         {{std::bit_cast<void*>(std::intptr_t{100}), {-10, 2}},
          {&literal, {0, 0}},
          {second.at(), {7, 1}}});
  literal = 0;
  EXPECT_TRUE(follows(first.read(), [](std::int64_t i) { return 3 * i; }));
  EXPECT_TRUE(follows(second.read(),
                      [](std::int64_t i) { return (100 - i / 7 * 10 + i % 7 * 2) * large; }));
}

inline void check_dtypes(Subject& device) {
  constexpr std::int64_t size = 37;
  const auto value = [](std::int64_t i) { return sample(i) + 9; };
  const Array<> source(device, tabulate(size, value));
  for (int index = 0; index <= static_cast<int>(float64); ++index) {
    const auto dtype = static_cast<DType>(index);
    SCOPED_TRACE(to_string(dtype));
    const Array<std::uint8_t> stored(device, size * size_of(dtype), 0);
    const Array<> back(device, size, untouched);
    launch(*device.compile(make_kernel({Op::cast, float32, dtype})), {size},
           {{source.at(), {1}}, {stored.at(), {1}}});
    launch(*device.compile(make_kernel({Op::cast, dtype, float32})), {size},
           {{stored.at(), {1}}, {back.at(), {1}}});
    const std::int64_t most = dtype == bool_ ? 1 : INT64_MAX;
    EXPECT_TRUE(follows(back.read(), [&](std::int64_t i) { return std::min(value(i), most); }));
  }
}

inline void check_rows(Subject& device) {
  ir::Builder builder(Kernel::Kind::rows);
  const ir::Value x = builder.read(float32, Kernel::Role::input);
  const ir::Value shifted = x - builder.emit(Op::max, float32, x);
  builder.write(shifted);
  builder.write(builder.emit(Op::sum, float32, shifted));
  const auto kernel = device.compile(std::move(builder).finish());

  for (const Shape& sizes : {Shape{70, 3}, Shape{5, 1031}}) {
    const std::int64_t rows = sizes[0];
    const std::int64_t columns = sizes[1];
    const Array<> input(device, tabulate(rows * columns, sample));
    for (const Strides& walk : {Strides{columns, 1}, Strides{1, rows}}) {
      SCOPED_TRACE(detail::join("sizes ", sizes, ", strides ", walk));
      const Array<> elements(device, rows * columns, untouched);
      const Array<> sums(device, rows, untouched);
      launch(*kernel, sizes,
             {{input.at(), walk}, {elements.at(), {columns, 1}}, {sums.at(), {1, 0}}}, 0b10);
      std::vector<float> expected_elements;
      std::vector<float> expected_sums;
      for (std::int64_t row = 0; row < rows; ++row) {
        const std::vector<float> values =
            tabulate(columns, [&](std::int64_t i) { return sample(row * walk[0] + i * walk[1]); });
        const float largest = std::ranges::max(values);
        float& sum = expected_sums.emplace_back();
        for (const float value : values) sum += expected_elements.emplace_back(value - largest);
      }
      EXPECT_EQ(elements.read(), expected_elements);
      EXPECT_EQ(sums.read(), expected_sums);
    }
  }
}

inline std::int64_t combine(Op reduction, std::int64_t a, std::int64_t b) {
  if (reduction == Op::sum) return a + b;
  if (reduction == Op::prod) return a * b;
  return reduction == Op::max ? std::max(a, b) : std::min(a, b);
}

inline void check_reduction(Subject& device, Op op, detail::AxisSet serial) {
  SCOPED_TRACE(detail::join(op, " over the set of axes ", serial));
  const Shape sizes{5, 131, 67};
  const Strides walk{67, 5 * 67, 1};
  const auto value = [op](std::int64_t i) {
    if (op != Op::prod) return sample(i) * (i % 100);
    return std::int64_t{sample(i) < 0 ? -1 : 1};
  };
  Strides kept = Strides::filled(3, 0);
  std::int64_t outputs = 1;
  for (int axis = 2; axis >= 0; --axis) {
    if (!detail::contains(serial, axis)) kept[axis] = std::exchange(outputs, outputs * sizes[axis]);
  }
  const Array<std::int64_t> input(device, tabulate<std::int64_t>(sizes.product(), value));
  const Array<std::int64_t> result(device, outputs, untouched);
  launch(*device.compile(make_kernel({op, int64, int64})), sizes,
         {{input.at(), walk}, {result.at(), kept}}, serial);

  std::vector expected(static_cast<std::size_t>(outputs),
                       static_cast<std::int64_t>(identity_of(op, int64)));
  for (std::int64_t i = 0; i < sizes.product(); ++i) {
    const auto offset = [&](const Strides& by) {
      return i / sizes[2] / sizes[1] * by[0] + i / sizes[2] % sizes[1] * by[1] +
             i % sizes[2] * by[2];
    };
    std::int64_t& total = expected[static_cast<std::size_t>(offset(kept))];
    total = combine(op, total, value(offset(walk)));
  }
  EXPECT_EQ(result.read(), expected);
}

inline void check_reductions(Subject& device) {
  for (detail::AxisSet serial = 1; serial < 8; ++serial) check_reduction(device, Op::sum, serial);
  for (const Op op : {Op::prod, Op::max, Op::min}) check_reduction(device, op, 0b101);
}

/// Rows of a matrix of 4 by 2, which has one more row on each side that no index may reach.
class IndexedRows {
 public:
  explicit IndexedRows(Subject& device)
      : device_(device), matrix_(device, {-1, -1, 0, 1, 10, 11, 20, 21, 30, 31, -1, -1}) {}

  [[nodiscard]] std::vector<float> gather(const std::vector<std::int64_t>& rows) const {
    const Array<std::int64_t> indices(device_, rows);
    const Array<> result(device_, std::ssize(rows) * 2, untouched);
    launch(*device_.compile(make_kernel({Op::gather, int64, float32})), {rows.size(), 2},
           {{matrix_.at(2), {0, 1}, 2, 4}, {indices.at(), {1, 0}}, {result.at(), {2, 1}}});
    return result.read();
  }

  void scatter(const std::vector<std::int64_t>& rows, const std::vector<float>& values,
               Combine combine = Combine::add) const {
    const Array<std::int64_t> indices(device_, rows);
    const Array<> updates(device_, values);
    launch(*device_.compile(make_kernel({Op::scatter_add, int64, float32, combine})),
           {rows.size(), 2},
           {{indices.at(), {1, 0}}, {updates.at(), {1, 0}}, {matrix_.at(2), {0, 1}, 2, 4}}, 0b01);
  }

  [[nodiscard]] std::vector<float> read() const { return matrix_.read(); }

 private:
  Subject& device_;
  Array<> matrix_;
};

inline void check_gather_and_scatter(Subject& device) {
  const IndexedRows matrix(device);
  EXPECT_EQ(matrix.gather({2, 0, -1, 2, -4}),
            (std::vector<float>{20, 21, 0, 1, 30, 31, 20, 21, 0, 1}));
  // Only in this order do the first two updates wipe out the row, and the third survive.
  matrix.scatter({1, 1, -1, 1, 3}, {1e30F, -1e30F, 100, 5, 200});
  EXPECT_EQ(matrix.read(), (std::vector<float>{-1, -1, 0, 1, 5, 5, 20, 21, 330, 331, -1, -1}));
  matrix.scatter({0, 0}, {9, 7}, Combine::replace);
  matrix.scatter({1, 1}, {2, 3}, Combine::multiply);
  matrix.scatter({2, 2}, {20.5F, 0}, Combine::max);
  matrix.scatter({3, 3}, {330.5F, 999}, Combine::min);
  EXPECT_EQ(matrix.read(),
            (std::vector<float>{-1, -1, 7, 7, 30, 30, 20.5F, 21, 330, 330.5F, -1, -1}));
}

template <class Body>
bool fails_for_index(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    return error.code() == Code::out_of_range;
  }
  return false;
}

inline void check_bad_indices(Subject& device) {
  const IndexedRows matrix(device);
  const std::vector<float> before = matrix.read();
  for (const std::int64_t bad : std::array<std::int64_t, 4>{4, -5, INT64_MAX, INT64_MIN}) {
    SCOPED_TRACE(detail::join("the index ", bad));
    ASSERT_TRUE(fails_for_index([&] { return matrix.gather({0, bad, 1}); }));
    ASSERT_TRUE(fails_for_index([&] { matrix.scatter({0, bad}, {0, 100}); }));
  }
  // The rows in range are unspecified after a failure.
  const std::vector<float> after = matrix.read();
  for (const std::size_t i : {0U, 1U, 10U, 11U}) EXPECT_EQ(after[i], before[i]);
  EXPECT_EQ(IndexedRows(device).gather({1}), (std::vector<float>{10, 11}));
}

/// Both operands start in the middle of one array, so that strides may be negative.
template <class T>
void check_product(Subject& device, const Matmul& product) {
  constexpr std::int64_t middle = 50'000;
  const Array<T> input(device, tabulate<T>(2 * middle, sample));
  const std::int64_t size = product.batch.product() * product.m * product.n;
  const Array<T> c(device, size + 16, untouched);
  device.matmul(Matmul(product), input.at(middle), input.at(middle + 1), c.at());
  EXPECT_TRUE(follows(c.read(), [&](std::int64_t i) {
    if (i >= size) return untouched;
    std::int64_t a = middle + i / product.n % product.m * product.a.row_stride;
    std::int64_t b = middle + 1 + i % product.n * product.b.column_stride;
    std::int64_t matrix = i / product.n / product.m;
    for (int axis = product.batch.rank(); axis-- > 0; matrix /= product.batch[axis]) {
      a += matrix % product.batch[axis] * product.a.batch_strides[axis];
      b += matrix % product.batch[axis] * product.b.batch_strides[axis];
    }
    std::int64_t sum = 0;
    for (std::int64_t k = 0; k < product.k; ++k) {
      sum += sample(a + k * product.a.column_stride) * sample(b + k * product.b.row_stride);
    }
    return sum;
  }));
}

inline void check_matmul(Subject& device) {
  using Sizes = std::array<std::int64_t, 3>;
  for (const auto& [m, n, k] :
       {Sizes{1, 1, 1}, Sizes{1, 9, 70}, Sizes{9, 1, 70}, Sizes{7, 5, 1}, Sizes{37, 67, 41}}) {
    const std::array<std::pair<const char*, Matmul>, 5> products{{
        {"dense", {float32, {}, m, n, k, {{}, k, 1}, {{}, n, 1}}},
        {"transposed", {float32, {}, m, n, k, {{}, 1, m}, {{}, 1, k}}},
        {"gaps and reversals", {float32, {}, m, n, k, {{}, -3 * k, 3}, {{}, 2 * n, -2}}},
        {"broadcast", {float32, {}, m, n, k, {{}, 0, 1}, {{}, 1, 0}}},
        {"batched", {float32, {2, 3}, m, n, k, {{m * k, 0}, k, 1}, {{7, -k * n}, n, 1}}},
    }};
    for (auto [name, product] : products) {
      SCOPED_TRACE(detail::join(name, ", with m, n and k of ", Shape{m, n, k}));
      check_product<float>(device, product);
      product.dtype = float64;
      check_product<double>(device, product);
    }
  }
}

}  // namespace rt::laws
