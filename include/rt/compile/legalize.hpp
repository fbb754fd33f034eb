#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include <rt/compile/builder.hpp>
#include <rt/compile/kernel.hpp>

namespace rt::ir {
namespace legal {

/// The register type of a dtype. Narrow integers are extended; a 16-bit float is its bits.
constexpr DType carrier(DType dtype) {
  if (dtype == bool_) return bool_;
  return is_floating(dtype) && size_of(dtype) == 2 ? uint32 : widened(dtype);
}

/// A carried value, in the type that does its arithmetic.
inline Value unpack(Value x, DType dtype) {
  if (dtype == float16) return x.builder->emit(Op::from_half, float32, x);
  return dtype == bfloat16 ? bitcast(x << 16, float32) : x;
}

/// The reverse of `unpack`: rounds floats, and wraps integers.
inline Value pack(Value x, DType dtype) {
  if (dtype == bool_ || size_of(dtype) >= 4) return x;
  if (dtype == float16) return x.builder->emit(Op::to_half, uint32, x);
  if (dtype == bfloat16) {
    const Value bits = bitcast(x, uint32);
    const Value rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return where(equal(x, x), rounded, 0x7fc0);
  }
  const int unused = 32 - 8 * size_of(dtype);
  return is_signed_integer(dtype) ? x << unused >> unused : x & (0xffffffffU >> unused);
}

/// float64 to float32 with inexact results made odd, so that a second rounding gives the nearest.
inline Value round_to_odd(Value wide) {
  const Value nearest = cast(wide, float32);
  const Value back = cast(nearest, float64);
  const Value bits = bitcast(nearest, uint32);
  const Value truncated = where(unary(Op::abs, wide) < unary(Op::abs, back), bits - 1, bits);
  return bitcast(where(equal(back, wide), bits, truncated | 1), float32);
}

/// A 64-bit integer as a float64, with inexact results made odd in the same way.
inline Value integer_to_odd(Value x) {
  const Value nearest = cast(x, float64);
  const Value sticky = (x | ((x & 0x7ff) + 0x7ff)) >> 11 << 11;
  return where(unary(Op::abs, nearest) < 0x1p53, nearest, cast(sticky, float64));
}

inline Value resize_integer(Value x, DType to) {
  if (size_of(x.dtype) == size_of(to)) return bitcast(x, to);
  if (size_of(to) == 8) return bitcast(cast(x, int64), to);
  return bitcast(cast(bitcast(x, int64), int32), to);
}

inline Value saturate(Value x, DType to) {
  Builder& builder = *x.builder;
  const auto limit = [&](Op reduction) {
    return builder.constant(widened(to), Scalar::from_bits(to, identity_of(reduction, to)));
  };
  const bool is_signed = is_signed_integer(to);
  const double high = std::ldexp(1.0, 8 * size_of(to) - (is_signed ? 1 : 0));
  const double low = is_signed ? -high : 0.0;
  const Value above = high <= x;
  const Value below = x <= low;
  const Value inside = where(above | below | not_equal(x, x), 0, x);
  DType through = size_of(to) < 4 ? int32 : to;
  if (to == uint32) through = int64;
  const Value whole = resize_integer(cast(inside, through), widened(to));
  return where(above, limit(Op::min), where(below, limit(Op::max), whole));
}

/// An unpacked value as a carried value of `to`.
inline Value convert(Value x, DType from, DType to) {
  Builder& builder = *x.builder;
  if (to == bool_) return not_equal(x, 0);
  if (from == bool_) {
    return where(x, builder.constant_bits(carrier(to), Scalar(1).to_bits(to)), 0);
  }
  if (is_integer(to)) {
    return is_floating(from) ? saturate(x, to) : pack(resize_integer(x, widened(to)), to);
  }
  if (x.dtype == uint32) x = size_of(from) < 4 ? bitcast(x, int32) : cast(x, int64);
  if (to == bfloat16 && is_integer(from) && size_of(from) == 8) x = integer_to_odd(x);
  const bool rounds_twice = size_of(to) == 2 && size_of(from) >= 4 && from != float32;
  return pack(rounds_twice ? round_to_odd(cast(x, float64)) : cast(x, widened(to)), to);
}

inline Value threefry(Value key, Value counter) {
  const auto low = [](Value x) { return resize_integer(x, uint32); };
  const Value k0 = low(key);
  const Value k1 = low(key >> 32);
  const std::array keys{k0, k1, k0 ^ k1 ^ 0x1bd11bda};
  constexpr std::array rotations{13, 15, 26, 6, 17, 29, 16, 24};
  Value x0 = low(counter) + k0;
  Value x1 = low(counter >> 32) + k1;
  for (std::size_t round = 0; round < 20; ++round) {
    const int rotation = rotations.at(round % 8);
    x0 = x0 + x1;
    const Value rotated_out = x1 >> (32 - rotation);
    x1 = (x1 << rotation | rotated_out) ^ x0;
    if (round % 4 != 3) continue;
    const std::size_t injection = round / 4 + 1;
    x0 = x0 + keys.at(injection % 3);
    x1 = x1 + (keys.at((injection + 1) % 3) + injection);
  }
  const Value high = resize_integer(x1, uint64) << 32;
  return high | resize_integer(x0, uint64);
}

/// A scalar primitive on unpacked arguments.
inline Value compute(Pending& pending, DType dtype) {
  const auto [a, b, c] = pending.args;
  const Op op = pending.step.op;
  if (op == Op::threefry) return threefry(a, b);
  if (is_integer(a.dtype) && op == Op::negative) return 0 - a;
  if (is_integer(a.dtype) && op == Op::abs) {
    return is_signed_integer(a.dtype) ? maximum(a, 0 - a) : a;
  }
  if (a.dtype == bool_ && is_comparison(op)) return op == Op::equal ? a ^ b ^ true : a ^ b;
  return pending.keep(dtype == bool_ ? bool_ : widened(dtype));
}

inline Value access_memory(Pending& pending, DType dtype) {
  const DType raw = dtype == bool_ ? uint32 : carrier(dtype);
  Value& stored = pending.args[0];
  if (pending.step.op == Op::store && dtype == bool_) stored = convert(stored, bool_, uint32);
  const Value value = pending.keep(raw);
  return dtype == bool_ && !pending.step.writes() ? not_equal(value, 0) : value;
}

inline Value legalize(Pending& pending, DType from) {
  const Op op = pending.step.op;
  const DType dtype = pending.step.dtype;
  const Value x = pending.args[0];
  switch (op) {
    case Op::constant:
      return is_integer(dtype) ? pending.builder.constant(
                                     carrier(dtype), Scalar::from_bits(dtype, pending.step.bits))
                               : pending.keep(carrier(dtype));
    case Op::load:
    case Op::gather:
    case Op::store: return access_memory(pending, dtype);
    case Op::copy: return x;
    case Op::cast: return from == dtype ? x : convert(unpack(x, from), from, dtype);
    case Op::bitcast:
      return pack(bitcast(x, carrier(dtype)),
                  is_floating(dtype) && size_of(dtype) == 2 ? uint16 : dtype);
    case Op::where: return pending.keep(carrier(dtype));
    default: break;
  }
  if (!is_elementwise(op)) return pending.keep();
  for (std::size_t i = 0; i < pending.step.arity(); ++i) {
    pending.args.at(i) = unpack(pending.args.at(i), from);
  }
  return pack(compute(pending, dtype), dtype);
}

}  // namespace legal

/// Rewrites a kernel so that a back end has little to implement, and every back end gives narrow
/// dtypes, casts and random bits the same meaning. Afterwards:
///
/// - Values are bool, or integers and floats of 32 or 64 bits. Parameters are never bool or 16-bit
///   floats, but unsigned integers of their size; a load extends, and a store truncates.
/// - `copy` and `threefry` are gone, as are `negative` and `abs` of integers. Bools meet only in
///   `where` and the bitwise ops.
/// - `from_half` takes the uint32 bits of a float16 to float32, and `to_half` rounds back.
/// - A cast is one of: int32 or uint32 to int64; int64 to int32; float32 to float64 and back;
/// int32,
///   int64 or uint64 to a float; a float that is known to be in range to one of those three.
[[gnu::cold]] inline Kernel legalize(const Kernel& kernel) {
  Kernel result = rewrite(kernel, [&](Pending& pending, std::size_t id) {
    const Instruction& step = kernel.code[id];
    return legal::legalize(pending, kernel.code[step.args[0]].dtype);
  });
  for (Kernel::Parameter& parameter : result.parameters) {
    const int size = size_of(parameter.dtype);
    if (size < 4 && !is_integer(parameter.dtype)) parameter.dtype = size == 1 ? uint8 : uint16;
  }
  return result;
}

}  // namespace rt::ir
