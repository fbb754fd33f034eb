#include "prelude.hpp"

#include <string_view>

#include <rt/core/error.hpp>

#include "schedule.hpp"
#include "tile.hpp"

namespace rt::gpu {
namespace {

constexpr std::string_view scalars = R"cuda(
using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;

// The low bytes of x.
template <class To, class From>
To bits_as(From x) {
  To result;
  memcpy(&result, &x, sizeof result);
  return result;
}

inline float32 from_half(uint32 bits) {
  float32 result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(uint16(bits)));
  return result;
}

inline uint32 to_half(float32 x) {
  uint16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

// -0 is less than +0. A sum of zeros is -0 only if both are.
template <class T>
T maximum(T a, T b) { return a == T(0) && b == T(0) ? a + b : a != a || a >= b ? a : b; }

template <class T>
T minimum(T a, T b) { return a == T(0) && b == T(0) ? -(-a - b) : a != a || a <= b ? a : b; }

template <class T>
constexpr bool is_signed() { return T(-1) < T(0); }

template <class T>
T floor_divide(T a, T b) {
  if (b == 0) return 0;
  if constexpr (is_signed<T>()) {
    if (b == -1) return T(0 - uint64(a));
    return a / b - T(a % b != 0 && (a < 0) != (b < 0));
  } else {
    return a / b;
  }
}

template <class T>
T integer_power(T base, T exponent) {
  if constexpr (is_signed<T>()) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
  }
  uint64 product = 1;
  uint64 factor = uint64(base);
  for (uint64 bits = uint64(exponent); bits != 0; bits >>= 1, factor *= factor) {
    if (bits & 1) product *= factor;
  }
  return T(product);
}

template <class T>
T shift_left(T a, T count) { return uint64(count) < 8 * sizeof a ? T(uint64(a) << count) : T(0); }

template <class T>
T shift_right(T a, T count) {
  if (uint64(count) < 8 * sizeof a) return a >> count;
  return is_signed<T>() ? a >> (8 * sizeof a - 1) : T(0);
}
)cuda";

// See arguments.hpp and schedule.hpp.
constexpr std::string_view arguments = R"cuda(
struct Fault {
  uint64 found, index;
};

template <int rank>
struct Walk {
  int64 indexed_stride, indexed_size, step, strides[rank];
};

template <int parameters, int given, int rank>
struct Arguments {
  void* data[parameters];
  Fault* faults;
  int64 items, length, chunk, extent, threads, lane_bits, spacing_bits, sizes[rank];
  Walk<rank> walks[given];
};

// Makes an index count from the start, or reports it and returns false.
inline bool check_index(int64& index, int64 size, Fault* fault) {
  if (index < -size || index >= size) {
    atomicMax(&fault->found, uint64(1));
    atomicMax(&fault->index, uint64(index));
    return false;
  }
  if (index < 0) index += size;
  return true;
}
)cuda";

constexpr std::string_view packs = R"cuda(
template <class T>
T least(T a, T b) { return a < b ? a : b; }

// Its alignment lets one instruction move it.
template <class T, int width>
struct alignas(sizeof(T) * width) Pack {
  T at[width];

  static bool fits(const T* first) { return uint64(first) % sizeof(Pack) == 0; }
  void load(const T* first) { *this = *reinterpret_cast<const Pack*>(first); }
  void store(T* first) const { *reinterpret_cast<Pack*>(first) = *this; }

  template <class Offset>
  void load(const T* first, Offset step, int count) {
#pragma unroll
    for (int j = 0; j < width; ++j) at[j] = j < count ? first[j * step] : T(0);
  }

  template <class Offset>
  void store(T* first, Offset step, int count) const {
#pragma unroll
    for (int j = 0; j < width; ++j) {
      if (j < count) first[j * step] = at[j];
    }
  }
};
)cuda";

constexpr std::string_view teams = R"cuda(
struct Team {
  int lane_bits, spacing_bits;

  uint32 lanes() const { return 1u << lane_bits; }
  uint32 lane() const { return threadIdx.x >> spacing_bits & (lanes() - 1); }
  uint32 place_in_block() const {
    const uint32 low = threadIdx.x & ((1u << spacing_bits) - 1);
    return threadIdx.x >> (spacing_bits + lane_bits) << spacing_bits | low;
  }

  static void* exchange() {
    __shared__ uint64 slots[most_threads];
    return slots;
  }

  // Combines the lanes' values in a fixed order, and gives each lane the same bits. Every thread
  // of the block must call it.
  template <class T, class Combine>
  T reduce(T value, Combine combine) const {
    const uint32 end = lanes() << spacing_bits;
    uint32 step = 1u << spacing_bits;
    for (; step < end && step < 32; step *= 2) {
      const T other = __shfl_xor_sync(0xffffffffu, value, step);
      const bool is_upper = (threadIdx.x & step) != 0;
      value = combine(is_upper ? other : value, is_upper ? value : other);
    }
    if (step == end) return value;

    T* const values = static_cast<T*>(exchange());
    __syncthreads();
    values[threadIdx.x] = value;
    __syncthreads();
    const uint32 first = threadIdx.x & ~(end - step);
    value = values[first];
    for (uint32 next = step; next < end; next += step) value = combine(value, values[first + next]);
    return value;
  }
};
)cuda";

}  // namespace

std::string prelude() {
  // An enumerator, because a constexpr variable would take device memory in each module.
  return detail::join("enum { most_threads = ", most_threads,
                      ", tile_thread_bits = ", usual_thread_bits, " };\n", scalars, arguments,
                      packs, teams, tile_source());
}

}  // namespace rt::gpu
