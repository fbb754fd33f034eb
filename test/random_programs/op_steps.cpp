#include <algorithm>
#include <cmath>
#include <utility>

#include "random_programs/program.hpp"

/// The steps of a program that have no body.
namespace rt::test {
namespace {

bool has_rows(const Tensor& x) { return x.rank() > 0 && x.size() > 0; }

}  // namespace

Program::Value Program::unary(const Value& value) {
  const auto& [x, bound] = value;
  switch (random_.below(6)) {
    case 0: return {-x, bound};
    case 1: return {abs(x), bound};
    case 2: return {relu(x), bound};
    case 3: return {x + random_.below(4), bound + 3};
    case 4: return {random_.below(4) * x, 3 * bound};
    default: return converted(value, features_.any_dtype(random_));
  }
}

Program::Value Program::binary(const Value& value) {
  Value left = value;
  Value right = partner(value);
  if (random_.one_in(2)) std::swap(left, right);
  const Tensor& x = left.tensor;
  const Tensor& y = right.tensor;
  switch (random_.below(features_.has_infinities ? 8 : 7)) {
    case 0:
    case 1: return {x + y, left.bound + right.bound};
    case 2: return {x - y, left.bound + right.bound};
    case 3: return {maximum(x, y), std::max(left.bound, right.bound)};
    case 4: return {minimum(x, y), std::max(left.bound, right.bound)};
    case 7: return {is_floating(x.dtype()) ? trunc(x / y) : floor_divide(x, y), left.bound};
    default: return {x * y, left.bound * right.bound};
  }
}

Program::Value Program::select(const Value& value) {
  const Tensor& x = value.tensor;
  const auto [y, bound] = partner(value);
  const Tensor condition = random_.pick(std::vector{less, equal, not_equal, greater_equal})(x, y);
  if (random_.one_in(3)) return {astype(condition ^ (x > 1), x.dtype()), 1};
  return {where(condition, x, random_.one_in(2) ? Operand(y) : Operand(2)),
          std::max({value.bound, bound, 2.0})};
}

/// Functions with inexact results, rounded at points that none of those results lies near.
Program::Value Program::inexact(const Value& value) {
  const Tensor x = converted(value, features_.real()).tensor;
  if (has_rows(x) && random_.one_in(2)) {
    // At this scale the largest elements of a row share its whole weight.
    return {round(softmax(x * 1024, row_axis(x)) * 9.137), 9};
  }
  return {round(random_.pick<Tensor (*)(const Tensor&)>({tanh, sin, sigmoid})(x) * 3.137), 3};
}

Program::Value Program::view(const Value& value) {
  const auto& [x, bound] = value;
  if (x.rank() == 0) return {expand_dims(x, 0), bound};
  const int axis = any_axis(x);
  const std::int64_t size = x.size(axis);
  switch (random_.below(5)) {
    case 0: return {flip(x, axis), bound};
    case 1: {
      const std::int64_t start = random_.below(size / 2 + 1);
      const std::int64_t stop = size - random_.below(size / 3 + 1);
      return {slice(x, axis, start, random_.one_in(12) ? start : stop, 1 + random_.below(2)),
              bound};
    }
    case 2: return {repeated(x), bound};
    default: {
      Axes order = detail::all_axes(x.rank());
      std::swap(order[axis], order[any_axis(x)]);
      std::swap(order[axis], order[x.rank() - 1]);
      return {permute_dims(x, order), bound};
    }
  }
}

Tensor Program::repeated(const Tensor& x) {
  if (x.rank() >= most_axes || x.size() * 4 > most_elements) return x;
  const int axis = static_cast<int>(random_.below(x.rank() + 1));
  const Tensor expanded = expand_dims(x, axis);
  return broadcast_to(expanded, expanded.shape().with(axis, 1 + random_.below(4)));
}

/// Takes an earlier value's shape, splits the elements anew, or merges two axes.
Program::Value Program::reshaped(const Value& value) {
  const auto& [x, bound] = value;
  const Tensor other = random_.pick(values_).tensor;
  if (other.size() == x.size() && other.shape() != x.shape()) {
    return {reshape(x, other.shape()), bound};
  }
  const std::int64_t factor = 2 + random_.below(4);
  if (x.size() % factor == 0 && random_.one_in(2)) {
    const std::int64_t rest = x.size() / factor;
    return {reshape(x, random_.one_in(2) ? Shape{factor, rest} : Shape{rest, factor}), bound};
  }
  if (x.rank() < 2) return {expand_dims(x, -1), bound};
  const int axis = static_cast<int>(random_.below(x.rank() - 1));
  const Shape merged = x.shape().with(axis, x.size(axis) * x.size(axis + 1)).with(axis + 1, 1);
  return {squeeze(reshape(x, merged), axis + 1), bound};
}

Program::Value Program::joined(const Value& value) {
  const Tensor& x = value.tensor;
  if (x.rank() == 0) return {stack({x, conformed(recent(), x.spec())})};
  const int axis = any_axis(x);
  const Shape shape = x.shape().with(axis, random_.below(3));
  if (2 * x.size() + shape.product() > most_elements) return value;
  Tensors parts{x, conformed(recent(), {x.dtype(), shape})};
  if (random_.one_in(3)) parts.push_back(flip(x, axis));
  if (random_.one_in(2)) std::swap(parts[0], parts[1]);
  return {concat(parts, axis)};
}

Program::Value Program::reduce_over(const Value& value, const Axes& axes, Reduced reduced) {
  const auto& [x, bound] = value;
  // Three elements that tie for an extreme would get a third of its gradient each.
  if (x.size() == 0 || features_.is_differentiated || random_.one_in(2)) {
    const Tensor total = sum(x, axes, reduced);
    const std::int64_t terms = x.size() / std::max<std::int64_t>(total.size(), 1);
    return {total, bound * static_cast<double>(terms)};
  }
  return {random_.one_in(2) ? max(x, axes, reduced) : min(x, axes, reduced), bound};
}

Program::Value Program::reduce(const Value& value) {
  const Tensor& x = value.tensor;
  const Reduced reduced = random_.one_in(2) ? keepdims : dropdims;
  if (has_rows(x) && random_.one_in(6)) return {argmax(x, any_axis(x), reduced)};
  Axes axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (random_.one_in(2)) axes.push_back(axis);
  }
  return reduce_over(value, axes, reduced);
}

