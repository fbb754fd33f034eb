// rt's side of the rows that come in a small and a large size. peers/sweep.py has the peers' side.
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <unistd.h>

#include <rt/io/npy.hpp>
#include <rt/ops.hpp>

#include "models.hpp"
#include "prepared.hpp"
#include "sweep_sizes.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

using rt::Shape;
using Context = AbstractContext;

constexpr auto add = [](const Tensor& a, const Tensor& b) { return a + b; };

Tensor integers(Context& ctx, rt::DType dtype, std::int64_t limit, std::int64_t count) {
  return rt::astype(ctx.uniform({count}) * limit, dtype);
}

void add_broadcast(State& state, Context& ctx, const Shape& shape) {
  time_eager(state, add, ctx.normal(shape), ctx.normal({shape[1]}));
}

void add_transposed(State& state, Context& ctx, const Shape& shape) {
  const auto sum = [](const Tensor& a, const Tensor& b) { return rt::matrix_transpose(a) + b; };
  time_eager(state, sum, ctx.normal({shape[1], shape[0]}), ctx.normal(shape));
}

void add_strided(State& state, Context& ctx, const Shape& shape) {
  const auto sum = [](const Tensor& a, const Tensor& b) {
    return rt::slice(a, 1, 0, a.size(1), 2) + b;
  };
  time_eager(state, sum, ctx.normal({shape[0], 2 * shape[1]}), ctx.normal(shape));
}

void add_float16(State& state, Context& ctx, const Shape& shape) {
  time_eager(state, add, ctx.normal(shape, rt::float16), ctx.normal(shape, rt::float16));
}

void integer_chain(State& state, Context& ctx, const Shape& shape) {
  time_compiled(
      state, [](const Tensor& a, const Tensor& b) { return a * b + a; },
      integers(ctx, rt::int32, 1000, shape[0]), integers(ctx, rt::int32, 1000, shape[0]));
}

void tanh_float64(State& state, Context& ctx, const Shape& shape) {
  time_eager(state, [](const Tensor& x) { return rt::tanh(x); }, ctx.normal(shape, rt::float64));
}

template <auto Function>
void on_normal(State& state, Context& ctx, const Shape& shape) {
  time_eager(state, Function, ctx.normal(shape));
}

Tensor sum_rows(const Tensor& x) { return rt::sum(x, 1); }
Tensor sum_columns(const Tensor& x) { return rt::sum(x, 0); }
Tensor argmax(const Tensor& x) { return rt::argmax(x, -1); }
Tensor cumulative_sum(const Tensor& x) { return rt::cumulative_sum(x); }
Tensor sort(const Tensor& x) { return rt::sort(x); }
Tensor max_pool(const Tensor& x) { return rt::max_pool(x, {2}); }

void take(State& state, Context& ctx, const Shape& sizes) {
  const Tensor indices = integers(ctx, rt::int64, sizes[0], sizes[2]);
  const auto rows = [&](const Tensor& table) { return rt::take(table, indices, 0); };
  time_eager(state, rows, ctx.normal(sizes.range(0, 2)));
}

void softmax(State& state, Context& ctx, const Shape& shape) {
  const Tensor x = ctx.normal(shape);
  const rt::Scope mode = ctx.with_async();
  time_calls(state, [&] { return rt::softmax(x, -1); }, [&] { ctx.synchronize(); });
}

void layer_norm(State& state, Context& ctx, const Shape& shape) {
  const Tensor gain = ctx.normal({shape[1]});
  const Tensor bias = ctx.normal({shape[1]});
  const auto normalise = [&](const Tensor& x) { return rt::layer_norm(x, gain, bias); };
  time_compiled(state, normalise, ctx.normal(shape));
}

/// The sizes are [batch..., rows, inner, columns].
template <rt::DType Type>
void matmul(State& state, Context& ctx, const Shape& sizes) {
  const Shape left = sizes.range(0, sizes.rank() - 1);
  const auto product = [](const Tensor& a, const Tensor& b) { return rt::matmul(a, b); };
  time_eager(state, product, ctx.normal(left, Type),
             ctx.normal(left.with(-2, sizes[-2]).with(-1, sizes[-1]), Type));
}

