#include "tile.hpp"

namespace rt::gpu {

// A product of modest size waits for memory, and not for arithmetic. So nothing is staged in shared
// memory, and the loop has no barrier that would keep its loads from overlapping.
std::string_view tile_source() {
  return R"cuda(
// Four neighbouring rows of a, or columns of b. One past the end repeats an earlier one.
template <bool is_dense_in_depth>
struct Lines {
  const float32* data;
  int32 line_step, depth_step, first, count;

  bool moves_in_packs() const {
    const int32 unit = is_dense_in_depth ? depth_step : line_step;
    const int32 sizes = is_dense_in_depth ? line_step : depth_step | count;
    return unit == 1 && sizes % 4 == 0 && Pack<float32, 4>::fits(data);
  }

  const float32* at(int line, int32 k) const {
    return data + least(first + line, count - 1) * line_step + k * depth_step;
  }

  template <bool in_packs>
  void load(float32 (&values)[4][4], int32 k) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Pack<float32, 4> pack;
      if constexpr (!in_packs) {
        pack.load(at(i, k), depth_step, 4);
      } else if constexpr (is_dense_in_depth) {
        pack.load(data + least(first + i, count - 1) * line_step + k);
      } else {
        pack.load(data + least(first, count - 4) + (k + i) * depth_step);
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) (in_packs && !is_dense_in_depth ? values[j][i] : values[i][j]) = pack.at[j];
    }
  }
};

// A block's part of a product. Each thread sums 4 by 4 results over one slice of the depth.
struct Tile {
  int slice_bits, column_bits;

  int row_bits() const { return tile_thread_bits - slice_bits - column_bits; }
  int32 rows() const { return 4 << row_bits(); }
  int32 columns() const { return 4 << column_bits; }
  int32 results() const { return rows() * columns(); }
  int32 slice() const { return int32(threadIdx.x) >> (tile_thread_bits - slice_bits); }
  int32 own_row() const { return 4 * (int32(threadIdx.x) >> column_bits) % rows(); }
  int32 own_column() const { return 4 * int32(threadIdx.x) % columns(); }

  static float32* partial_sums() {
    alignas(16) __shared__ float32 sums[16 << tile_thread_bits];
    return sums;
  }

  template <bool in_packs, class A, class B>
  void add_fours(float32 (&sums)[4][4], A a, B b, int32 depth) const {
#pragma unroll(in_packs ? 3 : 1)
    for (int32 k = 4 * slice(); k + 4 <= depth; k += 4 << slice_bits) {
      float32 left[4][4], right[4][4];
      a.template load<in_packs>(left, k);
      b.template load<in_packs>(right, k);
#pragma unroll
      for (int i = 0; i < 64; ++i) {
        float32& sum = sums[i / 4 % 4][i % 4];
        sum = fmaf(left[i / 4 % 4][i / 16], right[i % 4][i / 16], sum);
      }
    }
  }

  // The order of the sums does not depend on alignment. Every thread of the block must call it.
  template <class A, class B>
  void multiply(A a, B b, int32 depth) const {
    a.first += own_row();
    b.first += own_column();
    float32 sums[4][4] = {};
    if (a.moves_in_packs() && b.moves_in_packs()) {
      add_fours<true>(sums, a, b, depth);
    } else {
      add_fours<false>(sums, a, b, depth);
    }
#pragma unroll 1
    for (int32 k = depth / 4 * 4 + slice(); k < depth; k += 1 << slice_bits) {
#pragma unroll
      for (int i = 0; i < 16; ++i) sums[i / 4][i % 4] = fmaf(*a.at(i / 4, k), *b.at(i % 4, k), sums[i / 4][i % 4]);
    }
    float32* const own = partial_sums() + slice() * results() + own_row() * columns() + own_column();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Pack<float32, 4>{{sums[i][0], sums[i][1], sums[i][2], sums[i][3]}}.store(own + i * columns());
    }
    __syncthreads();
  }

  float32 total(int32 result) const {
    float32 sum = partial_sums()[result];
#pragma unroll 8
    for (int32 i = 1; i < 1 << slice_bits; ++i) sum += partial_sums()[i * results() + result];
    return sum;
  }
};
)cuda";
}

}  // namespace rt::gpu
