#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "support/checks.hpp"
#include "support/samples.hpp"

/// Compares `jit` with eager execution on random programs. Every value is a small whole number, so
/// no contraction or order of summation changes a result, and the two must agree exactly.
///
/// `--gtest_random_seed=N` tries another batch of programs.
namespace rt::test {
namespace {

constexpr std::int64_t most_elements = 40'000;
constexpr int most_axes = 5;
/// Sums of `most_elements` such values, and of 4,096 of their products, are exact in float32.
constexpr Number largest_value = 64;

DType any_dtype(Random& random) {
  return random.one_in(2) ? float32 : random.pick(dtypes_of(Domain::numeric));
}

Array small_numbers(Random& random, DType dtype, const Shape& shape) {
  return generate(dtype, shape, [&](const Dims&) {
    return random.below(7) - (is_unsigned_integer(dtype) ? 0 : 3);
  });
}

/// Sizes come from a short list, so that shapes often fit each other, by accident too.
std::vector<Array> random_inputs(Random& random) {
  const std::vector<std::int64_t> sizes{1, 2 + random.below(4), 2 + random.below(8),
                                        random.pick<std::int64_t>({4, 8, 16, 33, 70, 300})};
  Shape main;
  for (std::int64_t rank = 1 + random.below(4); rank > 0; --rank) {
    const std::int64_t size = random.one_in(60) ? 0 : random.pick(sizes);
    main.push_back(main.product() * size <= 3000 ? size : 1);
  }
  if (random.one_in(40)) main = {2, 16390};
  std::vector<Array> inputs{small_numbers(random, float32, main)};
  for (int i = 0; i < 3; ++i) {
    Shape shape = main.range(static_cast<int>(random.below(main.rank() + 1)) / 2, main.rank());
    for (std::int64_t& size : shape) size = random.one_in(4) ? 1 : size;
    inputs.push_back(small_numbers(random, any_dtype(random), shape));
  }
  return inputs;
}

bool fit_together(const Shape& a, const Shape& b) {
  for (int back = 1; back <= std::min(a.rank(), b.rank()); ++back) {
    const std::int64_t left = a[a.rank() - back];
    const std::int64_t right = b[b.rank() - back];
    if (left != right && left != 1 && right != 1) return false;
  }
  return broadcast(a, b).product() <= most_elements;
}

/// Its choices depend only on the seed and on shapes, so a trace repeats the eager run.
class Program {
 public:
  /// `shrinks` notes which results were too large. The eager run fills it, and a trace follows it.
  Program(Random random, std::vector<Tensor> inputs, const Variable& state,
          std::vector<bool>& shrinks)
      : random_(random), values_(std::move(inputs)), state_(state), shrinks_(shrinks) {}

  std::vector<Tensor> run() {
    const std::vector steps{&Program::unary,   &Program::binary,    &Program::binary,
                            &Program::binary,  &Program::select,    &Program::view,
                            &Program::view,    &Program::reshaped,  &Program::reduce,
                            &Program::rowwise, &Program::transform, &Program::product,
                            &Program::index,   &Program::source};
    const auto length = static_cast<std::size_t>(2 + random_.below(random_.one_in(5) ? 60 : 14));
    std::vector<Tensor> outputs;
    for (std::size_t i = 0; i < length; ++i) {
      const auto step = random_.pick(steps);
      const Tensor result = (this->*step)(recent());
      if (!values_[0].is_traced()) shrinks_.push_back(is_large(result));
      values_.push_back(shrinks_[i] ? shrunk(result) : result);
      if (i + 1 == length || random_.one_in(5)) outputs.push_back(result);
    }
    if (random_.one_in(4)) outputs.push_back(random_.pick(values_));
    return outputs;
  }

 private:
  static bool is_large(const Tensor& x) {
    return std::ranges::any_of(download(x).values,
                               [](Number value) { return std::abs(value) > largest_value; });
  }

  /// The remainder of a division, which unlike a clip keeps wrong values visible.
  static Tensor shrunk(const Tensor& x) { return x - floor_divide(x, 16) * 16; }

  Tensor recent() {
    if (random_.one_in(3)) return random_.pick(values_);
    return *(values_.end() - 1 - random_.below(2));
  }

  /// An earlier value that broadcasts with `x`, in its dtype.
  Tensor partner(const Tensor& x) {
    for (int attempt = 0; attempt < 8; ++attempt) {
      const Tensor other = random_.pick(values_);
      if (fit_together(x.shape(), other.shape())) return converted(other, x.dtype());
    }
    return x;
  }

