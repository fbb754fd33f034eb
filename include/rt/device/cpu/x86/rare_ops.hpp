#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numbers>
#include <utility>
#include <vector>

#include <rt/compile/transcendental.hpp>
#include <rt/device/cpu/program.hpp>

/// Ops that AVX2 lacks, as kernel code. Unlike the shared transcendentals these need a fused
/// multiply-add, and would lose to the C library in an interpreter.
namespace rt::cpu::x86 {

/// The `bits` of an op that may give its first argument as it is, if every lane of that is +0.
constexpr std::uint64_t passes_zeros = 1;

namespace rare {

using ir::Value;

/// `value`, but the op itself in the lanes that are `unusual`, which cost nothing while they are
/// absent.
inline Value unless(Value unusual, const ir::Pending& op, Value value) {
  const Value argument = where(unusual, op.args[0], 0);
  const Value general =
      op.builder.emit({op.step.op, op.step.dtype, 0, {argument.id, op.args[1].id}, passes_zeros});
  return where(unusual, general, value);
}

/// The terms of the series of sine or cosine from `power` on, as a polynomial in the square.
template <std::size_t Terms>
Value series_from(int power, Value square) {
  double term = 1;
  for (int i = 2; i <= power; ++i) term /= i % 2 == 0 ? -i : i;
  std::array<double, Terms> terms{};
  for (double& each : terms) {
    each = term;
    power += 2;
    term /= -power * (power - 1);
  }
  return polynomial(square, terms);
}

/// x = n * pi / 2 + high + low. The first step is exact, since it cancels, and `low` has the errors
/// of the second.
inline Value sine_or_cosine(const ir::Pending& op) {
  constexpr std::array half_pi{std::numbers::pi / 2, 6.123233995736766e-17,
                               -1.4973849048591698e-33};
  const Value x = op.args[0];
  const Value n = unary(Op::round, x * (2 / std::numbers::pi));
  const Value rough = fma(n, -half_pi[0], x);
  const Value excess = n * half_pi[1];
  const Value high = rough - excess;
  const Value low = fma(n, -half_pi[2], fma(n, -half_pi[1], excess) + (rough - high - excess));
  const Value square = high * high;
  const Value parabola = fma(square, -0.5, 1);
  const Value sine = high + fma(high * square, series_from<8>(3, square), low * parabola);
  const Value rounded_off = fma(high * -0.5, high, 1 - parabola);
  const Value cosine =
      parabola + fma(square * square, series_from<7>(4, square), rounded_off - high * low);

  const bool is_sine = op.step.op == Op::sin;
  const Value quadrant = bitcast(n + (0x1.8p52 + (is_sine ? 0 : 1)), uint64);
  const Value magnitude = bitcast(where(equal(quadrant & 1, 0), sine, cosine), uint64);
  const Value value = bitcast(magnitude ^ (quadrant >> 1 << 63), float64);
  return unless(0x1p30 < unary(Op::abs, x), op, is_sine ? where(equal(x, 0), x, value) : value);
}

/// Rounding may make the quotient one too large. What is left is exact either way.
inline Value exact_remainder(const ir::Pending& op) {
  const DType dtype = op.step.dtype;
  const DType bits = dtype == float32 ? uint32 : uint64;
  const Value a = unary(Op::abs, op.args[0]);
  const Value b = unary(Op::abs, op.args[1]);
  const Value quotient = a / b;
  const Value rest = fma(unary(Op::negative, unary(Op::trunc, quotient)), b, a);
  const Value magnitude = bitcast(unary(Op::abs, where(rest < 0, rest + b, rest)), bits);
  const Value sign = bitcast(op.args[0], bits) ^ bitcast(a, bits);
  const Value is_huge = (dtype == float32 ? 0x1p23 : 0x1p52) < quotient;
  return unless(is_huge | equal(b, std::numeric_limits<double>::infinity()), op,
                bitcast(magnitude | sign, dtype));
}

/// Each half goes into the digits of a power of two, and one sum rounds.
inline Value long_to_double(Value x) {
  const bool is_signed = x.dtype == int64;
  const Value bits = bitcast(x, uint64);
  const Value high =
      bitcast(bits >> 32 ^ (is_signed ? 0x4530000080000000 : 0x4530000000000000), float64);
  const Value low = bitcast((bits & UINT32_MAX) | 0x4330000000000000, float64);
  return (high - (0x1p84 + (is_signed ? 0x1p63 : 0) + 0x1p52)) + low;
}

/// The digits that a float64 would round off become one sticky bit, so that it rounds once.
inline Value long_to_float(Value x) {
  const Value bits = bitcast(x, uint64);
  const Value top = (x.dtype == int64 ? bits + (std::uint64_t{1} << 52) : bits) >> 53;
  const Value lost = (0 - top) >> 53;  // 11 ones, or none.
  const Value sticky = (bits | ((bits & lost) + lost)) & (lost ^ UINT64_MAX);
  return cast(long_to_double(bitcast(sticky, x.dtype)), float32);
}

inline Value double_to_long(Value x, DType dtype) {
  const Value whole = unary(Op::trunc, x);
  const Value high = unary(Op::floor, whole * 0x1p-32);
  const Value upper = bitcast(high + 0x1.8p52, uint64) << 32;
  return bitcast(upper | (bitcast(fma(high, -0x1p32, whole) + 0x1p52, uint64) & UINT32_MAX), dtype);
}

/// The quotient of float64s is never rounded up to a whole number. -2^31 / -1 converts to -2^31.
inline Value floor_divide(Value a, Value b) {
  const Value quotient = unary(Op::floor, cast(a, float64) / cast(b, float64));
  return where(equal(b, 0), 0, cast(quotient, int32));
}

/// No value for an op that stays as it is.
inline Value expand(const ir::Pending& op) {
  const auto is_long = [](DType dtype) { return dtype == int64 || dtype == uint64; };
  const Value x = op.args[0];
  const DType to = op.step.dtype;
  switch (op.step.op) {
    case Op::sin:
    case Op::cos: return sine_or_cosine(op);
    case Op::fmod: return exact_remainder(op);

    case Op::divide: return to == int32 ? floor_divide(x, op.args[1]) : Value{};
    case Op::cast:
      if (is_long(x.dtype) && is_floating(to))
        return to == float32 ? long_to_float(x) : long_to_double(x);
      return is_floating(x.dtype) && is_long(to) ? double_to_long(cast(x, float64), to) : Value{};
    default: return {};
  }
}

/// Appends an instruction, or else what replaces it. The last one has its value.
inline void append(std::vector<Instruction>& code, const Instruction& step) {
  // In a kernel of its own, the arguments are loads whose `bits` say which they are.
  ir::Builder builder(Kernel::Kind::map);
  ir::Pending op{builder, step, {}};
  for (std::size_t i = 0; const std::uint32_t arg : step.inputs())
    op.args.at(i++) = builder.emit({.op = Op::load, .dtype = code[arg].dtype, .bits = arg});
  const Value result = expand(op);
  if (result.builder == nullptr) return code.push_back(step);
  detail::List<std::uint32_t> places;
  for (std::uint32_t id = 0; id <= result.id; ++id) {
    Instruction part = builder.definition({&builder, id});
    for (std::uint32_t& arg : part.inputs()) arg = places[arg];
    places.push_back(static_cast<std::uint32_t>(part.op == Op::load ? part.bits : code.size()));
    if (part.op != Op::load) code.push_back(part);
  }
}

}  // namespace rare

/// Replaces `sin`, `cos`, `fmod`, the division of int32s, and casts between floats and 64-bit
/// integers. The first three stay behind for unusual arguments.
[[gnu::cold]] inline void expand_rare_ops(Program& program) {
  const std::vector<Instruction> before = std::exchange(program.code, {});
  const auto end = [&] { return static_cast<std::uint32_t>(program.code.size()); };
  detail::List<std::uint32_t> places;
  for (Program::Section& section : program.sections) {
    for (std::uint32_t id = std::exchange(section.begin, end()); id < section.end; ++id) {
      Instruction step = before[id];
      for (std::uint32_t& arg : step.inputs()) arg = places[arg];
      const bool may_be_rare = step.op == Op::sin || step.op == Op::cos || step.op == Op::fmod ||
                               step.op == Op::divide || step.op == Op::cast;
      may_be_rare ? rare::append(program.code, step) : program.code.push_back(step);
      places.push_back(end() - 1);
    }
    section.end = end();
  }
}

}  // namespace rt::cpu::x86
