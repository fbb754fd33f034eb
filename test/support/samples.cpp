#include "support/samples.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

namespace rt::test {
namespace {

/// Around the widths of vectors, unrolled loops and tiles.
constexpr std::array lengths{1, 3, 4, 7, 8, 9, 16, 31, 32, 33, 65, 255, 256, 257, 1025};
/// More than one block of a reduction, and enough to share among threads.
constexpr int long_axis = 2 * 16384 + 5;

void append(Samples& samples, const Samples& more) {
  samples.insert(samples.end(), more.begin(), more.end());
}

/// Values of the dtype, and their negatives.
std::vector<Number> with_negatives(DType dtype, const std::vector<Number>& magnitudes) {
  std::vector<Number> values;
  for (const Number magnitude : magnitudes) {
    values.push_back(fit(dtype, magnitude));
    values.push_back(fit(dtype, -magnitude));
  }
  return values;
}

std::vector<Number> special_values(DType dtype) {
  if (dtype == bool_) return {0, 1};
  const Number top = highest(dtype);
  if (is_integer(dtype)) {
    const Number width = 8 * size_of(dtype);
    return with_negatives(dtype, {0, 1, 2, 7, width - 1, width, width + 1, 256, top, top + 1});
  }
  const Number subnormal = ulp(dtype, 0);
  const Number normal = subnormal / ulp(dtype, 1);
  return with_negatives(dtype, {0, subnormal, normal, 0.5, 1, 2, 3, top, infinity, not_a_number});
}

/// Special values, ties, the limits of other dtypes and of `exp`, and a spread of magnitudes.
Array edge_values(DType dtype) {
  std::vector<Number> edges{127, 128, 255, 257, 2049, 2051, 65504, 65519, 65520};
  for (const int power : {15, 16, 24, 31, 32, 53, 63}) {
    const Number limit = std::ldexp(1.0L, power);
    // The last two lie just past a tie, and go wrong if they are rounded twice.
    edges.insert(edges.end(), {limit - 1, limit, limit + 1, limit + limit / 256 + 1,
                               limit + std::floor(limit * 0x1p-24L) + 1});
  }
  if (is_floating(dtype)) {
    constexpr Number pi = std::numbers::pi_v<Number>;
    edges.insert(edges.end(), {1e-40L,
                               0x1p-25L,
                               1e-4L,
                               0.5L - 0x1p-25L,
                               1.5,
                               2.5,
                               0x1p23L - 0.5L,
                               0x1p64L,
                               1 + 0x1p-11L + 0x1p-40L,
                               1 + 0x1p-8L + 0x1p-40L,
                               pi / 2,
                               pi,
                               100 * pi,
                               9.1L,
                               20,
                               87.5,
                               88.7L,
                               88.8L,
                               103,
                               104,
                               709,
                               745});
  }
  std::vector<Number> values = with_negatives(dtype, edges);
  for (const Number value : special_values(dtype)) values.push_back(value);
  Random random;
  for (int i = 0; i < 500; ++i) values.push_back(random.spread(dtype));
  return {dtype, {values.size()}, values};
}

/// Two arrays that hold every pair of special values.
std::vector<Array> special_pairs(DType dtype) {
  const std::vector<Number> values = special_values(dtype);
  const Array column{dtype, {values.size(), 1}, values};
  const Array row{dtype, {values.size()}, values};
  const Shape shape{values.size(), values.size()};
  return {generate(dtype, shape, [&](const Dims& index) { return column[index]; }),
          generate(dtype, shape, [&](const Dims& index) { return row[index]; })};
}

/// Rows with one special value each, at different places, and rows of nothing but one value.
Array special_rows(DType dtype) {
  std::vector<Number> specials{0, lowest(dtype), highest(dtype)};
  if (is_floating(dtype)) specials = {-0.0L, ulp(dtype, 0), infinity, -infinity, not_a_number};
  constexpr int columns = 37;
  Random random;
  return generate(dtype, {specials.size(), 5, columns}, [&](const Dims& index) {
    const bool is_special = index[1] == 4 || index[2] == 12 * index[1];
    return is_special ? specials[static_cast<std::size_t>(index[0])] : random.ordinary(dtype);
  });
}

std::vector<Form> one_axis_forms() {
  std::vector<Form> forms{{{{1}}, {0}},        {{{3, 4, 5}}, {0}},   {{{3, 4, 5}}, {1}},
                          {{{3, 4, 5}}, {-1}}, {{{0, 3}}, {1}},      {{{4, 1}}, {1}},
                          {{{67, 35}}, {0}},   {{{long_axis}}, {0}}, {{{2, 16385}}, {1}},
                          {{{16385, 2}}, {0}}};
  for (const int length : lengths) forms.push_back({{{2, length}}, {1}});
  return forms;
}

std::vector<Form> axis_set_forms() {
  std::vector<Form> forms = one_axis_forms();
  forms.push_back({{Shape{}}});
  forms.push_back({{{130, 2, 131}}, {-1, 0}});
  for (unsigned set = 0; set < 16; ++set) {
    Axes axes;
    for (int axis = 0; axis < 4; ++axis) {
      if ((set >> axis & 1U) != 0) axes.push_back(axis);
    }
    forms.push_back({{{2, 3, 2, 5}}, axes});
  }
  return forms;
}

Samples reduction_samples(DType dtype, const std::vector<Form>& forms) {
  Samples samples = samples_of(dtype, forms);
  for (const int axis : {1, 2}) {
    samples.push_back({.inputs = {special_rows(dtype)}, .ints = {axis}, .is_special = true});
  }
  for (std::size_t i = 0; i < samples.size(); i += 2) samples[i].reduced = keepdims;
  return samples;
}

/// Replaces input `position` with indices of every integer dtype in turn, negative ones included.
Samples with_indices(Samples samples, std::size_t position, std::int64_t (*bound)(const Sample&)) {
  const DTypes dtypes = dtypes_of(Domain::integer);
  Random random;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    Sample& sample = samples[i];
    const DType dtype = dtypes[(i + static_cast<std::size_t>(sample.dtype)) % dtypes.size()];
    const auto size = static_cast<std::int64_t>(std::min<Number>(bound(sample), highest(dtype)));
    sample.inputs[position] = generate(dtype, sample.inputs[position].shape, [&](const Dims&) {
      const std::int64_t index = random.below(size);
      return is_signed_integer(dtype) && random.one_in(3) ? -1 - index : index;
    });
  }
  return samples;
}

Samples indexing_samples(DType dtype, const std::vector<Form>& forms) {
  return with_indices(samples_of(dtype, forms), 1,
                      [](const Sample& sample) { return sample.inputs[0].shape[sample.axis()]; });
}

/// Each unary sample, for each dtype of `targets`.
Samples conversion_samples(DType dtype, const DTypes& targets) {
  Samples samples;
  for (const DType target : targets) {
    Samples some = samples_of(dtype, {{{Shape{}}}, {{{0}}}, {{{3, 11}}}});
    some.push_back({.inputs = {edge_values(dtype)}, .is_special = true});
    for (Sample& sample : some) sample.dtype = target;
    append(samples, some);
  }
  return samples;
}

}  // namespace