  static Tensor converted(const Tensor& x, DType dtype) {
    return astype(is_unsigned_integer(dtype) ? abs(x) : x, dtype);
  }

  int any_axis(const Tensor& x) { return static_cast<int>(random_.below(x.rank())); }
  int row_axis(const Tensor& x) { return random_.one_in(3) ? any_axis(x) : x.rank() - 1; }
  static bool has_rows(const Tensor& x) { return x.rank() > 0 && x.size() > 0; }

  Tensor unary(const Tensor& x) {
    switch (random_.below(6)) {
      case 0: return -x;
      case 1: return abs(x);
      case 2: return relu(x);
      case 3: return x + random_.below(4);
      case 4: return random_.below(4) * x;
      default: return converted(x, any_dtype(random_));
    }
  }

  Tensor binary(const Tensor& x) {
    const Tensor y = partner(x);
    const auto op = random_.pick(std::vector{add, add, subtract, multiply, maximum, minimum});
    return random_.one_in(2) ? op(x, y) : op(y, x);
  }

  Tensor select(const Tensor& x) {
    const Tensor y = partner(x);
    const Tensor condition = random_.pick(std::vector{less, equal, greater_equal})(x, y);
    if (random_.one_in(3)) return astype(condition ^ (x > 1), x.dtype());
    return where(condition, x, random_.one_in(2) ? Operand(y) : Operand(2));
  }

  /// Functions with inexact results, rounded at points that no simple fraction lies on.
  Tensor transform(const Tensor& x) {
    const Tensor real = astype(x, x.dtype() == float64 ? float64 : float32);
    if (has_rows(x) && random_.one_in(2)) return round(softmax(real, row_axis(x)) * 9.137);
    return round(random_.pick<Tensor (*)(const Tensor&)>({tanh, sin, sigmoid})(real) * 3.137);
  }

  Tensor view(const Tensor& x) {
    if (x.rank() == 0) return expand_dims(x, 0);
    const int axis = any_axis(x);
    const std::int64_t size = x.size(axis);
    switch (random_.below(5)) {
      case 0: return flip(x, axis);
      case 1: {
        const std::int64_t start = random_.below(size / 2 + 1);
        const std::int64_t stop = size - random_.below(size / 3 + 1);
        return slice(x, axis, start, stop, 1 + random_.below(2));
      }
      case 2: return repeated(x);
      default: {
        Axes order = detail::all_axes(x.rank());
        std::swap(order[axis], order[any_axis(x)]);
        std::swap(order[axis], order[x.rank() - 1]);
        return permute_dims(x, order);
      }
    }
  }

  Tensor repeated(const Tensor& x) {
    if (x.rank() >= most_axes || x.size() * 4 > most_elements) return x;
    const int axis = static_cast<int>(random_.below(x.rank() + 1));
    const Tensor expanded = expand_dims(x, axis);
    return broadcast_to(expanded, expanded.shape().with(axis, 1 + random_.below(4)));
  }

  /// Takes an earlier value's shape, splits the elements anew, or merges two axes.
  Tensor reshaped(const Tensor& x) {
    const Tensor other = random_.pick(values_);
    if (other.size() == x.size() && other.shape() != x.shape()) return reshape(x, other.shape());
    const std::int64_t factor = 2 + random_.below(4);
    if (x.size() % factor == 0 && random_.one_in(2)) {
      const std::int64_t rest = x.size() / factor;
      return reshape(x, random_.one_in(2) ? Shape{factor, rest} : Shape{rest, factor});
    }
    if (x.rank() < 2) return expand_dims(x, -1);
    const int axis = static_cast<int>(random_.below(x.rank() - 1));
    const Shape merged = x.shape().with(axis, x.size(axis) * x.size(axis + 1)).with(axis + 1, 1);
    return squeeze(reshape(x, merged), axis + 1);
  }

  Tensor reduce_over(const Tensor& x, const Axes& axes, Reduced reduced) {
    if (x.size() == 0 || random_.one_in(2)) return sum(x, axes, reduced);
    return random_.one_in(2) ? max(x, axes, reduced) : min(x, axes, reduced);
  }

  Tensor reduce(const Tensor& x) {
    const Reduced reduced = random_.one_in(2) ? keepdims : dropdims;
    if (has_rows(x) && random_.one_in(6)) return argmax(x, any_axis(x), reduced);
    Axes axes;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (random_.one_in(2)) axes.push_back(axis);
    }
    return reduce_over(x, axes, reduced);
  }

