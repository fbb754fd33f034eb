#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <rt/compile/builder.hpp>
#include <rt/compile/kernel.hpp>

namespace rt {

/// All that determines the kernel of one primitive: no shapes, and no values of numbers.
struct SingleOp {
  Op op = Op::copy;
  DType input = float32;  ///< Of the last input; for gather and scatter_add, of the indices.
  DType result = float32;
  Combine combine = Combine::add;  ///< Of a scatter_add.
  std::uint32_t literals = 0;      ///< Bit `i` is set if parameter `i` is a literal.

  friend bool operator==(const SingleOp&, const SingleOp&) = default;
};

/// An elementwise primitive, or a reduction, on values of a kernel.
inline ir::Value emit_primitive(Op op, DType result, const std::array<ir::Value, 3>& args) {
  ir::Builder& builder = *args[0].builder;
  if (op == Op::copy || op == Op::cast) return ir::cast(args[0], result);
  if (is_reduction(op)) return builder.emit(op, result, ir::cast(args[0], result));
  return builder.emit(op, result, args[0], args[1], args[2]);
}

/// The kernel of one primitive. Its parameters are the inputs in order, and then the output;
/// scatter_add takes (indices, updates, target), and iota one counter.
[[gnu::cold]] inline Kernel make_kernel(const SingleOp& single) {
  using Role = Kernel::Role;
  const Op op = single.op;
  const Kernel::Kind kind = op == Op::scatter_add ? Kernel::Kind::scatter : Kernel::Kind::map;
  ir::Builder builder(is_reduction(op) ? Kernel::Kind::reduce : kind);
  const auto read = [&](DType dtype, std::size_t position) {
    return builder.read(dtype,
                        (single.literals >> position & 1) != 0 ? Role::literal : Role::input);
  };
  const auto read_index = [&](std::size_t position) {
    ir::Value index = read(single.input, position);
    // A huge unsigned index must not pass for a negative one.
    if (single.input == uint64) index = ir::minimum(index, INT64_MAX);
    return ir::cast(index, int64).id;
  };

  if (op == Op::iota) {
    builder.write(builder.read(single.result, Role::counter));
  } else if (op == Op::gather) {
    const std::uint16_t source = builder.parameter(single.result, Role::input);
    builder.write(builder.emit({op, single.result, source, {read_index(1)}}));
  } else if (op == Op::scatter_add) {
    const std::uint32_t index = read_index(0);
    const std::uint32_t update = read(single.result, 1).id;
    const std::uint16_t target = builder.parameter(single.result, Role::output);
    builder.emit(
        {op, single.result, target, {index, update}, static_cast<std::uint64_t>(single.combine)});
  } else {
    std::array<ir::Value, 3> args{};
    for (std::size_t i = 0; i < primitive(op).arity; ++i) {
      args.at(i) = read(op == Op::where && i == 0 ? bool_ : single.input, i);
    }
    builder.write(emit_primitive(op, single.result, args));
  }
  return std::move(builder).finish();
}

}  // namespace rt
