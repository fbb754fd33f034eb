#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <numeric>
#include <string_view>
#include <vector>

#include <rt/ops/array.hpp>

#include "support/op_rows.hpp"

/// The rows for <rt/ops/array.hpp>.
namespace rt::test::rows {
namespace {

using Line = std::vector<Number>;
using Given = const Sample&;
constexpr Smooth nowhere = Smooth::nowhere;

/// The forms, and rows with NaN, infinities, signed zeros and extremes along axis `ints[0]`.
std::function<Samples(DType)> with_specials(const std::vector<Form>& list, const Dims& ints) {
  return [=](DType dtype) {
    const Line values = is_floating(dtype) ? Line{0.0L,         -0.0L,         1,
                                                  -1,           infinity,      -infinity,
                                                  not_a_number, -not_a_number, ulp(dtype, 0)}
                                           : Line{0, 1, lowest(dtype), highest(dtype)};
    Random random;
    Samples samples = samples_of(dtype, list);
    const Array x = generate(dtype, {5, 45}, [&](const Dims&) { return random.pick(values); });
    samples.push_back({.inputs = {x}, .ints = ints, .dtype = dtype, .is_special = true});
    return samples;
  };
}

/// An array of `shape`, with the element of the first input at each `source` index.
Expected rearranged(Given sample, const Shape& shape, const std::function<Dims(Dims)>& source) {
  const Array& x = sample.inputs[0];
  return {generate(x.dtype, shape, [&](const Dims& index) { return x[source(index)]; })};
}

/// `f` of each line of the first input along axis `ints[0]`, which gives `length` numbers.
Array each_line(Given sample, DType dtype, std::int64_t length,
                const std::function<Line(Line)>& f) {
  const Array& x = sample.inputs[0];
  const int axis = sample.axis();
  Array result = reference::filled(dtype, x.shape.with(axis, length), 0).exact;
  for_each_index(x.shape.with(axis, 1), [&](const Dims& start) {
    Line line;
    for (std::int64_t i = 0; i < x.shape[axis]; ++i) line.push_back(x[start.with(axis, i)]);
    for (std::int64_t i = 0; const Number value : f(line))
      result.values[result.position(start.with(axis, i++))] = value;
  });
  return result;
}

std::int64_t length_of(Given sample) { return sample.inputs[0].shape[sample.axis()]; }
std::int64_t modulo(std::int64_t a, std::int64_t b) { return (a % b + b) % b; }
bool is_before(Number a, Number b) { return !std::isnan(a) && (std::isnan(b) || a < b); }

/// The index from `first` to `last` that `i` stands for.
std::int64_t folded(Border border, std::int64_t i, std::int64_t first, std::int64_t last) {
  if (border == Border::edge || first == last) return std::clamp(i, first, last);
  if (border == Border::wrap) return first + modulo(i - first, last - first + 1);
  while (i < first || i > last) i = 2 * std::clamp(i, first, last) - i;
  return i;
}

/// `ints` holds the widths before each axis, and then those after.
template <Border Kind>
Expected padded(Given sample) {
  const Array& x = sample.inputs[0];
  const int rank = x.shape.rank();
  const Dims before = sample.ints.range(0, rank);
  const Dims after = sample.ints.range(rank, 2 * rank);
  Shape shape = x.shape;
  for (int axis = 0; axis < rank; ++axis) shape[axis] += before[axis] + after[axis];
  return {generate(x.dtype, shape, [&](Dims index) {
    for (int axis = 0; axis < rank; ++axis) {
      const std::int64_t first = std::max<std::int64_t>(-before[axis], 0);
      const std::int64_t last = x.shape[axis] - 1 + std::min<std::int64_t>(after[axis], 0);
      const std::int64_t i = index[axis] - before[axis];
      if (Kind == Border::constant && (i < first || i > last)) return sample.inputs[1].values[0];
      index[axis] = folded(Kind, i, first, last);
    }
    return x[index];
  })};
}

template <Border Kind>
OpCase pad_row(const char* name) {
  std::vector<Form> list{{{Shape{}, {}}},
                         {{{4}, {}}, {2, 3}},
                         {{{3}, {}}, {9, 4}},
                         {{{1, 2}, {}}, {2, 3, 3, 2}},
                         {{{4, 5}, {}}, {-1, 2, 3, -2}},
                         {{{0, 2}, {}}, {0, 1, 0, 1}},
                         {{{2, 1, 2, 2}, {}}, {1, 1, 0, 1, 0, 1, 1, 1}},
                         {{{2, 9, 33}, {}}, {0, 1, 1, 0, 1, 1}}};
  if (Kind == Border::constant) {
    list.insert(list.end(), {{{{0}, {}}, {1, 2}}, {{{3}, {}}, {-5, 7}}, {{{3}, {}}, {4, -5}}});
  }
  const auto run = [](In in) {
    const Dims& ints = in.sample.ints;
    return pad(in[0], ints.range(0, in[0].rank()), ints.range(in[0].rank(), ints.rank()), Kind,
               in[1]);
  };
  return row(name, any, forms(list), run, padded<Kind>);
}

template <bool IsLower>
Expected triangle(Given sample) {
  const Array& x = sample.inputs[0];
  return {generate(x.dtype, x.shape, [&](const Dims& index) {
    const std::int64_t diagonal = index[-1] - index[-2];
    const bool is_kept = IsLower ? diagonal <= sample.ints[0] : diagonal >= sample.ints[0];
    return is_kept ? x[index] : 0;
  })};
}

Expected tiled(Given sample) {
  const Shape& old = sample.inputs[0].shape;
  Shape shape = Shape::filled(std::max(old.rank(), sample.ints.rank()), 1);
  for (const Dims& factors : {old, sample.ints}) {
    for (int axis = -factors.rank(); axis < 0; ++axis) shape[axis] *= factors[axis];
  }
  return rearranged(sample, shape, [&](Dims index) {
    for (int axis = -old.rank(); axis < 0; ++axis) index[axis] %= old[axis];
    return index;
  });
}

/// `ints` holds the axis, and the count if it is not the whole axis.
template <Order Direction, bool GivesPlaces>
Expected sorted(Given sample) {
  const std::int64_t count = sample.ints.rank() > 1 ? sample.ints[1] : length_of(sample);
  return {each_line(sample, GivesPlaces ? int64 : sample.dtype, count, [&](const Line& line) {
    std::vector<std::size_t> places(line.size());
    std::ranges::iota(places, 0);
    std::ranges::sort(places, [&](std::size_t a, std::size_t b) {
      if (is_before(line[a], line[b])) return Direction == Order::ascending;
      return is_before(line[b], line[a]) ? Direction == Order::descending : a < b;
    });
    Line result;
    for (const std::size_t place : std::span(places).first(static_cast<std::size_t>(count)))
      result.push_back(GivesPlaces ? static_cast<Number>(place) : line[place]);
    return result;
  })};
}

/// A sorted vector and values, with many that are equal.
Samples bisection_samples(DType dtype) {
  const Array pool = with_specials({}, {})(dtype)[0].inputs[0];
  Samples samples =
      samples_of(dtype, {{{{0}, {3}}}, {{{1}, {}}}, {{{8}, {2, 0}}}, {{{37}, {3, 9}}}});
  samples.push_back({{{dtype, {32}, {pool.values.begin(), pool.values.begin() + 32}}, pool}});
  for (Sample& sample : samples) std::ranges::sort(sample.inputs[0].values, is_before);
  return samples;
}

template <Side Which>
Expected places_in_sorted(Given sample) {
  return reference::map(int64, sample.inputs[1], [&](Number value) -> Number {
    return std::ranges::count_if(sample.inputs[0].values, [&](Number element) {
      return Which == Side::left ? is_before(element, value) : !is_before(value, element);
    });
  });
}

/// `ints` holds the axis, and whether the initial value is included.
template <bool Adds>
Expected running(Given sample) {
  DType dtype = sample.dtype;
  if (!is_floating(dtype)) dtype = is_unsigned_integer(dtype) ? uint64 : int64;
  const auto totals = [&](bool of_magnitudes) {
    return each_line(sample, dtype, length_of(sample) + sample.ints[1], [&](Line line) {
      for (Number& term : line) term = of_magnitudes ? std::abs(term) : term;
      for (std::size_t i = 1; i < line.size(); ++i)
        line[i] = (Adds ? reference::add : reference::multiply)(dtype, line[i - 1], line[i]);
      if (sample.ints[1] == 1) line.insert(line.begin(), Adds ? 0 : 1);
      return line;
    });
  };
  return {totals(false), is_floating(dtype) ? totals(true).values : Line{}};
}

/// `f` of the elements that each result of a reduction over the axes `ints` stands for.
Expected each_group(Given sample, DType dtype, const std::function<Number(const Line&)>& f) {
  const Array& x = sample.inputs[0];
  Array result{dtype, x.shape, {}};
  for (const std::int64_t axis : sample.ints) result.shape[axis] = 1;
  std::vector<Line> groups(static_cast<std::size_t>(result.shape.product()));
  for_each_index(x.shape,
                 [&](const Dims& index) { groups[result.position(index)].push_back(x[index]); });
  for (const Line& group : groups) result.values.push_back(f(group));
  return {result};
}

Number truths(const Line& line) { return std::ssize(line) - std::ranges::count(line, 0); }

Number variance(const Line& line, Number correction) {
  const auto count = static_cast<Number>(line.size());
  const Number mean = std::accumulate(line.begin(), line.end(), 0.0L) / count;
  Number total = 0;
  for (const Number value : line) total += (value - mean) * (value - mean);
  return count > correction ? total / (count - correction) : not_a_number;
}

Samples truth_samples(DType dtype) {
  Samples samples = with_specials({{{Shape{}}},
                                   {{{3, 0}}, {1}},
                                   {{{0, 3}}, {1}},
                                   {{{9, 2}}, {-1}},
                                   {{{2, 9, 2}}, {0, 2}},
                                   {{{3, 70}}}},
                                  {0})(dtype);
  Random random;
  for (Sample& sample : samples) {
    for (Number& value : sample.inputs[0].values) value = random.one_in(2) ? 0 : value;
  }
  return samples;
}

template <Combine How>
Number combined(DType dtype, Number old, Number update) {
  const DType wide = widened(dtype);
  if (How == Combine::add) return fit(wide, reference::add(wide, old, update));
  if (How == Combine::multiply) return fit(wide, reference::multiply(wide, old, update));
  if (How == Combine::replace) return update;
  return (How == Combine::max ? reference::maximum : reference::minimum)(wide, old, update);
}

template <Combine How>
OpCase scatter_row(const char* name) {
  const auto samples = [](DType dtype) {
    Samples all = scatter_samples(dtype);
    all.pop_back();
    const Array specials = with_specials({}, {})(dtype)[0].inputs[0];
    Random random;
    const Array indices =
        generate(int8, specials.shape, [&](const Dims&) { return random.below(45); });
    all.push_back({{specials, indices, specials}, {1}, dtype, dropdims, {}, true});
    return all;
  };
  return row(
      name, any, samples,
      [](In in) { return scatter(in[0], in[1], in[2], in.sample.ints[0], How); },
      [](Given sample) {
        Array x = sample.inputs[0];
        const Array& indices = sample.inputs[1];
        const int axis = sample.axis();
        for_each_index(broadcast(x.shape.with(axis, 1), indices.shape), [&](const Dims& index) {
          const auto place = modulo(static_cast<std::int64_t>(indices[index]), x.shape[axis]);
          Number& element = x.values[x.position(index.with(axis, place))];
          element = combined<How>(x.dtype, element, sample.inputs[2][index]);
        });
        return Expected{x};
      });
}

/// The second input holds coordinates, and `ints` the number of batch axes.
std::function<Samples(DType)> with_coordinates(const std::vector<Form>& list) {
  return [list](DType dtype) {
    Samples samples = samples_of(dtype, list);
    Random random;
    for (Sample& sample : samples) {
      // Each fits every axis, since some layouts repeat one coordinate.
      const std::int64_t size = std::ranges::min(sample.inputs[0].shape);
      sample.inputs[1] = generate(int16, sample.inputs[1].shape,
                                  [&](const Dims&) { return random.below(2 * size) - size; });
    }
    return samples;
  };
}

/// For each element that the coordinates pick, its position in the first input.
Array picked_positions(Given sample) {
  const Array& x = sample.inputs[0];
  const Array& indices = sample.inputs[1];
  const int outer = indices.shape.rank() - 1;
  const auto batch = static_cast<int>(sample.ints[0]);
  Shape shape = indices.shape.range(0, outer);
  for (auto axis = batch + indices.shape.back(); axis < x.shape.rank(); ++axis)
    shape.push_back(x.shape[axis]);
  return generate(int64, shape, [&](const Dims& index) {
    Dims source = index.range(0, batch);
    Dims coordinate = index.range(0, outer);
    for (coordinate.push_back(0); coordinate[-1] < indices.shape.back(); ++coordinate[-1])
      source.push_back(
          modulo(static_cast<std::int64_t>(indices[coordinate]), x.shape[source.rank()]));
    for (const std::int64_t i : index.range(outer, index.rank())) source.push_back(i);
    return x.position(source);
  });
}

template <Combine How>
Expected scattered_nd(Given sample) {
  Array x = sample.inputs[0];
  const Array positions = picked_positions(sample);
  for_each_index(positions.shape, [&](const Dims& index) {
    Number& element = x.values[static_cast<std::size_t>(positions[index])];
    element = combined<How>(x.dtype, element, sample.inputs[2][index]);
  });
  return {x};
}

/// A term for every value of every letter. The last of `letters` is the output.
Expected sum_of_products(Given sample, const std::vector<std::string_view>& letters) {
  std::map<char, std::int64_t> sizes;
  for (std::size_t i = 0; i < sample.inputs.size(); ++i) {
    for (int axis = 0; const char letter : letters[i]) {
      std::int64_t& size = sizes.try_emplace(letter, 1).first->second;
      size = size == 1 ? sample.inputs[i].shape[axis] : size;
      ++axis;
    }
  }
  Shape all;
  for (const auto& [letter, size] : sizes) all.push_back(size);
  const auto pick = [&](const Dims& values, std::string_view some) {
    Dims picked;
    for (const char letter : some)
      picked.push_back(values[std::distance(sizes.begin(), sizes.find(letter))]);
    return picked;
  };
  Expected result = reference::filled(sample.dtype, pick(all, letters.back()), 0);
  result.scale = result.exact.values;
  for_each_index(all, [&](const Dims& index) {
    Number term = 1;
    for (std::size_t i = 0; i < sample.inputs.size(); ++i)
      term = reference::multiply(sample.dtype, term, sample.inputs[i][pick(index, letters[i])]);
    const std::size_t place = result.exact.position(pick(index, letters.back()));
    result.exact.values[place] = reference::add(sample.dtype, result.exact.values[place], term);
    result.scale[place] += std::abs(term);
  });
  return result;
}

struct Equation {
  std::string_view text;
  std::vector<Shape> shapes;
  std::vector<std::string_view> spelled_out;
};

// clang-format off
const std::vector<Equation>& equations() {
  static const std::vector<Equation> all{
      {"", {Shape{}}, {"", ""}},
      {"ba", {{2, 3}}, {"ba", "ab"}},
      {"aB,BA", {{2, 3}, {3, 4}}, {"aB", "BA", "Aa"}},
      {"ii", {{3, 3}}, {"ii", ""}},
      {"ijiki->ki", {{2, 3, 2, 2, 2}}, {"ijiki", "ki"}},
      {"i,j", {{3}, {4}}, {"i", "j", "ij"}},
      {" b i j , b j k -> k b i ", {{2, 3, 4}, {2, 4, 2}}, {"bij", "bjk", "kbi"}},
      {"...ij,...jk", {{2, 1, 2, 3}, {3, 3, 2}}, {"abij", "bjk", "abik"}},
      {"i...i,...->...", {{2, 3, 2}, {2, 1}}, {"ibi", "ab", "ab"}},
      {"i...->i", {{2, 3, 2}}, {"iab", "i"}},
      {"ij,jk->ik", {{2, 1}, {3, 2}}, {"ij", "jk", "ik"}},
      {"ij,jk->ik", {{2, 0}, {0, 2}}, {"ij", "jk", "ik"}},
      {"ij,ij->i", {{0, 2}, {1, 2}}, {"ij", "ij", "i"}},
      {"ij,kl,jk,,li->", {{2, 3}, {4, 2}, {3, 4}, {}, {2, 2}}, {"ij", "kl", "jk", "", "li", ""}},
      {"ir,jr,kr->kji", {{2, 3}, {3, 3}, {2, 3}}, {"ir", "jr", "kr", "kji"}}};
  return all;
}

const Equation& equation_of(Given sample) { return equations()[static_cast<std::size_t>(sample.ints[0])]; }

std::vector<OpCase> arranging_rows() {
  const auto matrices = with_specials({{{{3, 3}}, {0}}, {{{2, 3, 5}}, {1}}, {{{5, 2}}, {-2}},
                                       {{{2, 0}}, {0}}, {{{2, 3}}, {INT64_MAX}}, {{{2, 3}}, {INT64_MIN}}}, {7});
  return {
      pad_row<Border::constant>("pad_constant"), pad_row<Border::edge>("pad_edge"),
      pad_row<Border::reflect>("pad_reflect"), pad_row<Border::wrap>("pad_wrap"),
      row("tril", any, matrices, [](In in) { return tril(in[0], in.sample.ints[0]); }, triangle<true>),
      row("triu", any, matrices, [](In in) { return triu(in[0], in.sample.ints[0]); }, triangle<false>),
      row("eye", any, forms({{{}, {0, 2, 0}}, {{}, {3, 3, 0}}, {{}, {3, 35, 2}}, {{}, {4, 2, -3}}, {{}, {2, 2, INT64_MIN}}}),
          [](In in) { return eye(in.context, in.sample.ints[0], in.sample.ints[1], in.sample.ints[2], in.sample.dtype); },
          [](Given sample) {
            return Expected{generate(sample.dtype, sample.ints.range(0, 2),
                                     [&](const Dims& index) { return index[1] - index[0] == sample.ints[2]; })};
          }, exact, nowhere),
      row("arange_in_steps", numeric, forms({{{}, {0, 9, 1}}, {{}, {3, 127, 7}}, {{}, {9, -1, -3}}, {{}, {5, 2, 1}}}),
          [](In in) { return arange(in.context, in.sample.ints[0], in.sample.ints[1], in.sample.ints[2], in.sample.dtype); },
          [](Given sample) {
            const Dims& ints = sample.ints;
            Line values;
            for (auto i = ints[0]; ints[2] > 0 ? i < ints[1] : i > ints[1]; i += ints[2]) values.push_back(i);
            return Expected{{sample.dtype, {values.size()}, values}};
          }, exact, nowhere),
      row("tile", any, forms({{{Shape{}}, {3}}, {{{2, 3}}, {2}}, {{{2, 3}}, {2, 3, 1}}, {{{2, 3}}, {0, 2}},
                              {{{1, 2, 1, 1, 1, 1, 1, 2}}, {2, 2}}}),
          [](In in) { return tile(in[0], in.sample.ints); }, tiled),
      row("repeat", any, forms({{{{3}}, {0, 1}}, {{{2, 3}}, {0, 3}}, {{{2, 3}}, {-1, 2}}, {{{2, 3}}, {1, 0}}}),
          [](In in) { return repeat(in[0], in.sample.ints[1], in.sample.ints[0]); },
          [](Given sample) {
            const Shape shape = sample.inputs[0].shape.with(sample.axis(), length_of(sample) * sample.ints[1]);
            return rearranged(sample, shape, [&](Dims index) { index[sample.axis()] /= sample.ints[1]; return index; });
          }),
      row("roll", any, forms({{{{2, 0}}, {1, 1}}, {{{3, 5}}, {1, -2}}, {{{3, 5}}, {-6, 13}}, {{{3, 5}}, {INT64_MIN, 0}}}),
          [](In in) { return roll(in[0], in.sample.ints, {0, -1}); },
          [](Given sample) {
            const Shape& shape = sample.inputs[0].shape;
            return rearranged(sample, shape, [&](Dims index) {
              for (const int axis : {0, 1}) index[axis] = modulo(index[axis] - sample.ints[axis] % shape[axis], shape[axis]);
              return index;
            });
          }),
      row("diff", numeric, forms({{{{0}}, {0}}, {{{1}}, {0}}, {{{4, 3}}, {0}}, {{{2, 19}}, {-1}}}),
          [](In in) { return diff(in[0], in.sample.ints[0]); },
          [](Given sample) {
            return Expected{each_line(sample, sample.dtype, std::max<std::int64_t>(length_of(sample) - 1, 0), [&](const Line& line) {
              Line steps;
              for (std::size_t i = 1; i < line.size(); ++i) steps.push_back(reference::subtract(sample.dtype, line[i], line[i - 1]));
              return steps;
            })};
          }),
  };
}

std::vector<OpCase> ordering_rows() {
  using enum Order;
  const auto lines = with_specials({{{{1}}, {0}}, {{{2, 0}}, {1}}, {{{0, 3}}, {1}}, {{{2, 5, 3}}, {1}}, {{{8}}, {-1}}}, {1});
  const auto counts = with_specials({{{{3, 4}}, {1, 0}}, {{{3, 4}}, {0, 3}}, {{{2, 19}}, {-1, 1}}, {{{50}}, {0, 3}}}, {1, 2});
  return {
      row("sort", any, lines, [](In in) { return sort(in[0], in.sample.ints[0]); }, sorted<ascending, false>),
      row("argsort_descending", any, lines, [](In in) { return argsort(in[0], in.sample.ints[0], descending); },
          sorted<descending, true>, exact, nowhere),
      row("top_k_values", floating, counts, [](In in) { return top_k(in[0], in.sample.ints[1], in.sample.ints[0]).values; },
          sorted<descending, false>),
      row("top_k_indices_ascending", any, counts,
          [](In in) { return top_k(in[0], in.sample.ints[1], in.sample.ints[0], ascending).indices; },
          sorted<ascending, true>, exact, nowhere),
      row("searchsorted_left", any, bisection_samples, [](In in) { return searchsorted(in[0], in[1]); },
          places_in_sorted<Side::left>, exact, nowhere),
      row("searchsorted_right", any, bisection_samples, [](In in) { return searchsorted(in[0], in[1], Side::right); },
          places_in_sorted<Side::right>, exact, nowhere),
      row("isin", any, with_specials({{{{0, 2}}}, {{{3, 0}}}, {{{9, 1}}}}, {}),
          [](In in) { return isin(in[0], slice(in[0], 0, 0, in[0].size(0), 9)); },
          [](Given sample) {
            const Array& x = sample.inputs[0];
            return reference::map(bool_, x, [&](Number value) -> Number {
              return std::count(x.values.begin(), x.values.begin() + x.shape[1], value) > 0;
            });
          }, exact, nowhere),
  };
}

std::vector<OpCase> totalling_rows() {
  const std::vector<Form> axes{{{{1}}, {0, 0}}, {{{2, 0}}, {1, 1}}, {{{0, 3}}, {1, 0}}, {{{2, 5, 3}}, {1, 1}},
                               {{{2, 12}}, {-1, 0}}, {{{2, 3, 259}}, {1, 0}}};
  const auto groups = forms({{{{2}}, {0}}, {{{0, 2}}, {1}}, {{{3, 9}}, {-1}}, {{{9, 2, 3}}, {0, 2}}, {{{35, 67}}, {0}}});
  return {
      row("cumulative_sum", any, with_specials(axes, {0, 0}),
          [](In in) { return cumulative_sum(in[0], in.sample.ints[0], in.sample.ints[1] == 1); }, running<true>, {.ulps = 4}),
      row("cumulative_prod", any, forms(axes),
          [](In in) { return cumulative_prod(in[0], in.sample.ints[0], in.sample.ints[1] == 1); }, running<false>, {.ulps = 6}),
      row("all", any, truth_samples, [](In in) { return all(in[0], in.sample.ints, keepdims); },
          [](Given sample) { return each_group(sample, bool_, [](const Line& line) { return truths(line) == line.size(); }); },
          exact, nowhere),
      row("any", any, truth_samples, [](In in) { return rt::any(in[0], in.sample.ints, keepdims); },
          [](Given sample) { return each_group(sample, bool_, [](const Line& line) { return truths(line) > 0; }); },
          exact, nowhere),
      row("count_nonzero", any, truth_samples, [](In in) { return count_nonzero(in[0], in.sample.ints, keepdims); },
          [](Given sample) { return each_group(sample, int64, truths); }, exact, nowhere),
      row("var", floating, groups,
          [](In in) { return var(in[0], in.sample.ints, keepdims); },
          [](Given sample) { return each_group(sample, sample.dtype, [](const Line& line) { return variance(line, 0); }); },
          {.ulps = 8}),
      row("stddev", floating, groups, [](In in) { return stddev(in[0], in.sample.ints, keepdims, 1); },
          [](Given sample) { return each_group(sample, sample.dtype, [](const Line& line) { return std::sqrt(variance(line, 1)); }); },
          {.ulps = 8}),
  };
}

std::vector<OpCase> indexing_rows() {
  const auto updates = with_coordinates({{{{3, 2}, {7, 2}, {7}}, {0}}, {{{3, 4}, {2, 2, 1}, {2, 2, 4}}, {0}},
                                         {{{2, 3, 2}, {5, 2}, {2}}, {0}}, {{{3}, {2, 0}, {2, 3}}, {0}}, {{{3}, {0, 1}, {0}}, {0}}});
  return {
      scatter_row<Combine::replace>("scatter_replace"), scatter_row<Combine::multiply>("scatter_multiply"),
      scatter_row<Combine::max>("scatter_max"), scatter_row<Combine::min>("scatter_min"),
      row("gather_nd", any, with_coordinates({{{{3, 4}, {2}}, {0}}, {{{3, 4}, {2, 3, 1}}, {0}}, {{{2, 3, 4, 2}, {2, 5, 2}}, {1}},
                                              {{{2, 3, 4}, {2, 3, 1}}, {2}}, {{{3}, {2, 0}}, {0}}, {{{3, 4}, {0, 2}}, {0}}}),
          [](In in) { return gather_nd(in[0], in[1], in.sample.ints[0]); },
          [](Given sample) {
            return reference::map(sample.dtype, picked_positions(sample),
                                  [&](Number place) { return sample.inputs[0].values[static_cast<std::size_t>(place)]; });
          }),
      row("scatter_nd", any, updates, [](In in) { return scatter_nd(in[0], in[1], in[2]); }, scattered_nd<Combine::replace>),
      row("scatter_nd_add", any, updates, [](In in) { return scatter_nd(in[0], in[1], in[2], Combine::add); },
          scattered_nd<Combine::add>),
  };
}

std::vector<OpCase> product_rows() {
  std::vector<Form> operands;
  for (const Equation& equation : equations()) operands.push_back({equation.shapes, {operands.size()}});
  return {
      row("einsum", numeric, forms(operands), [](In in) { return einsum(equation_of(in.sample).text, in.tensors); },
          [](Given sample) { return sum_of_products(sample, equation_of(sample).spelled_out); }, summed),
      row("tensordot", numeric, forms({{{{2, 3, 4}, {4, 1, 2}}}, {{{0, 3, 2}, {2, 2, 0}}}}),
          [](In in) { return tensordot(in[0], in[1], {-1, 0}, {0, 2}); },
          [](Given sample) { return sum_of_products(sample, {"abc", "cda", "bd"}); }, summed),
      row("vecdot", numeric, forms({{{{2, 5, 1}, {5, 3}}}, {{{2, 35, 3}, {35, 3}}}}),
          [](In in) { return vecdot(in[0], in[1], -2); },
          [](Given sample) { return sum_of_products(sample, {"aib", "ib", "ab"}); }, summed),
  };
}
// clang-format on

}  // namespace

std::vector<OpCase> array_rows() {
  std::vector<OpCase> cases;
  for (const auto part :
       {arranging_rows, ordering_rows, totalling_rows, indexing_rows, product_rows})
    std::ranges::move(part(), std::back_inserter(cases));
  return cases;
}

}  // namespace rt::test::rows
