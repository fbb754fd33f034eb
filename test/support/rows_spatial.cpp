#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include <rt/ops/spatial.hpp>

#include "support/op_rows.hpp"

/// Convolution, pooling and resampling. A sample's one integer is its place in a list of cases.
namespace rt::test::rows {
namespace {

using std::int64_t;

template <class Options>
struct Case {
  std::vector<Shape> shapes;
  Options options{};
  Dims sizes{};  ///< Of a window or a result.
};
template <class Options>
using Cases = std::vector<Case<Options>>;

/// A row whose op and reference are given the case of each sample.
template <class Options>
OpCase row_of(const char* name, Domain domain, const Cases<Options>& cases,
              Tensor (*run)(In, const Case<Options>&),
              Expected (*expected)(const Sample&, const Case<Options>&),
              Tolerance tolerance = summed, Smooth where = smooth) {
  std::vector<Form> list;
  list.reserve(cases.size());
  for (const Case<Options>& each : cases) list.push_back({each.shapes, {list.size()}});
  const auto case_of = [cases](const Sample& sample) {
    return cases.at(static_cast<std::size_t>(sample.ints[0]));
  };
  return {name,
          domain,
          forms(list),
          [=](In in) { return run(in, case_of(in.sample)); },
          [=](const Sample& sample) { return expected(sample, case_of(sample)); },
          tolerance,
          where};
}  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): each std::function frees its own captures

/// Sums of products, which wrap in an integer dtype.
class Sums {
 public:
  Sums(DType dtype, const Shape& shape) : sums_(reference::filled(dtype, shape, 0)) {
    sums_.scale = sums_.exact.values;
  }

  void add(const Dims& index, Number a, Number b = 1) {
    const DType dtype = sums_.exact.dtype;
    const std::size_t place = sums_.exact.position(index);
    Number& total = sums_.exact.values[place];
    total = is_floating(dtype) ? total + a * b
                               : from_word(dtype, to_word(total) + to_word(a) * to_word(b));
    sums_.scale[place] += std::abs(a * b);
  }
  [[nodiscard]] const Expected& result() const { return sums_; }

 private:
  Expected sums_;
};

Shape spatial(const Shape& shape) { return shape.range(2, shape.rank()); }

Dims joined(Dims first, const Dims& second) {
  for (const int64_t value : second) first.push_back(value);
  return first;
}

int64_t flat(const Dims& index, const Shape& shape) {
  int64_t place = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) place = place * shape[axis] + index[axis];
  return place;
}

int64_t entry(const Dims& option, int axis, int64_t fallback) {
  return option.empty() ? fallback : option[option.rank() == 1 ? 0 : axis];
}

/// Where windows lie, on the spatial axes alone.
struct Windows {
  template <class Options>
  Windows(const Dims& sizes, const Options& options, bool strides_by_size = false) : size(sizes) {
    for (int axis = 0; axis < sizes.rank(); ++axis) {
      stride.push_back(entry(options.stride, axis, strides_by_size ? sizes[axis] : 1));
      dilation.push_back(entry(options.dilation, axis, 1));
      before.push_back(entry(options.padding, axis, 0));
      after.push_back(entry(options.padding_after, axis, before[axis]));
    }
  }

  [[nodiscard]] int64_t position(int axis, int64_t window, int64_t tap) const {
    return window * stride[axis] + tap * dilation[axis] - before[axis];
  }

  [[nodiscard]] Shape counts(const Shape& image, bool ceil_mode = false) const {
    Shape result = Shape::filled(size.rank(), 0);
    for (int axis = 0; axis < size.rank(); ++axis) {
      const auto spare = [&](int64_t window) {
        return image[axis] + after[axis] - 1 - position(axis, window, size[axis] - 1);
      };
      int64_t& count = result[axis];
      // Counting down the room that is left cannot overflow, whatever the stride.
      for (int64_t room = spare(0); room >= 0; room -= stride[axis]) ++count;
      if (ceil_mode && spare(count - 1) > 0 && position(axis, count, 0) < image[axis]) ++count;
    }
    return result;
  }