  /// A reduction that is used again by its own row, or, without its axis, by another.
  Tensor rowwise(const Tensor& x) {
    if (x.rank() == 0) return x;
    const int axis = row_axis(x);
    const Tensor kept = reduce_over(x, axis, keepdims);
    const Tensor dropped = squeeze(kept, axis);
    return x - (random_.one_in(3) && fit_together(x.shape(), dropped.shape()) ? dropped : kept);
  }

  Tensor product(const Tensor& x) {
    if (x.rank() < 2 || x.size(-1) > 4096) return binary(x);
    const Tensor y = partner(x);
    const Shape joint = broadcast(x.shape(), y.shape());
    const bool sums_rows = random_.one_in(2);
    const std::int64_t depth = joint[joint.rank() - (sums_rows ? 2 : 1)];
    const std::int64_t side = joint[joint.rank() - (sums_rows ? 1 : 2)];
    const std::int64_t batch = joint.range(0, joint.rank() - 2).product();
    if (depth > 4096 || batch * side * side > most_elements) return x * y;
    const Tensor left = broadcast_to(x, joint);
    const Tensor right =
        broadcast_to(y, joint.range(joint.rank() - std::max(y.rank(), 2), joint.rank()));
    return sums_rows ? matmul(matrix_transpose(left), right)
                     : matmul(left, matrix_transpose(right));
  }

  Tensor index(const Tensor& x) {
    if (!has_rows(x)) return x;
    const int axis = any_axis(x);
    const std::int64_t size = x.size(axis);
    const Tensor picks = clip(astype(x, int32), -size, size - 1);
    switch (random_.below(4)) {
      case 0: return take(x, -1 - x.context().arange(1 + random_.below(size)), axis);
      case 1: return take_along_axis(x, picks, axis);
      case 2: return scatter_add(x, picks, flip(x, axis), axis);
      default: {
        const Tensor part = slice(x, axis, 0, size / 2) + 1;
        return update_slice(x, part, axis, random_.below(size / 2 + 1));
      }
    }
  }

  /// Values from somewhere else than the arguments.
  Tensor source(const Tensor& x) {
    AbstractContext& ctx = x.context();
    switch (random_.below(6)) {
      case 0: return full_like(x, random_.below(3));
      case 1: return reshape(ctx.arange(x.size(), int32), x.shape());
      case 2: return upload(ctx, small_numbers(random_, x.dtype(), x.shape()));
      case 3: return floor(ctx.uniform(x.shape()) * 4);
      case 4: return x.to(*ctx.devices().back());
      default: {
        Tensor earlier = state_.read();
        if (x.shape() == earlier.shape()) state_.assign(astype(x, float32));
        return earlier;
      }
    }
  }

  Random random_;
  std::vector<Tensor> values_;
  Variable state_;
  std::vector<bool>& shrinks_;
};

void check_program(AbstractContext& ctx, std::uint64_t seed) {
  Random random(seed);
  std::vector<Tensor> inputs;
  for (const Array& input : random_inputs(random)) inputs.push_back(upload(ctx, input));
  if (random.one_in(4)) inputs[0] = flip(inputs[0], -1);

  const Variable state(inputs[0]);
  std::vector<bool> shrinks;
  const auto program = [&](const std::vector<Tensor>& arguments) {
    return Program(random, arguments, state, shrinks).run();
  };
  const auto results_of = [&](const auto& function) {
    ctx.seed(seed);
    state.assign(inputs[0] + 1);
    std::vector<Array> results;
    for (const Tensor& output : function(inputs)) results.push_back(download(output));
    results.push_back(download(state));
    return results;
  };

  const std::vector<Array> expected = results_of(program);
  const auto compiled = jit(program);
  for (int call = 0; call < 3; ++call) {
    // Under a tape, the traced ops are replayed.
    std::optional<Tape> tape;
    if (call == 2) tape.emplace(ctx);
    const std::vector<Array> actual = results_of(compiled);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      ASSERT_EQ(mismatch(actual.at(i), {expected[i]}, {.ignores_sign_of_zero = true}), "")
          << "call " << call << ", result " << i << " of\n"
          << compiled.graph(inputs) << compiled.plan(inputs);
    }
  }
}

TEST(RandomPrograms, CompileToWhatTheyDoEagerly) {
  constexpr std::uint64_t batch = 500;
  const std::uint64_t first = batch * static_cast<std::uint64_t>(GTEST_FLAG_GET(random_seed));
  on_each_target([&](AbstractContext& ctx) {
    for (std::uint64_t seed = first; seed < first + batch && !HasFailure(); ++seed) {
      SCOPED_TRACE(detail::join("program ", seed));
      EXPECT_NO_THROW(check_program(ctx, seed));
    }
  });
}

}  // namespace
}  // namespace rt::test
