#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include <rt/device/cpu/x86/registers.hpp>

namespace rt::cpu::x86 {

/// What `Instruction::bits` says about an `fma`.
constexpr std::uint64_t negates_product = 1;
constexpr std::uint64_t negates_addend = 2;

/// Writes the scalar ops of a legal kernel.
class Arithmetic {
  using Xmm = Xbyak::Xmm;

  using Operand = Xbyak::Operand;

 public:
  Arithmetic(Assembler& assembler, Registers& registers, const std::vector<Instruction>& code)
      : a_(assembler), registers_(registers), code_(code) {}

  /// Returns the register of the result.
  [[gnu::cold]] Xmm emit(const Instruction& step) {
    auto [first, second, third] = step.args;
    const DType from = code_[first].dtype;
    if (step.op == Op::bitcast) return registers_.take(first);
    if (step.op == Op::fma) return multiply_add(step);
    if (step.op == Op::where) return select(step);
    if (step.arity() == 1) return unary(step, from, registers_.read(first));

    const bool commutes = step.op == Op::add || step.op == Op::multiply ||
                          step.op == Op::bitwise_and || step.op == Op::bitwise_or ||
                          step.op == Op::bitwise_xor;
    if (commutes && !registers_.is_in_register(first)) std::swap(first, second);
    const Xmm left = registers_.read(first);
    if (is_comparison(step.op)) return compare(step.op, from, left, registers_.read(second));
    const Location right = registers_.locate(second);
    const Xmm result = registers_.is_expendable(first) ? left : registers_.fresh(from);
    binary(step.op, from, result, left, right.operand(), known_value(code_[second]));
    return result;
  }

  /// `out = a op b`. `out` may be `a`, but is not `b` unless `a` is too.
  [[gnu::cold, gnu::noinline]] void binary(Op op, DType dtype, const Xmm& out, const Xmm& a,
                                           const Operand& b, double b_value = unknown) {
    if (op == Op::maximum || op == Op::minimum) {
      extreme(op == Op::maximum, dtype, out, a, in_register(b, dtype), b_value);
    } else if (is_floating(dtype)) {
      float_binary(op, dtype == float64, out, a, b);
    } else {
      integer_binary(op, dtype, out, a, b);
    }
  }

  void negate(DType dtype, const Xmm& out, const Xmm& x) {
    a_.vxorps(out, x, a_.splat(sign_bit(dtype), size_of(dtype)));
  }

 private:
  // The predicates of vcmpps.
  static constexpr std::uint8_t is_equal = 0;
  static constexpr std::uint8_t is_unordered = 3;
  static constexpr std::uint8_t is_not_equal = 4;
  static constexpr std::uint8_t is_less = 17;
  static constexpr std::uint8_t is_less_equal = 18;

  static constexpr double unknown = std::numeric_limits<double>::quiet_NaN();

  static double known_value(const Instruction& step) {
    return step.op == Op::constant ? Scalar::from_bits(step.dtype, step.bits).to_double() : unknown;
  }

  static std::uint64_t sign_bit(DType dtype) {
    return std::uint64_t{1} << (8 * size_of(dtype) - 1);
  }

  Xmm in_register(const Operand& value, DType dtype) {
    if (!value.isMEM()) return registers_.sized(value.getIdx(), dtype);
    const Xmm reg = registers_.fresh(dtype);
    a_.vmovaps(reg, value);
    return reg;
  }

  void float_binary(Op op, bool is_double, const Xmm& out, const Xmm& a, const Operand& b) {
    switch (op) {
      case Op::add: return is_double ? a_.vaddpd(out, a, b) : a_.vaddps(out, a, b);
      case Op::subtract: return is_double ? a_.vsubpd(out, a, b) : a_.vsubps(out, a, b);
      case Op::multiply: return is_double ? a_.vmulpd(out, a, b) : a_.vmulps(out, a, b);
      default: return is_double ? a_.vdivpd(out, a, b) : a_.vdivps(out, a, b);
    }
  }

  void integer_binary(Op op, DType dtype, const Xmm& out, const Xmm& a, const Operand& b) {
    const bool is_long = lane_bytes(dtype) == 8;
    switch (op) {
      case Op::add: return is_long ? a_.vpaddq(out, a, b) : a_.vpaddd(out, a, b);
      case Op::subtract: return is_long ? a_.vpsubq(out, a, b) : a_.vpsubd(out, a, b);
      case Op::multiply:
        return is_long ? multiply_long(out, a, in_register(b, dtype)) : a_.vpmulld(out, a, b);
      case Op::bitwise_and: return a_.vandps(out, a, b);
      case Op::bitwise_or: return a_.vorps(out, a, b);
      case Op::bitwise_xor: return a_.vxorps(out, a, b);
      case Op::shift_left: return is_long ? a_.vpsllvq(out, a, b) : a_.vpsllvd(out, a, b);
      default: return shift_right(dtype, out, a, b);
    }
  }