  /// Calls `visit(tap, place)` for each element of a window that lies in the image.
  void for_each_tap(const Dims& window, const Shape& image,
                    const std::function<void(const Dims&, const Dims&)>& visit) const {
    for_each_index(size, [&](const Dims& tap) {
      Dims place;
      for (int axis = 0; axis < size.rank(); ++axis) {
        place.push_back(position(axis, window[axis], tap[axis]));
        if (place.back() < 0 || place.back() >= image[axis]) return;
      }
      visit(tap, place);
    });
  }

  Dims size;
  Dims stride;
  Dims dilation;
  Dims before;
  Dims after;
};

Expected sliding_windows(const Sample& sample) {
  const Array& x = sample.inputs[0];
  const int axis = sample.axis();
  const Dims& ints = sample.ints;
  const Windows windows({ints[1]}, ConvOptions{.stride = {ints[2]}, .dilation = {ints[3]}});
  const Shape shape = joined(x.shape.with(axis, windows.counts({x.shape[axis]})[0]), {ints[1]});
  return {generate(x.dtype, shape, [&](const Dims& index) {
    return x[index.range(0, x.shape.rank())
                 .with(axis, windows.position(0, index[axis], index[-1]))];
  })};
}

using ConvCase = Case<ConvOptions>;

/// Calls `visit(wide, filter, narrow)` with the indices of each product of a convolution from the
/// shape `wide` to the shape `narrow`.
void for_each_product(const Shape& wide, const Shape& weight, const Shape& narrow,
                      const ConvOptions& options,
                      const std::function<void(const Dims&, const Dims&, const Dims&)>& visit) {
  const Windows windows(spatial(weight), options);
  for_each_index(narrow, [&](const Dims& index) {
    const int64_t group = index[1] / (narrow[1] / options.groups);
    for (int64_t channel = 0; channel < weight[1]; ++channel) {
      windows.for_each_tap(spatial(index), spatial(wide), [&](const Dims& tap, const Dims& place) {
        visit(joined({index[0], group * weight[1] + channel}, place),
              joined({index[1], channel}, tap), index);
      });
    }
  });
}

Tensor bias_of(In in) { return in.tensors.size() > 2 ? in[2] : Tensor(); }

Sums from_bias(const Sample& sample, const Shape& shape) {
  Sums sums(sample.dtype, shape);
  if (sample.inputs.size() > 2)
    for_each_index(shape,
                   [&](const Dims& index) { sums.add(index, sample.inputs[2][{index[1]}]); });
  return sums;
}

Expected convolved(const Sample& sample, const ConvCase& with) {
  const Array& x = sample.inputs[0];
  const Array& w = sample.inputs[1];
  const Shape shape = joined({x.shape[0], w.shape[0]},
                             Windows(spatial(w.shape), with.options).counts(spatial(x.shape)));
  Sums sums = from_bias(sample, shape);
  for_each_product(x.shape, w.shape, shape, with.options,
                   [&](const Dims& from, const Dims& filter, const Dims& to) {
                     sums.add(to, x[from], w[filter]);
                   });
  return sums.result();
}

Expected convolved_back(const Sample& sample, const ConvCase& with) {
  const Array& x = sample.inputs[0];
  const Array& w = sample.inputs[1];
  const Shape shape = joined({x.shape[0], w.shape[1] * with.options.groups}, with.sizes);
  Sums sums = from_bias(sample, shape);
  for_each_product(shape, w.shape, x.shape, with.options,
                   [&](const Dims& to, const Dims& filter, const Dims& from) {
                     sums.add(to, x[from], w[filter]);
                   });
  return sums.result();
}

