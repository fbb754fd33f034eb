#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <tuple>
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

/// The samples of all regions along one axis of the image. Each is [regions, bins, samples].
struct Samples {
  std::array<Tensor, 2> pixels;
  std::array<Tensor, 2> weights;
  Tensor is_used;
  Tensor count;  ///< [regions, 1, 1]

  /// `axis` is 2 for rows, and 3 for columns.
  Samples(Call& in, int axis, std::int64_t bins) {
    const bool is_centered =
        in.opset() >= 16 && in.choice<bool>("coordinate_transformation_mode",
                                            {{"half_pixel", true}, {"output_half_pixel", false}});
    const auto edge = [&](std::int64_t column) {
      return expand_dims(slice(in[1], 1, column, column + 1), 2) * in.real("spatial_scale", 1) -
             (is_centered ? 0.5 : 0.0);
    };
    const Tensor start = edge(3 - axis);
    const Tensor extent = edge(5 - axis) - start;
    const Tensor bin = (is_centered ? extent : maximum(extent, 1)) / bins;
    std::int64_t most = in.integer("sampling_ratio", 0);
    count = most > 0 ? full_like(bin, most) : ceil(bin);
    if (most <= 0) most = std::max<std::int64_t>(in.read_one<std::int64_t>(max(count)), 1);
    const Tensor samples = in.context().arange(most, bin.dtype());
    const Tensor place = start + expand_dims(in.context().arange(bins, bin.dtype()), 1) * bin +
                         (samples + 0.5) * bin / maximum(count, 1);
    const std::int64_t size = in[0].size(axis);
    is_used = broadcast_to(samples < count, place.shape());
    const Tensor counts = is_used & (place >= -1) & (place <= size);
    const Tensor inside = clip(place, 0, size - 1);
    const Tensor fraction = inside - floor(inside);
    pixels = {astype(inside, int64), minimum(astype(inside, int64) + 1, size - 1)};
    weights = {where(counts, 1 - fraction, 0), where(counts, fraction, 0)};
  }
};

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
  // All of these broadcast to [regions, row bins, samples, column bins, samples, channels].
  const auto down = [&](const Tensor& y) {
    return reshape(y, {regions, y.size(1), y.size(2), 1, 1, 1});
  };
  const auto across = [&](const Tensor& y) {
    return reshape(y, {regions, 1, 1, y.size(1), y.size(2), 1});
  };
  const Tensor pixels =
      reshape(permute_dims(x, {0, 2, 3, 1}), {x.size(0) * x.size(2) * x.size(3), x.size(1)});
  const Tensor first_row = down(reshape(in[2], {regions, 1, 1})) * x.size(2);
  Tensor total;
  for (const auto [i, j] :
       std::to_array<std::array<std::size_t, 2>>({{0, 0}, {0, 1}, {1, 0}, {1, 1}})) {
    const Tensor row = first_row + down(rows.pixels.at(i));
    const Tensor corner = take(pixels, squeeze(row * x.size(3) + across(columns.pixels.at(j)), 5));
    const Tensor term = corner * (down(rows.weights.at(i)) * across(columns.weights.at(j)));
    if (!total.has_value()) {
      total = term;
    } else {
      total = averages ? total + term : maximum(total, term);
    }
  }
  const Tensor count = expand_dims(maximum(rows.count, 0) * maximum(columns.count, 0), 3);
  const Tensor is_used = down(rows.is_used) & across(columns.is_used);
  const Tensor y =
      averages
          ? sum(total, {2, 4}) / maximum(count, 1)
          : where(count > 0,
                  max(where(is_used, total, -std::numeric_limits<double>::infinity()), {2, 4}), 0);
  return {permute_dims(y, {0, 3, 1, 2})};
}

inline constexpr auto detection_operators = std::to_array<Operator>({
    {"NonMaxSuppression", suppress_overlaps, {.folds = false, .cuts = true}},
    {"RoiAlign", align_regions},
});

}  // namespace rt::detail::onnx