  void multiply_long(const Xmm& out, const Xmm& a, const Xmm& b) {
    const Xmm cross = registers_.fresh(int64);
    const Xmm other = registers_.fresh(int64);
    a_.vpsrlq(cross, a, 32);
    a_.vpmuludq(cross, cross, b);
    a_.vpsrlq(other, b, 32);
    a_.vpmuludq(other, other, a);
    a_.vpaddq(cross, cross, other);
    a_.vpsllq(cross, cross, 32);
    a_.vpmuludq(out, a, b);
    a_.vpaddq(out, out, cross);
  }

  void shift_right(DType dtype, const Xmm& out, const Xmm& a, const Operand& count) {
    if (dtype == int32) return a_.vpsravd(out, a, count);
    if (dtype == uint32) return a_.vpsrlvd(out, a, count);
    if (dtype == uint64) return a_.vpsrlvq(out, a, count);
    const Xmm signs = registers_.fresh(int64);
    const Xmm magnitude = registers_.fresh(int64);
    a_.vxorps(signs, signs, signs);
    a_.compare_integers(signs, signs, a, 8, true);
    a_.vxorps(magnitude, a, signs);
    a_.vpsrlvq(magnitude, magnitude, count);
    a_.vxorps(out, magnitude, signs);
  }

  /// A mask as wide as the operands, of where integer `a > b`.
  Xmm greater(DType dtype, Xmm a, Xmm b) {
    const Xmm mask = registers_.fresh(dtype);
    if (is_unsigned_integer(dtype)) {
      const Xmm flipped = registers_.fresh(dtype);
      a_.vxorps(mask, a, a_.splat(sign_bit(dtype), size_of(dtype)));
      a_.vxorps(flipped, b, a_.splat(sign_bit(dtype), size_of(dtype)));
      a = mask;
      b = flipped;
    }
    a_.compare_integers(mask, a, b, size_of(dtype), true);
    return mask;
  }

  void extreme(bool is_max, DType dtype, const Xmm& out, const Xmm& a, const Xmm& b,
               double b_value) {
    if (dtype == int32) return is_max ? a_.vpmaxsd(out, a, b) : a_.vpminsd(out, a, b);
    if (dtype == uint32) return is_max ? a_.vpmaxud(out, a, b) : a_.vpminud(out, a, b);
    if (is_integer(dtype)) {
      a_.set_mask(is_max ? greater(dtype, b, a) : greater(dtype, a, b));
      return a_.blend(out, a, b);
    }
    // This gives `second` on a tie or a NaN.
    const auto pick = [&](const Xmm& into, const Xmm& first, const Xmm& second) {
      if (dtype == float32)
        return is_max ? a_.vmaxps(into, first, second) : a_.vminps(into, first, second);
      is_max ? a_.vmaxpd(into, first, second) : a_.vminpd(into, first, second);
    };
    const bool b_wins_ties = b_value == 0 && std::signbit(b_value) != is_max;
    if (!std::isnan(b_value) && !b_wins_ties) return pick(out, b, a);
    if (b_wins_ties && is_max) {
      float_binary(Op::add, dtype == float64, out, a, b);  // Turns -0 into +0.
      return pick(out, b, out);
    }
    // The two orders differ only for zeros of both signs and for NaNs. An OR keeps a NaN.
    const Xmm nans = is_max ? compare_floats(is_unordered, dtype, a, b) : a;
    const Xmm reversed = registers_.fresh(dtype);
    pick(reversed, a, b);
    pick(out, b, a);
    if (is_max) a_.vandps(out, out, reversed);
    a_.vorps(out, out, is_max ? nans : reversed);
  }

  Xmm compare_floats(std::uint8_t predicate, DType dtype, const Xmm& a, const Xmm& b) {
    const Xmm mask = registers_.fresh(dtype);
    a_.compare_floats(mask, a, b, size_of(dtype), predicate);
    return mask;
  }

  Xmm compare_integers(Op op, DType dtype, const Xmm& a, const Xmm& b) {
    if (op == Op::less) return greater(dtype, b, a);
    const Xmm mask = op == Op::less_equal ? greater(dtype, a, b) : registers_.fresh(dtype);
    if (op != Op::less_equal) a_.compare_integers(mask, a, b, size_of(dtype), false);
    if (op != Op::equal) a_.vxorps(mask, mask, a_.splat(UINT64_MAX, 8));
    return mask;
  }

  Xmm compare(Op op, DType dtype, const Xmm& a, const Xmm& b) {
    std::uint8_t predicate = op == Op::equal ? is_equal : is_not_equal;
    if (op == Op::less || op == Op::less_equal)
      predicate = op == Op::less ? is_less : is_less_equal;
    const Xmm mask = is_floating(dtype) ? compare_floats(predicate, dtype, a, b)
                                        : compare_integers(op, dtype, a, b);
    if (size_of(dtype) == 8) a_.narrow_longs(mask, mask);
    return registers_.sized(mask.getIdx(), bool_);
  }