/// Calls `visit(index in the image, index in the columns)`, and gives the shape of the columns.
Shape for_each_entry(const Shape& image, const ConvCase& with,
                     const std::function<void(const Dims&, const Dims&)>& visit) {
  const Windows windows(with.sizes, with.options);
  const Shape counts = windows.counts(spatial(image));
  const int64_t taps = with.sizes.product();
  for_each_index(joined(image.range(0, 2), counts), [&](const Dims& index) {
    windows.for_each_tap(spatial(index), spatial(image), [&](const Dims& tap, const Dims& place) {
      visit(joined(index.range(0, 2), place),
            {index[0], index[1] * taps + flat(tap, with.sizes), flat(spatial(index), counts)});
    });
  });
  return {image[0], image[1] * taps, counts.product()};
}

Shape columns_shape(const ConvCase& with) {
  return for_each_entry(with.shapes.back(), with, [](const Dims&, const Dims&) {});
}

Expected unfolded(const Sample& sample, const ConvCase& with) {
  const Array& x = sample.inputs[0];
  Array columns = reference::filled(x.dtype, columns_shape(with), 0).exact;
  for_each_entry(x.shape, with, [&](const Dims& from, const Dims& to) {
    columns.values[columns.position(to)] = x[from];
  });
  return {columns};
}

/// The second input only gives the shape of the image.
Expected folded(const Sample& sample, const ConvCase& with) {
  Sums sums(sample.dtype, with.shapes[1]);
  for_each_entry(with.shapes[1], with,
                 [&](const Dims& to, const Dims& from) { sums.add(to, sample.inputs[0][from]); });
  return sums.result();
}

using PoolCase = Case<PoolOptions>;
using Places = std::vector<Dims>;

/// Calls `visit(index, places)` with the places in each window, and gives the result's shape.
Shape for_each_window(const PoolCase& with,
                      const std::function<void(const Dims&, const Places&)>& visit) {
  const Shape& image = with.shapes[0];
  const Windows windows(with.sizes, with.options, true);
  const Shape shape =
      joined(image.range(0, 2), windows.counts(spatial(image), with.options.ceil_mode));
  for_each_index(shape, [&](const Dims& index) {
    Places places;
    windows.for_each_tap(spatial(index), spatial(image), [&](const Dims&, const Dims& place) {
      places.push_back(joined(index.range(0, 2), place));
    });
    visit(index, places);
  });
  return shape;
}

template <bool GivesIndices>
Expected window_maxima(const Sample& sample, const PoolCase& with) {
  const Array& x = sample.inputs[0];
  std::vector<Number> found;
  const Shape shape = for_each_window(with, [&](const Dims&, const Places& places) {
    const auto best = std::ranges::max_element(places, {}, [&](const Dims& i) { return x[i]; });
    if (GivesIndices) {
      found.push_back(places.empty() ? -1 : flat(spatial(*best), spatial(x.shape)));
    } else {
      const Number least = is_floating(x.dtype) ? -infinity : lowest(x.dtype);
      found.push_back(places.empty() ? least : x[*best]);
    }
  });
  return {{GivesIndices ? int64 : x.dtype, shape, found}};
}

/// The elements of a window that `avg_pool` divides by, if it counts the padding.
int64_t padded_count(const PoolCase& with, const Dims& window) {
  const Windows windows(with.sizes, with.options, true);
  int64_t count = 1;
  for (int axis = 0; axis < window.rank(); ++axis) {
    int64_t taps = with.sizes[axis];
    const int64_t end = with.shapes[0][axis + 2] + windows.after[axis];
    while (windows.position(axis, window[axis], taps - 1) >= end) --taps;
    count *= taps;
  }
  return count;
}

template <bool Averages>
Expected window_sums(const Sample& sample, const PoolCase& with) {
  const Array& x = sample.inputs[0];
  DType dtype = real(x.dtype);
  if (!Averages && !is_floating(x.dtype)) dtype = is_unsigned_integer(x.dtype) ? uint64 : int64;
  Sums sums(dtype, for_each_window(with, [](const Dims&, const Places&) {}));
  for_each_window(with, [&](const Dims& index, const Places& places) {
    const Number count =
        with.options.count_padding ? padded_count(with, spatial(index)) : std::ssize(places);
    for (const Dims& place : places) sums.add(index, x[place], Averages ? 1 / count : 1);
  });
  return sums.result();
}