std::int64_t Random::below(std::int64_t bound) {
  return static_cast<std::int64_t>(engine_() % static_cast<std::uint64_t>(bound));
}

Number Random::signed_fraction() {
  const std::uint64_t bits = engine_();
  const Number magnitude = 1 + static_cast<Number>(bits >> 1) * 0x1p-63L;
  return (bits & 1U) != 0 ? -magnitude : magnitude;
}

Number Random::ordinary(DType dtype) {
  if (dtype == bool_) return below(2);
  if (is_integer(dtype)) return one_in(3) ? from_word(dtype, engine_()) : fit(dtype, below(14) - 3);
  const Number scale = static_cast<Number>(1 << below(4)) / 4;
  return fit(dtype, signed_fraction() * scale);
}

Array Random::ordinary(DType dtype, const Shape& shape) {
  return generate(dtype, shape, [&](const Dims&) { return ordinary(dtype); });
}

Number Random::spread(DType dtype) {
  if (!is_floating(dtype)) {
    const std::int64_t shift = below(64);
    return fit(dtype, static_cast<std::int64_t>(engine_()) >> shift);
  }
  const int reach = one_in(2) ? 7 : std::ilogb(highest(dtype));
  const int exponent = static_cast<int>(below(2 * std::int64_t{reach})) - reach;
  return fit(dtype, std::ldexp(signed_fraction(), exponent));
}

Samples samples_of(DType dtype, const std::vector<Form>& forms) {
  Random random;
  Samples samples;
  for (const Form& form : forms) {
    Sample sample{.inputs = {}, .ints = form.ints, .dtype = dtype};
    for (const Shape& shape : form.shapes) sample.inputs.push_back(random.ordinary(dtype, shape));
    samples.push_back(std::move(sample));
  }
  return samples;
}

