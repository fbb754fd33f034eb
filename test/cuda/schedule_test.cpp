#include "gpu/schedule.hpp"

#include <array>
#include <cstdint>

#include <gtest/gtest.h>

#include <rt/compile/single_op.hpp>

namespace rt::test {
namespace {

constexpr std::int64_t two_to_31 = std::int64_t{1} << 31;

gpu::Schedule schedule_of(Op op, const Shape& sizes, detail::AxisSet serial, const Access& input,
                          const Access& output) {
  return gpu::make_schedule(gpu::Form(make_kernel({.op = op})),
                            {sizes, serial, std::array{input, output}, {}});
}

gpu::Schedule copy_of(std::int64_t size, std::int64_t stride) {
  return schedule_of(Op::copy, {size}, 0, {{stride}, 0, 0}, {{1}, 0, 0});
}

gpu::Schedule sum_of_rows(std::int64_t rows, std::int64_t columns) {
  return schedule_of(Op::sum, {rows, columns}, 0b10, {{columns, 1}, 0, 0}, {{1, 0}, 0, 0});
}

gpu::Schedule sum_of_columns(std::int64_t rows, std::int64_t columns) {
  return schedule_of(Op::sum, {rows, columns}, 0b01, {{columns, 1}, 0, 0}, {{0, 1}, 0, 0});
}

TEST(GpuSchedule, NewSizesNeedNoNewCode) {
  EXPECT_EQ(copy_of(1, 0).variant, copy_of(1'000'003, 1).variant);
  EXPECT_EQ(copy_of(2, 3).variant, copy_of(1'000'003, -7).variant);
  EXPECT_EQ(sum_of_rows(2, 3).variant, sum_of_rows(5, 1 << 24).variant);
  EXPECT_EQ(sum_of_columns(2, 3).variant, sum_of_columns(1 << 20, 33).variant);
}

TEST(GpuSchedule, ABlockOfATransposeCoversASquare) {
  const gpu::Schedule copy =
      schedule_of(Op::copy, {512, 256}, 0, {{1, 512}, 0, 0}, {{256, 1}, 0, 0});
  ASSERT_TRUE(copy.variant.is_tiled);
  EXPECT_EQ(copy.sizes[2] * copy.variant.width, 32);
  EXPECT_EQ(copy.threads / copy.sizes[2], 32);
  EXPECT_EQ(copy.walks[0].strides[1], 1);
}

TEST(GpuSchedule, AScatterIntoOneVectorHasManyThreads) {
  const gpu::Form form(make_kernel({.op = Op::scatter_add, .input = int64}));
  const std::array accesses{Access{{1}, 0, 0}, Access{{1}, 0, 0}, Access{{0}, 1, 1000}};
  EXPECT_EQ(gpu::make_schedule(form, {{1 << 20}, 0b1, accesses, {}}).items, 512);
}

TEST(GpuSchedule, IndicesWidenWhenACountOrAnOffsetNeedsIt) {
  EXPECT_FALSE(copy_of(two_to_31 - 1, 1).variant.is_wide);
  EXPECT_TRUE(copy_of(two_to_31, 0).variant.is_wide);
  EXPECT_TRUE(copy_of(2, two_to_31).variant.is_wide);
  EXPECT_TRUE(copy_of(3, -two_to_31).variant.is_wide);
  EXPECT_TRUE(sum_of_rows(1 << 16, (1 << 15) + 1).variant.is_wide);
}

TEST(GpuSchedule, GridsStayWithinTheLimit) {
  EXPECT_EQ(copy_of(1, 1).blocks, 1U);
  EXPECT_LT(copy_of(std::int64_t{1} << 50, 0).blocks, two_to_31);
  EXPECT_GT(copy_of(std::int64_t{1} << 50, 0).blocks, 0U);
}

TEST(GpuSchedule, NeighbouringThreadsReadNeighbouringElements) {
  const gpu::Schedule along_rows = sum_of_rows(512, 512);
  EXPECT_EQ(along_rows.spacing_bits, 0);
  EXPECT_GE(1 << along_rows.lane_bits, 32);
  EXPECT_EQ(1 << sum_of_columns(512, 512).spacing_bits, 32);

  const gpu::Schedule transposed =
      schedule_of(Op::sum, {512, 512}, 0b10, {{1, 512}, 0, 0}, {{1, 0}, 0, 0});
  EXPECT_EQ(1 << transposed.spacing_bits, 32);
}

TEST(GpuSchedule, FewOutputsStillFillTheGpu) {
  EXPECT_GE(sum_of_rows(1, 1 << 24).blocks, 512U);
  EXPECT_GE(sum_of_columns(1 << 24, 3).blocks, 512U);
  EXPECT_EQ(sum_of_rows(4096, 1024).chunks, 1);
}

TEST(GpuSchedule, NoThreadAddsUpALongRun) {
  for (const gpu::Schedule& sum : {sum_of_columns(1 << 25, 3), sum_of_columns(1 << 20, 1 << 20),
                                   sum_of_rows(1 << 12, two_to_31)}) {
    EXPECT_LE(sum.chunk * sum.variant.width >> sum.lane_bits, 256);
    EXPECT_GE(sum.chunk * sum.chunks, sum.length);
  }
}

}  // namespace
}  // namespace rt::test