/// Each result is a sum over the whole input, whose weights are products of one factor an axis.
Expected separable(const Array& x, DType dtype, const Shape& shape,
                   const std::function<Number(int axis, int64_t to, int64_t from)>& factor) {
  std::vector<Array> factors;
  factors.reserve(static_cast<std::size_t>(shape.rank()));
  for (int axis = 0; axis < shape.rank(); ++axis) {
    factors.push_back(generate(float64, {shape[axis], x.shape[axis]},
                               [&](const Dims& i) { return factor(axis, i[0], i[1]); }));
  }
  Sums sums(dtype, shape);
  for_each_index(shape, [&](const Dims& to) {
    for_each_index(x.shape, [&](const Dims& from) {
      Number weight = 1;
      for (int axis = 0; const Array& each : factors) {
        weight *= each[{to[axis], from[axis]}];
        ++axis;
      }
      if (weight != 0) sums.add(to, x[from], weight);
    });
  });
  return sums.result();
}

Expected adaptive_means(const Sample& sample, const PoolCase& with) {
  const Array& x = sample.inputs[0];
  const Shape shape = joined(x.shape.range(0, 2), with.sizes);
  return separable(x, real(x.dtype), shape, [&](int axis, int64_t to, int64_t from) {
    const auto edge = [&](int64_t i) {
      return static_cast<Number>(i * x.shape[axis]) / shape[axis];
    };
    const Number start = std::floor(edge(to));
    const Number stop = std::ceil(edge(to + 1));
    return from >= start && from < stop ? 1 / (stop - start) : 0;
  });
}

Number kernel(Interpolation mode, Number offset, Number a) {
  const Number d = std::abs(offset);
  if (mode == Interpolation::nearest) return d < 0.5L ? 1 : 0;
  if (mode == Interpolation::linear) return d < 1 ? 1 - d : 0;
  if (d < 1) return (a + 2) * d * d * d - (a + 3) * d * d + 1;
  return d < 2 ? a * (d * d * d - 5 * d * d + 8 * d - 4) : 0;
}

/// Further outside an axis than any case reads.
constexpr int64_t far = 24;

/// A coordinate's rounding moves a result by a share of its neighbours' values, however small
/// their weights. So errors are measured against the largest ordinary value.
Expected against_neighbours(Expected expected) {
  std::ranges::fill(expected.scale, 4);
  return expected;
}

using ResizeCase = Case<ResizeOptions>;

Number source_of(const ResizeOptions& options, Number i, Number length, Number size, Number scale) {
  const Number centre = (i + 0.5L) / scale;
  switch (options.coordinates) {
    case Coordinates::half_pixel_symmetric: return centre - 0.5L + (length - size / scale) / 2;
    case Coordinates::pytorch_half_pixel: return size == 1 ? 0 : centre - 0.5L;
    case Coordinates::align_corners: return i == 0 ? 0 : i * (length - 1) / (length * scale - 1);
    case Coordinates::asymmetric: return i / scale;
    case Coordinates::tf_half_pixel_for_nn: return centre;
    default: return centre - 0.5L;
  }
}

Number nearest_to(Number x, Rounding rounding) {
  const Number fraction = x - std::floor(x);
  const bool goes_up = (rounding == Rounding::ceil && fraction > 0) ||
                       (rounding == Rounding::prefer_floor && fraction > 0.5L) ||
                       (rounding == Rounding::prefer_ceil && fraction >= 0.5L);
  return std::floor(x) + (goes_up ? 1 : 0);
}

