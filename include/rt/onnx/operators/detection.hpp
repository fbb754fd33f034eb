#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <tuple>
#include <utility>
#include <vector>

#include <rt/control_flow.hpp>
#include <rt/onnx/operators/indexing.hpp>

/// The operators of object detectors.
namespace rt::detail::onnx {

/// Each bound is [batch, 1, boxes].
struct Boxes {
  std::array<Tensor, 2> low;
  std::array<Tensor, 2> high;

  Boxes(const Tensor& boxes, bool are_centered) {
    const std::vector<Tensor> columns = unstack(expand_dims(boxes, 1), 3);
    for (std::size_t axis = 0; axis < 2; ++axis) {
      const Tensor& a = columns[axis];
      const Tensor& b = columns[axis + 2];
      low.at(axis) = are_centered ? a - b / 2 : minimum(a, b);
      high.at(axis) = are_centered ? a + b / 2 : maximum(a, b);
    }
  }

  /// The intersection over the union, of every box with the `chosen` one of its class.
  [[nodiscard]] Tensor overlap_with(const Tensor& chosen) const {
    const auto of_chosen = [&](const Tensor& x) { return take_along_axis(x, chosen, 2); };
    const auto shared = [&](std::size_t axis) {
      const Tensor start = maximum(low.at(axis), of_chosen(low.at(axis)));
      return maximum(minimum(high.at(axis), of_chosen(high.at(axis))) - start, 0);
    };
    const Tensor areas = (high[0] - low[0]) * (high[1] - low[1]);
    const Tensor width = shared(0);
    const Tensor common = width * shared(1);
    return where(common > 0, common / (areas + of_chosen(areas) - common), 0);
  }
};

/// All classes take their best remaining box at each turn.
inline Values suppress_overlaps(Call& in) {
  AbstractContext& context = in.context();
  const Tensor& scores = in[1];
  require_rank(scores, 3, 3);
  require(in[0].shape() == Shape{scores.size(0), scores.size(2), 4},
          "the boxes do not fit the scores");
  const auto is_given = [&](std::size_t input) { return in.has(input) && in[input].size() > 0; };
  if (scores.size() == 0 || !is_given(2)) return {context.zeros({0, 3}, int64)};
  const std::int64_t unpicked = scores.size(2);
  const Boxes boxes(in[0], in.flag("center_point_box"));
  const Tensor most_overlap = is_given(3) ? reshape(in[3], {}) : context.zeros({}, scores.dtype());

  using Search =
      std::tuple<Tensor, Tensor, Tensor>;  // The turn, what is left, and each box's turn.
  const auto goes_on = [&](const Search& search) {
    return (std::get<0>(search) < reshape(in[2], {})) & any(std::get<1>(search));
  };
  const auto pick = [&](const Search& search) {
    const auto& [turn, is_left, turns] = search;
    const Tensor best =
        max(where(is_left, scores, -std::numeric_limits<double>::infinity()), 2, keepdims);
    const Tensor chosen = argmax(is_left & (scores == best), 2, keepdims);
    const Tensor is_chosen = is_left & (places_along(scores, 2) == chosen);
    const Tensor is_dropped = is_chosen | (boxes.overlap_with(chosen) > most_overlap);
    return Search{turn + 1, is_left & logical_not(is_dropped), where(is_chosen, turn, turns)};
  };
  const Search start{context.zeros({}, int64),
                     is_given(4) ? scores > reshape(in[4], {}) : logical_not(isnan(scores)),
                     context.full(scores.shape(), unpicked, int64)};
  const Tensor turns = std::get<2>(while_loop(goes_on, pick, start));
  const Tensor order = argsort(turns);
  std::vector<Tensor> found = nonzero(take_along_axis(turns, order) < unpicked);
  found[2] = gather_nd(order, stack(found, 1));
  return {stack(found, 1)};
}

/// The samples of all regions along one axis of the image.
struct Samples {
  /// The pixels on both sides, their weights, and whether the region has this sample.
  using Sample = std::tuple<std::array<Tensor, 2>, std::array<Tensor, 2>, Tensor>;

  Sample all;    ///< Each is [samples, regions, bins].
  Tensor count;  ///< [regions, 1]