  Xmm select(const Instruction& step) {
    Xmm mask = registers_.read(step.args[0]);
    const Instruction& if_true = code_[step.args[1]];
    const Xmm otherwise = registers_.read(step.args[2]);
    const Location chosen = registers_.locate(step.args[1]);
    const Xmm result = registers_.fresh(step.dtype);
    if (lane_bytes(step.dtype) == 8) a_.vpmovsxdq(result, std::exchange(mask, result));
    if (if_true.op == Op::constant && if_true.bits == 0) {
      a_.vandnps(result, mask, otherwise);
    } else {
      a_.set_mask(mask);
      a_.blend(result, otherwise, chosen.operand());
    }
    return result;
  }

  Xmm unary(const Instruction& step, DType from, const Xmm& x) {
    const Xmm out = registers_.fresh(step.dtype);
    const Xmm halves = Assembler::resized(out, 2 * registers_.lanes());
    const bool is_double = from == float64;
    const auto round = [&](std::uint8_t mode) {  // Bit 3 silences the inexact flag.
      a_.round(out, x, size_of(from), mode | 8U);
    };
    switch (step.op) {
      case Op::negative: negate(from, out, x); break;
      case Op::abs: a_.vandps(out, x, a_.splat(sign_bit(from) - 1, size_of(from))); break;
      case Op::round: round(0); break;
      case Op::floor: round(1); break;
      case Op::ceil: round(2); break;
      case Op::trunc: round(3); break;
      case Op::sqrt: is_double ? a_.vsqrtpd(out, x) : a_.vsqrtps(out, x); break;
      case Op::from_half:
        a_.narrow_words(out, x, 2, registers_.fresh(from));
        a_.vcvtph2ps(out, halves);
        break;
      case Op::to_half:
        a_.vcvtps2ph(halves, x, 0);
        a_.vpmovzxwd(out, halves);
        break;
      default: cast(from, step.dtype, out, x);
    }
    return out;
  }

  void cast(DType from, DType to, const Xmm& out, const Xmm& x) {
    if (from == float32) return to == int32 ? a_.vcvttps2dq(out, x) : a_.vcvtps2pd(out, x);
    if (from == float64) return to == int32 ? a_.vcvttpd2dq(out, x) : a_.vcvtpd2ps(out, x);
    if (is_floating(to)) return to == float32 ? a_.vcvtdq2ps(out, x) : a_.vcvtdq2pd(out, x);
    if (to == int64) return from == int32 ? a_.vpmovsxdq(out, x) : a_.vpmovzxdq(out, x);
    a_.narrow_longs(out, x);
  }

  /// The instruction overwrites one operand, so it takes one that is not needed again if it can.
  Xmm multiply_add(const Instruction& step) {
    auto [left, right, addend] = step.args;
    const bool onto_addend = registers_.is_expendable(addend) ||
                             !(registers_.is_expendable(left) || registers_.is_expendable(right));
    const bool swaps =
        onto_addend ? !registers_.is_in_register(left) : !registers_.is_expendable(left);
    if (swaps) std::swap(left, right);
    const Xmm out = registers_.take(onto_addend ? addend : left);
    enum Order : std::uint8_t { form_231, form_213, form_132 };
    Order order = form_231;  // out = x * y + out
    std::array others{left, right};
    if (!onto_addend && registers_.is_in_register(right)) {
      order = form_213;  // out = out * x + y
      others = {right, addend};
    } else if (!onto_addend) {
      order = form_132;  // out = out * y + x
      others = {addend, right};
    }
    const Xmm x = registers_.read(others[0]);
    const Location y = registers_.locate(others[1]);
    using Form = void (Xbyak::CodeGenerator::*)(const Xmm&, const Xmm&, const Operand&);
    using G = Xbyak::CodeGenerator;
    constexpr std::array<std::array<Form, 3>, 6> forms{{
        {&G::vfmadd231ps, &G::vfmadd213ps, &G::vfmadd132ps},
        {&G::vfnmadd231ps, &G::vfnmadd213ps, &G::vfnmadd132ps},
        {&G::vfmsub231ps, &G::vfmsub213ps, &G::vfmsub132ps},
        {&G::vfmadd231pd, &G::vfmadd213pd, &G::vfmadd132pd},
        {&G::vfnmadd231pd, &G::vfnmadd213pd, &G::vfnmadd132pd},
        {&G::vfmsub231pd, &G::vfmsub213pd, &G::vfmsub132pd},
    }};
    const Form form = forms.at(step.bits + (step.dtype == float64 ? 3 : 0)).at(order);
    (a_.*form)(out, x, y.operand());
    return out;
  }

  Assembler& a_;
  Registers& registers_;
  const std::vector<Instruction>& code_;
};

}  // namespace rt::cpu::x86