Number resize_factor(const ResizeCase& with, int axis, int64_t to, int64_t from) {
  const ResizeOptions& options = with.options;
  const int64_t length = with.shapes[0][axis];
  const Number size = with.sizes[axis];
  const Number scale =
      options.scales.empty() ? size / length : options.scales.at(static_cast<std::size_t>(axis));
  if (scale == 1) return to == from ? 1 : 0;
  Number x = source_of(options, to, length, size, scale);
  if (options.mode == Interpolation::nearest) x = nearest_to(x, options.rounding);
  Number own = 0;
  Number all = 0;
  for (int64_t place = -far; place < length + far; ++place) {
    const int64_t inside = std::clamp<int64_t>(place, 0, length - 1);
    if (options.exclude_outside && inside != place) continue;
    const Number weight =
        kernel(options.mode, (place - x) * (options.antialias && scale < 1 ? scale : 1),
               options.cubic_coefficient);
    all += weight;
    own += inside == from ? weight : 0;
  }
  return own / all;
}

Expected resized(const Sample& sample, const ResizeCase& with) {
  const Array& x = sample.inputs[0];
  return against_neighbours(
      separable(x, x.dtype, with.sizes, std::bind_front(resize_factor, with)));
}

using SampleCase = Case<SampleOptions>;

/// The element that a place reads; outside the axis if it reads zero.
int64_t read_at(int64_t place, int64_t length, const SampleOptions& options) {
  if (options.outside == Outside::zeros) return place;
  if (options.outside == Outside::border || length == 1)
    return std::clamp<int64_t>(place, 0, length - 1);
  const int64_t repeats_edge = options.align_corners ? 0 : 1;
  while (place < 0 || place >= length)
    place = place < 0 ? -place - repeats_edge : 2 * (length - 1) + repeats_edge - place;
  return place;
}

Number sample_factor(Number unit, int64_t length, int64_t from, const SampleOptions& options) {
  Number x = options.align_corners ? (unit + 1) / 2 * (length - 1) : ((unit + 1) * length - 1) / 2;
  if (options.outside == Outside::border && std::abs(unit) > 1)
    x = std::clamp<Number>(x, 0, length - 1);
  Number weight = 0;
  for (int64_t place = -far; place < length + far; ++place) {
    if (read_at(place, length, options) == from) weight += kernel(options.mode, place - x, -0.75L);
  }
  return weight;
}

Expected sampled(const Sample& sample, const SampleCase& with) {
  const Array& x = sample.inputs[0];
  const Array& grid = sample.inputs[1];
  const int axes = x.shape.rank() - 2;
  const Shape shape = joined(x.shape.range(0, 2), grid.shape.range(1, axes + 1));
  Sums sums(x.dtype, shape);
  for_each_index(shape, [&](const Dims& to) {
    for_each_index(spatial(x.shape), [&](const Dims& from) {
      Number weight = 1;
      for (int axis = 0; axis < axes && weight != 0; ++axis) {
        const Number unit = grid[joined(joined({to[0]}, spatial(to)), {axes - 1 - axis})];
        weight *= sample_factor(unit, x.shape[axis + 2], from[axis], with.options);
      }
      sums.add(to, x[joined(to.range(0, 2), from)], weight);
    });
  });
  return against_neighbours(sums.result());
}

// clang-format off
OpCase grid_sample_row() {
  using enum Interpolation;
  using enum Outside;
  Cases<SampleOptions> cases{
      {{{2, 2, 5}, {2, 9, 1}}, {cubic, reflection}},
      {{{1, 2, 2, 3, 2}, {1, 2, 1, 3, 3}}, {linear, border}},
      {{{1, 1, 1, 3}, {1, 2, 2, 2}}, {linear, reflection, true}},
      {{{0, 2, 3, 3}, {0, 2, 2, 2}}}, {{{1, 2, 3, 3}, {1, 0, 2, 2}}}};
  for (const Interpolation mode : {nearest, linear, cubic}) {
    for (const Outside outside : {zeros, border, reflection})
      cases.push_back({{{1, 2, 3, 4}, {1, 2, 5, 2}}, {mode, outside, cases.size() % 2 == 0}});
  }
  OpCase op = row_of<SampleOptions>("grid_sample", floating, cases,
      [](In in, const SampleCase& c) { return grid_sample(in[0], in[1], c.options); }, sampled);
  // Odd multiples of 1/64 are exact in each dtype, and lie on no element and on no tie.
  op.samples = [ordinary = op.samples](DType dtype) {
    Samples samples = ordinary(dtype);
    Random random;
    for (Sample& sample : samples) {
      for (Number& unit : sample.inputs[1].values) unit = (2 * random.below(100) - 99) / 64.0L;
    }
    return samples;
  };
  return op;
}

