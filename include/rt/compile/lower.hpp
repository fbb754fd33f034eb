#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <rt/compile/launch.hpp>
#include <rt/compile/single_op.hpp>
#include <rt/core/layout.hpp>

/// Turns one primitive into launches. Eager ops and the unfused ops of a plan both come here.
namespace rt::detail {

/// An input of a primitive.
struct Argument {
  DType dtype = float32;
  Layout layout;
  bool is_literal = false;
};

/// One launch of a single-op kernel.
struct Piece {
  static constexpr std::size_t capacity = 4;
  /// In place of an argument's index, for the parameter of `iota`.
  static constexpr std::size_t counter = SIZE_MAX;

  SingleOp kernel;
  Shape sizes;
  AxisSet serial = 0;
  std::size_t parameters = 0;
  // For each parameter: how it is walked, whose buffer it is, and from which byte.
  std::array<Access, capacity> accesses{};
  std::array<std::size_t, capacity> arguments{};
  std::array<std::int64_t, capacity> offsets{};

  /// If `indexed_axis` is given, an index and not the loop chooses the place along it.
  void add(std::size_t index, const Argument& argument, std::optional<int> indexed_axis = {}) {
    Layout layout = argument.layout;
    if (indexed_axis) layout.shape[*indexed_axis] = 1;
    Access& access = accesses.at(parameters) = access_of(layout.broadcast(sizes).strides);
    if (indexed_axis) {
      access.indexed_stride = layout.strides[*indexed_axis];
      access.indexed_size = argument.layout.shape[*indexed_axis];
    }
    if (argument.is_literal) kernel.literals |= 1U << parameters;
    offsets.at(parameters) = layout.offset * size_of(argument.dtype);
    arguments.at(parameters++) = index;
  }
};

/// Calls `emit` with each launch of any primitive that computes, except matmul. The result is
/// dense, and counts as the argument after the inputs. `corners`, if given, are the indices in the
/// result at which the inputs of a concat begin.
template <class Emit>
void lower(const Operation& operation, std::span<const Argument> inputs, const Spec& result,
           const Emit& emit, std::span<const Dims> corners = {}) {
  const Op op = operation.op;
  const std::size_t last = inputs.size();
  const Argument output{result.dtype, Layout::dense(result.shape)};
  const int axis = static_cast<int>(operation.ints.empty() ? 0 : operation.ints[0]);
  const auto finish = [&](Piece& piece) {
    if (piece.sizes.product() == 0) return;
    piece.serial = coalesce(piece.sizes, piece.serial, {piece.accesses.data(), piece.parameters});
    emit(piece);
  };
  const auto copy = [&](std::size_t input, const Layout& destination) {
    Piece piece{{Op::copy, result.dtype, result.dtype}, destination.shape};
    piece.add(input, inputs[input]);
    piece.add(last, {result.dtype, destination});
    finish(piece);
  };

  if (op == Op::concat) {
    Dims next = Dims::filled(result.shape.rank(), 0);
    for (std::size_t i = 0; i < last; ++i) {
      copy(i, output.layout.box(corners.empty() ? next : corners[i], inputs[i].layout.shape));
      next[axis] += inputs[i].layout.shape[axis];
    }
    return;
  }
  if (op == Op::update_slice || op == Op::scatter_add) copy(0, output.layout);
  if (op == Op::update_slice) return copy(1, output.layout.sliced(operation.ints));

  Piece piece{{op, result.dtype, result.dtype}, result.shape};
  if (op == Op::iota) {
    piece.add(Piece::counter, {uint8, output.layout});
    piece.add(last, output);
  } else if (op == Op::scatter_add) {
    piece.kernel.input = inputs[1].dtype;
    piece.kernel.combine = operation.combine();
    piece.sizes[axis] = inputs[1].layout.shape[axis];
    piece.serial = 1U << axis;
    piece.add(1, inputs[1]);
    piece.add(2, inputs[2]);
    piece.add(last, output, axis);
  } else {
    piece.kernel.input = inputs.back().dtype;
    if (is_reduction(op)) {
      piece.sizes = inputs[0].layout.shape;
      piece.serial = checked_axes(operation.name(), operation.ints, piece.sizes);
    }
    for (std::size_t i = 0; i < last; ++i) {
      piece.add(i, inputs[i], op == Op::gather && i == 0 ? std::optional(axis) : std::nullopt);
    }
    piece.add(last, output);
  }
  finish(piece);
}

/// The product of two operands, with a result that is not empty.
inline Matmul describe_matmul(const Layout& a, const Layout& b, const Spec& result) {
  const int rows = result.shape.rank() - 2;
  Matmul product{result.dtype,
                 result.shape.range(0, rows),
                 result.shape[rows],
                 result.shape.back(),
                 a.shape.back(),
                 {},
                 {}};
  const Layout left = a.broadcast(result.shape.with(rows + 1, product.k));
  const Layout right = b.broadcast(result.shape.with(rows, product.k));
  const auto operand = [](const Strides& strides) {
    const int matrix = strides.rank() - 2;
    return Matmul::Operand{strides.range(0, matrix), strides[matrix], strides.back()};
  };
  product.a = operand(left.strides);
  product.b = operand(right.strides);

  // A batch of matrices times one matrix is one tall product.
  if (product.b.batch_strides != Strides::filled(rows, 0)) return product;
  const std::int64_t height = product.batch.product() * product.m;
  if (const std::optional<Layout> tall = left.reshaped({height, product.k})) {
    product.batch = product.b.batch_strides = {};
    product.m = height;
    product.a = operand(tall->strides);
  }
  return product;
}

}  // namespace rt::detail