Samples unary_samples(DType dtype) {
  std::vector<Form> forms{{{Shape{}}}, {{{0}}},     {{{2, 0, 3}}},
                          {{{3, 5}}},  {{{9, 35}}}, {{{2, 1, 2, 1, 2, 1, 2, 3}}}};
  for (const int length : lengths) forms.push_back({{{length}}});
  if (dtype == float32) forms.push_back({{{long_axis}}});
  Samples samples = samples_of(dtype, forms);
  samples.push_back({.inputs = {edge_values(dtype)}, .is_special = true});
  return samples;
}

Samples binary_samples(DType dtype) {
  std::vector<Form> forms{{{{}, {}}},           {{{0}, {0}}},      {{{2, 0}, {2, 1}}},
                          {{{3, 5}, {3, 5}}},   {{{3, 5}, {}}},    {{{}, {9}}},
                          {{{3, 1}, {1, 9}}},   {{{5, 35}, {35}}}, {{{5, 1}, {5, 35}}},
                          {{{2, 1, 4}, {3, 1}}}};
  for (const int length : lengths) forms.push_back({{{length}, {length}}});
  if (dtype == float32) forms.push_back({{{3, long_axis}, {long_axis}}});
  Samples samples = samples_of(dtype, forms);
  samples.push_back({.inputs = special_pairs(dtype), .is_special = true});

  const std::vector<Number> specials = special_values(dtype);
  const Array tensor{dtype, {specials.size()}, specials};
  for (const Number value : specials) {
    const Array number{dtype, {}, {value}};
    samples.push_back({.inputs = {number, tensor}, .number = 0, .is_special = true});
    samples.push_back({.inputs = {tensor, number}, .number = 1, .is_special = true});
  }
  Samples ordinary = samples_of(dtype, {{{{}, {5}}}, {{{5}, {}}}});
  ordinary[0].number = 0;
  ordinary[1].number = 1;
  append(samples, ordinary);
  return samples;
}

Samples clip_samples(DType dtype) {
  Samples samples = samples_of(dtype, {{{{3, 9}, {}, {9}}},
                                       {{{35}, {35}, {}}},
                                       {{{}, {}, {}}},
                                       {{{0, 2}, {2}, {}}},
                                       {{{2, 1, 4}, {3, 1}, {4}}}});
  samples[0].number = 1;
  samples[1].number = 2;
  std::vector<Array> specials = special_pairs(dtype);
  specials.push_back({dtype, {}, {fit(dtype, 2)}});
  samples.push_back({.inputs = specials, .is_special = true});
  return samples;
}

Samples where_samples(DType dtype) {
  Samples samples = clip_samples(dtype);
  Random random(2);
  for (Sample& sample : samples) {
    if (sample.is_special) sample.inputs[2] = sample.inputs[0];
    sample.inputs[0] = random.ordinary(bool_, sample.inputs[0].shape);
  }
  return samples;
}

Samples cast_samples(DType dtype) { return conversion_samples(dtype, dtypes_of(Domain::any)); }

Samples bitcast_samples(DType dtype) {
  DTypes targets = dtypes_of(Domain::numeric);
  std::erase_if(targets, [&](DType target) { return size_of(target) != size_of(dtype); });
  return conversion_samples(dtype, targets);
}

Samples sum_samples(DType dtype) {
  std::vector<Form> forms = axis_set_forms();
  forms.insert(forms.end(), {{{{0}}, {0}}, {{{3, 0}}, {1}}, {{{2, 0, 3}}, {0, 1}}});
  return reduction_samples(dtype, forms);
}

Samples prod_samples(DType dtype) {
  Samples samples = sum_samples(dtype);
  // Floats near 1 do not overflow in any order, and odd integers never wrap to 0.
  for (Sample& sample : samples) {
    for (Number& x : sample.inputs[0].values) {
      if (is_floating(dtype) && std::isfinite(x) && x != 0) {
        x = fit(dtype, std::copysign(1 + x / 256, x));
      } else if (is_integer(dtype) && !sample.is_special) {
        x = from_word(dtype, to_word(x) | 1U);
      }
    }
  }
  return samples;
}

Samples extreme_samples(DType dtype) { return reduction_samples(dtype, axis_set_forms()); }

Samples search_samples(DType dtype) { return reduction_samples(dtype, one_axis_forms()); }