std::vector<OpCase> convolution_rows() {
  const Cases<ConvOptions> forwards{
      {{{2, 2, 7}, {3, 2, 3}, {3}}},
      {{{1, 1, 40}, {2, 1, 16}}, {.stride = {8}}},
      {{{1, 2, 4, 5}, {2, 2, 3, 2}}, {.stride = {2, 1}, .padding = {1}}},
      {{{1, 4, 3, 5}, {2, 2, 2, 2}, {2}},
       {.stride = {2}, .padding = {0, 2}, .padding_after = {1, 0}, .dilation = {1, 3}, .groups = 2}},
      {{{2, 2, 3, 2, 2}, {1, 2, 2, 2, 2}}, {.stride = {2, 1, 1}, .padding = {1, 0, 1}}},
      {{{2, 3, 4, 5}, {3, 3, 1, 1}}, {.stride = {3}}},
      {{{2, 4, 8, 9}, {6, 2, 1, 1}}, {.groups = 2}},
      {{{1, 1, 2}, {2, 1, 1}}, {.stride = {10}, .padding = {5}, .padding_after = {0}}},
      // Depthwise.
      {{{1, 2, 4, 6}, {2, 1, 3, 3}, {2}}, {.stride = {2}, .padding = {1}, .groups = 2}},
      {{{2, 2, 14}, {2, 1, 3}}, {.stride = {5}, .dilation = {2}, .groups = 2}},
      {{{1, 3, 6, 11}, {3, 1, 5, 5}}, {.padding = {2}, .groups = 3}},
      {{{2, 2, 5}, {4, 1, 2}}, {.groups = 2}},
      {{{1, 2, 70}, {2, 1, 65}}, {.groups = 2}},
      // Empty.
      {{{0, 2, 4}, {3, 2, 2}}}, {{{2, 0, 4}, {3, 0, 2}, {3}}}, {{{1, 2, 4}, {0, 2, 2}}},
      {{{1, 2, 0}, {1, 2, 2}}, {.padding = {1}}}};
  const Cases<ConvOptions> backwards{
      {{{2, 2, 4}, {2, 3, 3}, {3}}, {}, {6}},
      {{{1, 2, 3}, {2, 1, 16}}, {.stride = {8}}, {32}},
      {{{1, 2, 3, 2}, {2, 2, 3, 3}}, {.stride = {2}, .padding = {1}, .output_padding = {1}}, {6, 4}},
      {{{1, 4, 2, 3}, {4, 2, 2, 3}, {4}},
       {.stride = {3, 2}, .padding = {-1, 2}, .padding_after = {1, -2}, .dilation = {2, 3}, .groups = 2},
       {6, 11}},
      {{{1, 4, 6}, {4, 3, 2}}, {.padding = {3}, .padding_after = {0}, .dilation = {2}, .groups = 2}, {5}},
      {{{2, 1, 2, 2, 2}, {1, 2, 2, 3, 1}}, {.stride = {2}}, {4, 5, 3}},
      {{{1, 2, 3, 3}, {2, 1, 3, 3}}, {.stride = {2}, .padding = {1}, .groups = 2}, {5, 5}},
      {{{1, 2, 3}, {2, 8, 5}}, {.stride = {3}, .padding = {-1}, .padding_after = {2}}, {10}},
      {{{2, 2, 2, 3}, {2, 8, 3, 2}},
       {.stride = {2, 1}, .padding = {1}, .dilation = {1, 2}, .groups = 2, .output_padding = {1, 0}},
       {4, 3}},
      {{{1, 1, 2, 1, 2}, {1, 8, 2, 3, 2}}, {.stride = {2}}, {4, 3, 4}},
      {{{0, 2, 4}, {2, 3, 2}}, {.stride = {2}}, {8}}, {{{1, 0, 4}, {0, 3, 2}}, {}, {5}}};
  const Cases<ConvOptions> blocks{
      {{{2, 2, 6}}, {}, {3}},
      {{{1, 2, 4, 3}}, {.stride = {2, 1}, .padding = {1, 0}, .dilation = {1, 2}}, {3, 2}},
      {{{1, 2, 3, 2, 3}}, {.padding_after = {0, 1, 0}}, {2, 2, 2}},
      {{{0, 2, 5}}, {.stride = {2}}, {2}}};
  Cases<ConvOptions> columns = blocks;
  for (ConvCase& each : columns) each.shapes = {columns_shape(each), each.shapes[0]};
  return {
      row("sliding_window", any,
          forms({{{{9}}, {0, 3, 1, 1}}, {{{2, 11}}, {-1, 3, 2, 1}}, {{{11, 2}}, {0, 3, 2, 1}},
                 {{{30}}, {0, 12, 5, 1}}, {{{30}}, {0, 5, 7, 1}}, {{{12}}, {0, 10, 1, 1}},
                 {{{2, 9, 2}}, {1, 3, 1, 2}}, {{{25}}, {0, 4, 2, 3}}, {{{25}}, {0, 4, 4, 2}},
                 {{{20}}, {0, 2, 1, 17}}, {{{4}}, {0, 4, INT64_MAX, 1}}, {{{4}}, {0, 1, 1, INT64_MAX}},
                 {{{0, 4}}, {1, 2, 1, 1}}, {{{1, 2, 1, 1, 5, 1, 2}}, {4, 3, 2, 1}}}),
          [](In in) {
            const Dims& ints = in.sample.ints;
            return sliding_window(in[0], ints[0], ints[1], ints[2], ints[3]);
          }, sliding_windows),
      row_of<ConvOptions>("conv", numeric, forwards,
          [](In in, const ConvCase& c) { return conv(in[0], in[1], bias_of(in), c.options); },
          convolved),
      row_of<ConvOptions>("conv_transpose", numeric, backwards,
          [](In in, const ConvCase& c) { return conv_transpose(in[0], in[1], bias_of(in), c.options); },
          convolved_back),
      row_of<ConvOptions>("unfold", any, blocks,
          [](In in, const ConvCase& c) { return unfold(in[0], c.sizes, c.options); }, unfolded, exact),
      row_of<ConvOptions>("fold", numeric, columns,
          [](In in, const ConvCase& c) { return fold(in[0], spatial(c.shapes[1]), c.sizes, c.options); },
          folded),
  };
}

