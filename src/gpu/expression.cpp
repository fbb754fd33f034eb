#include "expression.hpp"

#include <string_view>

#include <rt/core/error.hpp>

namespace rt::gpu {
namespace {

using detail::join;

std::string call(std::string_view function, Op op, const std::array<std::string, 3>& args) {
  std::string text = join(function, '(', args[0]);
  for (std::size_t i = 1; i < primitive(op).arity; ++i) text += join(", ", args.at(i));
  return text + ')';
}

/// Signed overflow is undefined in CUDA, so integers wrap in the unsigned type.
std::string arithmetic(DType dtype, const std::string& a, char symbol, const std::string& b) {
  if (!is_signed_integer(dtype)) return join(a, ' ', symbol, ' ', b);
  const DType wrapping = detail::integer_dtype(false, size_of(dtype));
  return join(dtype, '(', wrapping, '(', a, ") ", symbol, ' ', wrapping, '(', b, "))");
}

}  // namespace

std::string constant_expression(DType dtype, std::uint64_t bits) {
  return join("bits_as<", dtype, ">(", bits, "ull)");
}

std::string scalar_expression(Op op, DType result, const std::array<std::string, 3>& args) {
  const auto& [a, b, c] = args;
  const auto math = [&](std::string_view function) {
    return call(join(function, result == float32 ? "f" : ""), op, args);
  };
  switch (op) {
    case Op::cast: return join(result, '(', a, ')');
    case Op::bitcast: return join("bits_as<", result, ">(", a, ')');
    case Op::negative: return '-' + a;
    case Op::abs: return math("fabs");
    case Op::round: return math("rint");
    case Op::floor:
    case Op::ceil:
    case Op::trunc:
    case Op::sqrt:
    case Op::exp:
    case Op::log:
    case Op::tanh:
    case Op::sin:
    case Op::cos:
    case Op::fmod:
    case Op::fma: return math(primitive(op).name);
    case Op::pow: return is_floating(result) ? math("pow") : call("integer_power", op, args);
    case Op::maximum:
    case Op::minimum:
    case Op::shift_left:
    case Op::shift_right:
    case Op::from_half:
    case Op::to_half: return call(primitive(op).name, op, args);
    case Op::add: return arithmetic(result, a, '+', b);
    case Op::subtract: return arithmetic(result, a, '-', b);
    case Op::multiply: return arithmetic(result, a, '*', b);
    case Op::divide:
      return is_floating(result) ? join(a, " / ", b) : call("floor_divide", op, args);
    case Op::bitwise_and: return join(a, " & ", b);
    case Op::bitwise_or: return join(a, " | ", b);
    case Op::bitwise_xor: return join(a, " ^ ", b);
    case Op::equal: return join(a, " == ", b);
    case Op::not_equal: return join(a, " != ", b);
    case Op::less: return join(a, " < ", b);
    case Op::less_equal: return join(a, " <= ", b);
    case Op::where: return join(a, " ? ", b, " : ", c);
    default: fail(Code::internal, op, " has no place in a legalized kernel");
  }
}

}  // namespace rt::gpu
