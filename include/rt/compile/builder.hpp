#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <rt/compile/kernel.hpp>
#include <rt/core/index_map.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/core/scalar.hpp>

namespace rt::ir {

class Builder;

/// A value of the kernel under construction.
struct Value {
  Builder* builder = nullptr;
  std::uint32_t id = 0;
  DType dtype = float32;
};

/// Appends instructions to a kernel, reusing any that it already has.
class Builder {
 public:
  explicit Builder(Kernel::Kind kind) { kernel_.kind = kind; }

  std::uint16_t parameter(DType dtype, Kernel::Role role) {
    kernel_.parameters.push_back({dtype, role});
    return static_cast<std::uint16_t>(kernel_.parameters.size() - 1);
  }

  [[gnu::noinline]] Value emit(const Instruction& step) {
    const std::uint32_t id =
        ids_.intern(detail::KernelHash{}(step), kernel_.code.size(),
                    [&](std::uint32_t known) { return kernel_.code[known] == step; });
    if (id == kernel_.code.size()) kernel_.code.push_back(step);
    return {this, id, step.dtype};
  }

  [[gnu::noinline]] Value emit(Op op, DType dtype, Value a, Value b = {}, Value c = {}) {
    return emit({.op = op, .dtype = dtype, .args = {a.id, b.id, c.id}});
  }

  Value constant_bits(DType dtype, std::uint64_t bits) {
    return emit({.op = Op::constant, .dtype = dtype, .bits = bits});
  }
  [[gnu::noinline]] Value constant(DType dtype, Scalar number) {
    return constant_bits(dtype, number.to_bits(dtype));
  }

  /// Adds a parameter, and reads it.
  Value read(DType dtype, Kernel::Role role) {
    const bool counts = role == Kernel::Role::counter;
    return emit({.op = counts ? Op::iota : Op::load,
                 .dtype = dtype,
                 .parameter = parameter(counts ? uint8 : dtype, role)});
  }

  /// Adds an output, and stores to it.
  void write(Value value) {
    emit({.op = Op::store,
          .dtype = value.dtype,
          .parameter = parameter(value.dtype, Kernel::Role::output),
          .args = {value.id}});
  }

  [[nodiscard]] const Instruction& definition(Value value) const { return kernel_.code[value.id]; }

  /// The kernel, without the instructions that nothing needs.
  Kernel finish() && {
    std::vector<Instruction>& code = kernel_.code;
    detail::List<std::uint8_t> needed(code.size());
    for (std::size_t id = code.size(); id-- > 0;) {
      if (code[id].writes()) needed[id] = 1;
      for (const std::uint32_t arg : code[id].inputs()) needed[arg] |= needed[id];
    }
    detail::List<std::uint32_t> renamed(code.size());
    std::uint32_t kept = 0;
    for (std::size_t id = 0; id < code.size(); ++id) {
      if (needed[id] == 0) continue;
      for (std::uint32_t& arg : code[id].inputs()) arg = renamed[arg];
      code[kept] = code[id];
      renamed[id] = kept++;
    }
    while (code.size() > kept) code.pop_back();
    return std::move(kernel_);
  }

 private:
  Kernel kernel_;
  detail::IndexMap ids_;
};

/// A value, or a number that takes the dtype of the value beside it.
class Term {
 public:
  Term(Value value) : value_(value) {}  // NOLINT(*-explicit-*)
  template <Element T>
  Term(T number) : number_(number) {}  // NOLINT(*-explicit-*)

  [[nodiscard]] Value beside(const Term& other) const {
    if (value_.builder != nullptr) return value_;
    return other.value_.builder->constant(other.value_.dtype, number_);
  }

 private:
  Value value_;
  Scalar number_ = 0;
};

inline Value unary(Op op, Value x) { return x.builder->emit(op, x.dtype, x); }

[[gnu::noinline]] inline Value binary(Op op, const Term& a, const Term& b) {
  const Value left = a.beside(b);
  return left.builder->emit(op, is_comparison(op) ? bool_ : left.dtype, left, b.beside(a));
}

inline Value cast(Value x, DType dtype) {
  return x.dtype == dtype ? x : x.builder->emit(Op::cast, dtype, x);
}
inline Value bitcast(Value x, DType dtype) {
  return x.dtype == dtype ? x : x.builder->emit(Op::bitcast, dtype, x);
}

[[gnu::noinline]] inline Value where(Value condition, const Term& a, const Term& b) {
  const Value if_true = a.beside(b);
  return condition.builder->emit(Op::where, if_true.dtype, condition, if_true, b.beside(a));
}

/// `a * b + c`, rounded once or twice as suits the processor.
[[gnu::noinline]] inline Value fma(Value a, const Term& b, const Term& c) {
  const Value factor = b.beside(a);
  return a.builder->emit(Op::fma, a.dtype, a, factor, c.beside(a));
}

inline Value maximum(const Term& a, const Term& b) { return binary(Op::maximum, a, b); }
inline Value minimum(const Term& a, const Term& b) { return binary(Op::minimum, a, b); }
inline Value operator+(const Term& a, const Term& b) { return binary(Op::add, a, b); }
inline Value operator-(const Term& a, const Term& b) { return binary(Op::subtract, a, b); }
inline Value operator*(const Term& a, const Term& b) { return binary(Op::multiply, a, b); }
inline Value operator/(const Term& a, const Term& b) { return binary(Op::divide, a, b); }
inline Value operator&(const Term& a, const Term& b) { return binary(Op::bitwise_and, a, b); }
inline Value operator|(const Term& a, const Term& b) { return binary(Op::bitwise_or, a, b); }
inline Value operator^(const Term& a, const Term& b) { return binary(Op::bitwise_xor, a, b); }
inline Value operator<<(const Term& a, const Term& b) { return binary(Op::shift_left, a, b); }
inline Value operator>>(const Term& a, const Term& b) { return binary(Op::shift_right, a, b); }
inline Value operator<(const Term& a, const Term& b) { return binary(Op::less, a, b); }
inline Value operator<=(const Term& a, const Term& b) { return binary(Op::less_equal, a, b); }
inline Value equal(const Term& a, const Term& b) { return binary(Op::equal, a, b); }
inline Value not_equal(const Term& a, const Term& b) { return binary(Op::not_equal, a, b); }

/// An instruction whose arguments are values of the kernel under construction.
struct Pending {
  Builder& builder;
  Instruction step;
  std::array<Value, 3> args;

  /// Emits the instruction with these arguments, and this result type.
  Value keep(DType dtype) {
    step.dtype = dtype;
    step.args = {args[0].id, args[1].id, args[2].id};
    return builder.emit(step);
  }
  Value keep() { return keep(step.dtype); }
};

/// Rebuilds a kernel, with `rule(pending, old_id)` giving the value that replaces each instruction.
template <class Rule>
Kernel rewrite(const Kernel& kernel, const Rule& rule) {
  Builder builder(kernel.kind);
  for (const auto [dtype, role] : kernel.parameters) builder.parameter(dtype, role);
  detail::List<Value> values;
  for (const Instruction& step : kernel.code) {
    Pending pending{builder, step, {}};
    for (std::size_t i = 0; i < step.arity(); ++i) pending.args.at(i) = values[step.inputs()[i]];
    values.push_back(rule(pending, values.size()));
  }
  return std::move(builder).finish();
}

}  // namespace rt::ir