std::vector<OpCase> pooling_rows() {
  const Cases<PoolOptions> windows{
      {{{2, 2, 7}}, {}, {2}},
      {{{1, 2, 5, 6}}, {.stride = {2}, .padding = {1}}, {3, 3}},
      {{{1, 1, 6, 7}}, {.stride = {2, 3}, .padding = {1}, .ceil_mode = true}, {3, 2}},
      {{{1, 1, 5, 9}},
       {.stride = {1, 5}, .padding = {1, 0}, .padding_after = {0, 2}, .dilation = {2, 1},
        .ceil_mode = true, .count_padding = false}, {2, 3}},
      {{{1, 1, 2}}, {.stride = {2}, .ceil_mode = true}, {3}},
      {{{1, 1, 3, 4, 4}}, {.stride = {1}}, {2, 3, 2}},
      {{{1, 1, 30}}, {.stride = {6}, .padding = {2}, .count_padding = false}, {12}},
      {{{2, 1, 11, 19}}, {.stride = {1, 2}}, {9, 10}},
      {{{0, 2, 4}}, {}, {2}}};
  Cases<PoolOptions> with_empty_windows = windows;
  with_empty_windows.push_back({{{1, 4, 4, 4}}, {.padding = {2}}, {2, 2}});
  const Cases<PoolOptions> adaptive{
      {{{2, 2, 7}}, {}, {3}}, {{{1, 2, 4, 5}}, {}, {1, 1}}, {{{1, 1, 3, 11}}, {}, {5, 2}},
      {{{1, 1, 2, 3, 4}}, {}, {2, 1, 2}}, {{{3, 6, 5}}, {}, {2}}, {{{0, 2, 4}}, {}, {3}}};
  return {
      row_of<PoolOptions>("max_pool", numeric, windows,
          [](In in, const PoolCase& c) { return max_pool(in[0], c.sizes, c.options); },
          window_maxima<false>, exact),
      row_of<PoolOptions>("max_pool_indices", numeric, with_empty_windows,
          [](In in, const PoolCase& c) { return max_pool_indices(in[0], c.sizes, c.options); },
          window_maxima<true>, exact, Smooth::nowhere),
      row_of<PoolOptions>("sum_pool", any, with_empty_windows,
          [](In in, const PoolCase& c) { return sum_pool(in[0], c.sizes, c.options); },
          window_sums<false>),
      row_of<PoolOptions>("avg_pool", any, with_empty_windows,
          [](In in, const PoolCase& c) { return avg_pool(in[0], c.sizes, c.options); },
          window_sums<true>),
      row_of<PoolOptions>("adaptive_avg_pool", any, adaptive,
          [](In in, const PoolCase& c) { return adaptive_avg_pool(in[0], c.sizes); }, adaptive_means),
  };
}

