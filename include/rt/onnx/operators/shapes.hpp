#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <rt/onnx/interpreter.hpp>
#include <rt/ops.hpp>

/// Operators that rearrange a tensor, or tell its shape.
namespace rt::detail::onnx {

/// A bound of a range, counted from the end if negative, and clamped to `[least, most]`.
inline std::int64_t clamped(std::int64_t bound, std::int64_t size, std::int64_t least,
                            std::int64_t most) {
  return std::max(least, std::min(bound < 0 ? bound + size : bound, most));
}

/// `given` as indices into `shape`; or if it is empty, the first `count` axes.
inline Axes axes_or_first(const Integers& given, const Shape& shape, std::size_t count) {
  require(
      count <= static_cast<std::size_t>(shape.rank()) && (given.empty() || given.size() == count),
      "it has settings for ", count, " axes, which does not fit its axes or the shape ", shape);
  Axes axes = given.empty() ? all_axes(static_cast<int>(count)) : Axes(given);
  checked_axes("axes", axes, shape);
  for (std::int64_t& axis : axes) axis = checked_axis("axes", axis, shape);
  return axes;
}

/// The axes before `axis` as rows, and the rest as columns.
inline Tensor as_matrix(const Tensor& x, std::int64_t axis) {
  require(axis >= -x.rank() && axis <= x.rank(), "axis ", axis, " is out of range for ", x.shape());
  const int split = static_cast<int>(axis < 0 ? axis + x.rank() : axis);
  return reshape(x,
                 {x.shape().range(0, split).product(), x.shape().range(split, x.rank()).product()});
}

inline Values shape_of(Call& in) {
  const int rank = in[0].rank();
  const auto bound = [&](std::int64_t given) {
    return static_cast<int>(clamped(given, rank, 0, rank));
  };
  const Shape sizes =
      in[0].shape().range(bound(in.integer("start", 0)), bound(in.integer("end", rank)));
  return {in.context().tensor(sizes, {sizes.rank()})};
}

inline Values reshaped(Call& in) {
  Shape shape = in.integers("shape", 1);
  for (int axis = 0; axis < shape.rank() && !in.flag("allowzero"); ++axis) {
    if (shape[axis] == 0) shape[axis] = in[0].size(axis);
  }
  return {reshape(in[0], shape)};
}

inline Values squeezed(Call& in) {
  Axes axes = in.integers("axes", 1);
  if (!axes.empty()) return {squeeze(in[0], axes)};
  for (int axis = 0; axis < in[0].rank(); ++axis) {
    if (in[0].size(axis) == 1) axes.push_back(axis);
  }
  return {squeeze(in[0], axes)};
}

inline Values unsqueezed(Call& in) {
  const Axes axes = in.integers("axes", 1);
  Shape shape = Shape::filled(in[0].rank() + axes.rank(), 1);
  const AxisSet added = checked_axes("axes", axes, shape);
  for (int axis = 0, old = 0; axis < shape.rank(); ++axis) {
    if (!contains(added, axis)) shape[axis] = in[0].size(old++);
  }
  return {reshape(in[0], shape)};
}

inline Values transposed(Call& in) {
  Axes axes = in.integers("perm");
  if (!axes.empty()) return {permute_dims(in[0], axes)};
  for (int axis = in[0].rank(); axis-- > 0;) axes.push_back(axis);
  return {permute_dims(in[0], axes)};
}

inline Tensor clamped_slice(const Tensor& x, std::int64_t axis, std::int64_t start,
                            std::int64_t stop, std::int64_t step) {
  const std::int64_t size = x.size(axis);
  if (step >= 0)
    return slice(x, axis, clamped(start, size, 0, size), clamped(stop, size, 0, size), step);
  if (size == 0) return x;
  return slice(flip(x, axis), axis, size - 1 - clamped(start, size, 0, size - 1),
               size - 1 - clamped(stop, size, -1, size - 1), -std::max(step, -size));
}

inline Values sliced(Call& in) {
  const Integers starts = in.integers("starts", 1);
  const Integers stops = in.integers("ends", 2);
  const Integers steps = in.has(4) ? in.integers(4) : Integers(starts.size(), 1);
  require(stops.size() == starts.size() && steps.size() == starts.size(),
          "the starts, ends and steps differ in number");
  Tensor x = in[0];
  std::size_t i = 0;
  for (const std::int64_t axis : axes_or_first(in.integers("axes", 3), x.shape(), starts.size())) {
    x = clamped_slice(x, axis, starts[i], stops[i], steps[i]);
    ++i;
  }
  return {x};
}

/// Pieces of `piece` elements, of which the last may be shorter.
inline Integers even_pieces(std::int64_t total, std::int64_t piece, std::int64_t count) {
  Integers sizes;
  for (std::int64_t i = 0; i < count; ++i)
    sizes.push_back(std::clamp<std::int64_t>(total - i * piece, 0, piece));
  return sizes;
}

inline Values split_up(Call& in) {
  const int axis = in.axis(in[0].shape(), 0);
  const std::int64_t total = in[0].size(axis);
  const auto count = static_cast<std::int64_t>(in.outputs());
  Integers sizes = in.integers("split", 1);
  require(in.integer("num_outputs", count) == count, "num_outputs is not its number of outputs");
  if (sizes.empty()) sizes = even_pieces(total, (total + count - 1) / count, count);
  return values_of(split(in[0], sizes, axis));
}

inline Values padded(Call& in) {
  const Integers widths = in.integers("pads", 1);
  require(widths.size() % 2 == 0, "it has an odd number of pads");
  const Axes axes = axes_or_first(in.integers("axes", 3), in[0].shape(), widths.size() / 2);
  Dims before = Dims::filled(in[0].rank(), 0);
  Dims after = before;
  std::size_t i = 0;
  for (const std::int64_t axis : axes) {
    before[axis] = widths[i];
    after[axis] = widths[widths.size() / 2 + i++];
  }
  const auto border = in.choice<Border>("mode", {{"constant", Border::constant},
                                                 {"edge", Border::edge},
                                                 {"reflect", Border::reflect},
                                                 {"wrap", Border::wrap}});
  if (in.has(2) && in[2].size() > 0) return {pad(in[0], before, after, border, reshape(in[2], {}))};
  if (in.has("value")) return {pad(in[0], before, after, border, in.real("value"))};
  return {pad(in[0], before, after, border)};
}

/// An odd surplus is cropped from, and an odd lack padded at, the end.
inline Values center_crop_pad(Call& in) {
  const Integers sizes = in.integers(1);
  Dims before = Dims::filled(in[0].rank(), 0);
  Dims after = before;
  std::size_t i = 0;
  for (const std::int64_t axis : axes_or_first(in.integers("axes"), in[0].shape(), sizes.size())) {
    const std::int64_t lack = bounded("a size", sizes[i++], 0) - in[0].size(axis);
    before[axis] = lack / 2;
    after[axis] = lack - lack / 2;
  }
  return {pad(in[0], before, after)};
}

inline bool has_channels_first(const Call& in) {
  return in.choice<bool>("mode", {{"DCR", false}, {"CRD", true}});
}

inline Values depth_to_space(Call& in) {
  require_rank(in[0], 4, 4);
  const Shape& s = in[0].shape();
  const std::int64_t block = bounded("blocksize", in.integer("blocksize"), 1);
  const std::int64_t channels = s[1] / (block * block);
  const Tensor moved =
      has_channels_first(in)
          ? permute_dims(reshape(in[0], {s[0], channels, block, block, s[2], s[3]}),
                         {0, 1, 4, 2, 5, 3})
          : permute_dims(reshape(in[0], {s[0], block, block, channels, s[2], s[3]}),
                         {0, 3, 4, 1, 5, 2});
  return {reshape(moved, {s[0], channels, s[2] * block, s[3] * block})};
}

inline Values space_to_depth(Call& in) {
  require_rank(in[0], 4, 4);
  const Shape& s = in[0].shape();
  const std::int64_t block = bounded("blocksize", in.integer("blocksize"), 1);
  const Tensor blocks = reshape(in[0], {s[0], s[1], s[2] / block, block, s[3] / block, block});
  const Axes order = has_channels_first(in) ? Axes{0, 1, 3, 5, 2, 4} : Axes{0, 3, 5, 1, 2, 4};
  return {reshape(permute_dims(blocks, order),
                  {s[0], s[1] * block * block, s[2] / block, s[3] / block})};
}

inline Values expanded(Call& in) {
  const Shape shape = in.integers(1);
  return {broadcast_to(in[0], detail::broadcast_shapes("Expand", in[0].shape(), shape))};
}

inline Values triangle(Call& in) {
  const std::int64_t diagonal = in.has(1) ? in.integer(1) : 0;
  return {in.flag("upper", true) ? triu(in[0], diagonal) : tril(in[0], diagonal)};
}

constexpr Uses relay_by_setting{.settings = 0b10, .relays = true};

// clang-format off
inline constexpr auto shape_operators = std::to_array<Operator>({
    {"CenterCropPad", center_crop_pad, second_is_setting},
    {"Concat", [](Call& in) { return Values{concat(tensors_in(in.values()), in.integer("axis"))}; }, relay, 4},
    {"DepthToSpace", depth_to_space},
    {"Expand", expanded, second_is_setting},
    {"Flatten", [](Call& in) { return Values{as_matrix(in[0], in.integer("axis", 1))}; }},
    {"Identity", [](Call& in) { return in.values(); }, {.folds = false, .relays = true}},
    {"Pad", padded, {.settings = 0b1010}, 2},
    {"Reshape", reshaped, relay_by_setting},
    {"Shape", shape_of, {.types = 0b1}},
    {"Size", [](Call& in) { return Values{in.context().scalar(in[0].size())}; }, {.types = 0b1}},
    {"Slice", sliced, {.settings = 0b11110}},
    {"SpaceToDepth", space_to_depth},
    {"Split", split_up, second_is_setting, 2},
    {"Squeeze", squeezed, relay_by_setting},
    {"Tile", [](Call& in) { return Values{tile(in[0], in.integers(1))}; }, second_is_setting, 6},
    {"Transpose", transposed},
    {"Trilu", triangle, second_is_setting},
    {"Unsqueeze", unsqueezed, relay_by_setting},
});
// clang-format on

}  // namespace rt::detail::onnx