  /// `axis` is 2 for rows, and 3 for columns.
  Samples(Call& in, int axis, std::int64_t bins) {
    const bool is_centered =
        in.opset() >= 16 && in.choice<bool>("coordinate_transformation_mode",
                                            {{"half_pixel", true}, {"output_half_pixel", false}});
    const auto edge = [&](std::int64_t column) {
      return astype(slice(in[1], 1, column, column + 1), widened(in[1].dtype())) *
                 in.real("spatial_scale", 1) -
             (is_centered ? 0.5 : 0.0);
    };
    const Tensor start = edge(3 - axis);
    const Tensor extent = edge(5 - axis) - start;
    const Tensor bin = (is_centered ? extent : maximum(extent, 1)) / bins;
    std::int64_t most = in.integer("sampling_ratio", 0);
    count = most > 0 ? full_like(bin, most) : ceil(bin);
    if (most <= 0) most = std::max<std::int64_t>(in.read_one<std::int64_t>(max(count)), 1);
    const Tensor samples = reshape(in.context().arange(most, bin.dtype()), {most, 1, 1});
    const Tensor place = start + in.context().arange(bins, bin.dtype()) * bin +
                         (samples + 0.5) * bin / maximum(count, 1);
    const std::int64_t size = in[0].size(axis);
    const Tensor is_used = broadcast_to(samples < count, place.shape());
    const Tensor counts = is_used & (place >= -1) & (place <= size);
    const Tensor inside = clip(place, 0, size - 1);
    const Tensor fraction = inside - floor(inside);
    all = {{astype(inside, int64), minimum(astype(inside, int64) + 1, size - 1)},
           {where(counts, 1 - fraction, 0), where(counts, fraction, 0)},
           is_used};
  }
};

/// Each turn takes one sample of every bin, so that it needs no more memory than the result.
inline Values align_regions(Call& in) {
  const Tensor& x = in[0];
  require_rank(x, 4, 4);
  const std::int64_t regions = in[2].size();
  require(in[1].shape() == Shape{regions, 4}, "the regions do not fit their batch indices");
  const Shape shape{regions, x.size(1), bounded("output_height", in.integer("output_height", 1), 1),
                    bounded("output_width", in.integer("output_width", 1), 1)};
  if (regions == 0) return {in.context().zeros(shape, x.dtype())};
  const bool averages = in.choice<bool>("mode", {{"avg", true}, {"max", false}});
  const Samples rows(in, 2, shape[2]);
  const Samples columns(in, 3, shape[3]);
  // All of these broadcast to [regions, row bins, column bins, channels].
  const auto down = [&](const Tensor& y) { return reshape(y, {regions, y.size(1), 1, 1}); };
  const auto across = [&](const Tensor& y) { return reshape(y, {regions, 1, y.size(1), 1}); };
  const Tensor pixels =
      reshape(permute_dims(x, {0, 2, 3, 1}), {x.size(0) * x.size(2) * x.size(3), x.size(1)});
  const Tensor first_row = down(reshape(in[2], {regions, 1})) * x.size(2);
  const auto add_sample = [&](Tensor total, const Samples::Sample& row,
                              const Samples::Sample& column) {
    const auto& [row_pixels, row_weights, has_row] = row;
    const auto& [column_pixels, column_weights, has_column] = column;
    const Tensor is_used = down(has_row) & across(has_column);
    for (const auto [i, j] :
         std::to_array<std::array<std::size_t, 2>>({{0, 0}, {0, 1}, {1, 0}, {1, 1}})) {
      const Tensor place =
          (first_row + down(row_pixels.at(i))) * x.size(3) + across(column_pixels.at(j));
      const Tensor term = take(pixels, squeeze(place, 3)) *
                          (down(row_weights.at(i)) * across(column_weights.at(j)));
      total = averages ? total + term : where(is_used, maximum(total, term), total);
    }
    return std::pair(total, std::tuple<>());
  };
  const auto add_row = [&](const Tensor& before, const Samples::Sample& row) {
    const auto add = [&](const Tensor& total, const Samples::Sample& column) {
      return add_sample(total, row, column);
    };
    return scan(add, before, columns.all);
  };
  const Tensor none = in.context().full({regions, shape[2], shape[3], shape[1]},
                                        averages ? 0 : -std::numeric_limits<double>::infinity(),
                                        widened(x.dtype()));
  const Tensor total = scan(add_row, none, rows.all).first;
  const Tensor count = down(maximum(rows.count, 0) * maximum(columns.count, 0));
  const Tensor y = averages ? total / maximum(count, 1) : where(count > 0, total, 0);
  return {astype(permute_dims(y, {0, 3, 1, 2}), x.dtype())};
}

inline constexpr auto detection_operators = std::to_array<Operator>({
    {"NonMaxSuppression", suppress_overlaps, {.folds = false, .cuts = true}},
    {"RoiAlign", align_regions},
});

}  // namespace rt::detail::onnx