Samples softmax_samples(DType dtype) {
  Samples samples = search_samples(dtype);
  append(samples, samples_of(dtype, {{{{3, 0}}, {1}}}));
  const Array large{dtype, {2, 3}, {1024, 1016, -1024, -1024, -1032, -infinity}};
  samples.push_back({.inputs = {large}, .ints = {1}, .is_special = true});
  return samples;
}

Samples matmul_samples(DType dtype) {
  std::vector<Form> forms{
      {{{1, 1}, {1, 1}}},    {{{3, 4}, {4, 5}}},       {{{7}, {7}}},
      {{{3, 7}, {7}}},       {{{7}, {2, 7, 3}}},       {{{2, 3, 4}, {2, 4, 2}}},
      {{{2, 3, 4}, {4, 5}}}, {{{3, 4}, {2, 4, 5}}},    {{{2, 1, 2, 3}, {3, 3, 2}}},
      {{{0, 3}, {3, 2}}},    {{{2, 3}, {3, 0}}},       {{{1, 2, 0}, {1, 0, 2}}},
      {{{0, 2, 3}, {3, 2}}}, {{{9, 1}, {1, 19}}},      {{{1, 67}, {67, 35}}},
      {{{35, 67}, {67, 1}}}, {{{2, 1100}, {1100, 3}}}, {{{13, 21}, {21, 33}}}};
  forms.push_back({{{2, 1, 1, 2, 1, 1, 2, 3}, {3, 1, 3, 2}}});
  if (dtype == float32 || dtype == float64) {
    for (const int rows : {2, 5, 6, 7, 12}) {
      for (const int columns : {7, 8, 15, 16, 17, 32}) forms.push_back({{{rows, 9}, {9, columns}}});
    }
    forms.insert(forms.end(), {{{{50, 530}, {530, 19}}},
                               {{{263, 5}, {5, 70}}},
                               {{{1, 9}, {9, 123}}},
                               {{{3, 300}, {300, 59}}},
                               {{{7, 9}, {9, 1100}}},
                               {{{3, 20, 33}, {3, 33, 40}}}});
  }
  Samples samples = samples_of(dtype, forms);
  Random random;
  samples.push_back(
      {.inputs = {special_rows(dtype), random.ordinary(dtype, {37, 3})}, .is_special = true});
  return samples;
}

Samples take_samples(DType dtype) {
  return indexing_samples(dtype, {{{{5}, {}}, {0}},
                                  {{{5}, {0}}, {0}},
                                  {{{300}, {257}}, {0}},
                                  {{{4, 9}, {6}}, {0}},
                                  {{{4, 9}, {2, 3}}, {-1}},
                                  {{{2, 3, 4}, {5}}, {1}},
                                  {{{3, 0}, {2}}, {0}},
                                  {{{40, 35}, {33}}, {0}}});
}

Samples take_along_axis_samples(DType dtype) {
  return indexing_samples(dtype, {{{{5}, {9}}, {0}},
                                  {{{3, 5}, {3, 0}}, {1}},
                                  {{{33, 10}, {33, 1}}, {-1}},
                                  {{{4, 9}, {6, 9}}, {0}},
                                  {{{4, 9}, {1, 3}}, {1}},
                                  {{{1, 9}, {4, 3}}, {1}},
                                  {{{2, 3, 4}, {2, 5, 1}}, {1}},
                                  {{{300}, {1025}}, {0}}});
}

Samples scatter_samples(DType dtype) {
  return indexing_samples(dtype, {{{{5}, {9}, {9}}, {0}},
                                  {{{3, 5}, {3, 0}, {3, 0}}, {1}},
                                  {{{33, 10}, {33, 1}, {33, 1}}, {-1}},
                                  {{{4, 9}, {6, 9}, {6, 9}}, {0}},
                                  {{{4, 9}, {6, 1}, {6, 9}}, {0}},
                                  {{{4, 9}, {1, 3}, {}}, {1}},
                                  {{{2, 3, 4}, {2, 5, 1}, {5, 4}}, {1}},
                                  {{{7}, {1025}, {1025}}, {0}},
                                  {{{5, 300}, {70, 1}, {70, 300}}, {0}}});
}

Samples one_hot_samples(DType dtype) {
  const Samples samples =
      samples_of(dtype, {{{Shape{}}, {3}}, {{{0}}, {3}}, {{{9}}, {1}}, {{{3, 5}}, {35}}});
  return with_indices(samples, 0, [](const Sample& sample) { return sample.ints[0]; });
}

}  // namespace rt::test