std::vector<Tensor> mlp_parameters(Context& ctx, const Shape& sizes) {
  return dense_parameters(ctx, {sizes.begin() + 1, sizes.end()});
}

void mlp(State& state, Context& ctx, const Shape& sizes) {
  const std::vector<Tensor> parameters = mlp_parameters(ctx, sizes);
  time_prepared(
      state, [&](const Tensor& x) { return perceptron(x, parameters); },
      ctx.normal(sizes.range(0, 2)));
}

void mlp_gradient(State& state, Context& ctx, const Shape& sizes) {
  const auto loss = [](const std::vector<Tensor>& parameters, const Tensor& x) {
    return rt::sum(rt::square(perceptron(x, parameters)));
  };
  time_eager(state, rt::grad(loss), mlp_parameters(ctx, sizes), ctx.normal(sizes.range(0, 2)));
}

void time_conv(State& state, Context& ctx, const Shape& image, std::int64_t filters,
               std::int64_t groups) {
  const Tensor weight = ctx.normal({filters, image[1] / groups, 3, 3});
  const auto conv = [&](const Tensor& x) {
    return rt::conv(x, weight, {.padding = {1}, .groups = groups});
  };
  time_compiled(state, conv, ctx.normal(image));
}

void conv(State& state, Context& ctx, const Shape& sizes) {
  time_conv(state, ctx, sizes.range(1, sizes.rank()), sizes[0], 1);
}

void depthwise(State& state, Context& ctx, const Shape& image) {
  time_conv(state, ctx, image, image[1], image[1]);
}

void attention(State& state, Context& ctx, const Shape& shape) {
  time_compiled(
      state,
      [](const Tensor& q, const Tensor& k, const Tensor& v) { return rt::attention(q, k, v); },
      ctx.normal(shape), ctx.normal(shape), ctx.normal(shape));
}

void load_npy(State& state, Context& ctx, const Shape& shape) {
  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("rt-bench-" + std::to_string(getpid()) + ".npy");
  rt::save_npy(path, ctx.ones(shape));
  time_calls(state, [&] { return rt::load_npy(ctx, path); });
  std::filesystem::remove(path);
}

void add_sizes(const std::string& name, void (*workload)(State&, Context&, const Shape&)) {
  for_both_sizes(name, [&](const std::string& sized_name, const Sizes& sizes) {
    Shape shape;
    for (const std::int64_t size : sizes) shape.push_back(size);
    add_workload(sized_name, [=](State& state, Context& ctx) { workload(state, ctx, shape); });
  });
}

}  // namespace

void add_sweep_workloads() {
  add_sizes("eager/add_broadcast", add_broadcast);
  add_sizes("eager/add_transposed", add_transposed);
  add_sizes("eager/add_strided", add_strided);
  add_sizes("eager/add_float16", add_float16);
  add_sizes("jit/integer_chain", integer_chain);
  add_sizes("eager/tanh_float64", tanh_float64);
  add_sizes("eager/sum_rows", on_normal<sum_rows>);
  add_sizes("eager/sum_columns", on_normal<sum_columns>);
  add_sizes("eager/argmax", on_normal<argmax>);
  add_sizes("eager/cumulative_sum", on_normal<cumulative_sum>);
  add_sizes("eager/sort", on_normal<sort>);
  add_sizes("eager/take", take);
  add_sizes("async/softmax", softmax);
  add_sizes("jit/layer_norm", layer_norm);
  add_sizes("eager/matmul_float64", matmul<rt::float64>);
  add_sizes("eager/matmul_tall", matmul<rt::float32>);
  add_sizes("eager/matmul_column", matmul<rt::float32>);
  add_sizes("eager/matmul_batched", matmul<rt::float32>);
  add_sizes("prepare/mlp", mlp);
  add_sizes("tape/mlp_gradient", mlp_gradient);
  add_sizes("jit/conv", conv);
  add_sizes("jit/depthwise", depthwise);
  add_sizes("eager/max_pool", on_normal<max_pool>);
  add_sizes("jit/attention", attention);
  add_sizes("eager/load_npy", load_npy);
}

}  // namespace bench