/// A reduction that is used again by its own row, or, without its axis, by another.
Program::Value Program::rowwise(const Value& value) {
  const Tensor& x = value.tensor;
  if (x.rank() == 0) return value;
  const int axis = row_axis(x);
  const auto [kept, bound] = reduce_over(value, axis, keepdims);
  const Tensor dropped = squeeze(kept, axis);
  return {x - (random_.one_in(3) && fit_together(x.shape(), dropped.shape()) ? dropped : kept),
          value.bound + bound};
}

Program::Value Program::product(const Value& value) {
  if (value.tensor.rank() < 2) return binary(value);
  const auto [y, bound] = partner(value);
  const Shape joint = broadcast(value.tensor.shape(), y.shape());
  const bool sums_rows = random_.one_in(2);
  const std::int64_t depth = joint[joint.rank() - (sums_rows ? 2 : 1)];
  const std::int64_t side = joint[joint.rank() - (sums_rows ? 1 : 2)];
  const std::int64_t batch = joint.range(0, joint.rank() - 2).product();
  const double total = value.bound * bound * static_cast<double>(depth);
  if (total > 0x1p24 || batch * side * side > most_elements) return binary(value);
  const Tensor left = broadcast_to(value.tensor, joint);
  const Tensor right =
      broadcast_to(y, joint.range(joint.rank() - std::max(y.rank(), 2), joint.rank()));
  return {sums_rows ? matmul(matrix_transpose(left), right) : matmul(left, matrix_transpose(right)),
          total};
}

Program::Value Program::index(const Value& value) {
  const auto& [x, bound] = value;
  if (!has_rows(x)) return value;
  const int axis = any_axis(x);
  const std::int64_t size = x.size(axis);
  const auto picks = [&] { return clip(astype(value.tensor, int32), -size, size - 1); };
  switch (random_.below(4)) {
    case 0: return {take(x, -1 - x.context().arange(random_.below(size + 1)), axis), bound};
    case 1: return {take_along_axis(x, picks(), axis), bound};
    case 2:
      return {scatter_add(x, picks(), flip(x, axis), axis), bound * static_cast<double>(size + 1)};
    default: {
      const Tensor part = slice(x, axis, 0, size / 2) + 1;
      return {update_slice(x, part, axis, random_.below(size / 2 + 1)), bound + 1};
    }
  }
}

Program::Value Program::compressed(const Value& value) {
  const auto& [x, bound] = value;
  if (x.rank() == 0) return value;
  const int axis = any_axis(x);
  const Tensor mask = conformed(recent(), {int32, {x.size(axis)}}) > 0;
  return {compress(x, mask, axis), bound};
}

Program::Value Program::drawn(const Tensor& like) const {
  return {floor(like.context().uniform(like.shape(), features_.real()) * 8), 7};
}

/// Values from somewhere else than the arguments.
Program::Value Program::source(const Value& value) {
  const auto& [x, bound] = value;
  AbstractContext& ctx = x.context();
  if (features_.draws && random_.one_in(2)) return drawn(value.tensor);
  switch (random_.below(4)) {
    case 0: {
      const Array number = features_.small_numbers(random_, x.dtype(), {});
      return {is_floating(x.dtype()) ? full_like(x, static_cast<double>(number.values[0]))
                                     : full_like(x, static_cast<int>(number.values[0])),
              3};
    }
    case 1: return {reshape(ctx.arange(x.size(), int32), x.shape())};
    case 2: return {upload(ctx, features_.small_numbers(random_, x.dtype(), x.shape())), 3};
    default: return {x.to(*ctx.devices().back()), bound};
  }
}

Program::Value Program::effect(const Value& value) {
  const auto& [stored, tally] = variables_;
  const Tensor earlier = stored.read();
  if (features_.assigns && !random_.one_in(3)) stored.assign(conformed(value, earlier.spec()));
  if (features_.may_fail) {
    const Tensor picked = take(earlier.context().arange(3), digit(value));
    tally.assign(tally * 3 + picked);
  } else if (features_.assigns && random_.one_in(2)) {
    tally.assign(tally * 3 + random_.below(3));
  }
  return {random_.one_in(2) ? earlier : stored.read()};
}

}  // namespace rt::test