std::vector<OpCase> resampling_rows() {
  using enum Interpolation;
  using enum Coordinates;
  const Cases<ResizeOptions> blended{
      {{{1, 2, 3, 4}}, {}, {1, 2, 5, 3}},
      {{{4, 5}}, {cubic, align_corners}, {7, 1}},
      {{{4, 5}}, {.mode = cubic, .coordinates = asymmetric, .cubic_coefficient = -0.5,
                  .exclude_outside = true}, {9, 3}},
      {{{4, 5}}, {cubic, pytorch_half_pixel}, {1, 8}},
      {{{4, 5}}, {.coordinates = half_pixel_symmetric, .scales = {0.6, 2.3}}, {2, 11}},
      {{{4, 5}}, {.coordinates = align_corners, .scales = {0.6, 0.7}}, {2, 3}},
      {{{3, 14}}, {.antialias = true}, {4, 3}},
      {{{17, 9}}, {.mode = cubic, .exclude_outside = true, .antialias = true}, {17, 4}},
      {{{3, 4}}, {}, {0, 2}}, {{{0, 4}}, {}, {0, 2}}, {{Shape{}}, {}, {}}};
  const Cases<ResizeOptions> picked{
      {{{1, 2, 2, 3}}, {nearest, asymmetric, Rounding::floor}, {1, 2, 4, 6}},
      {{{4, 8}}, {nearest, half_pixel, Rounding::prefer_floor}, {2, 3}},
      {{{4, 8}}, {nearest, half_pixel, Rounding::prefer_ceil}, {2, 3}},
      {{{4, 3}}, {nearest, align_corners, Rounding::ceil}, {7, 4}},
      {{{2, 8}}, {nearest, tf_half_pixel_for_nn}, {2, 3}}};
  const auto run = [](In in, const ResizeCase& c) { return resize(in[0], c.sizes, c.options); };
  return {row_of<ResizeOptions>("resize", floating, blended, run, resized),
          row_of<ResizeOptions>("resize_nearest", any, picked, run, resized, exact),
          grid_sample_row()};
}
// clang-format on

}  // namespace

std::vector<OpCase> spatial_rows() {
  std::vector<OpCase> all;
  for (const auto rows : {convolution_rows, pooling_rows, resampling_rows}) {
    for (OpCase& op : rows()) all.push_back(std::move(op));
  }
  return all;
}

}  // namespace rt::test::rows
