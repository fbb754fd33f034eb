// How time and memory grow when a job is ten times its usual size. Linear growth gives 10 for both.
// Usage: rt_growth [PART OF A NAME]
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <print>
#include <string_view>
#include <utility>
#include <vector>

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rt/api.hpp>
#include <rt/control_flow.hpp>
#include <rt/ops/array.hpp>

#include "context.hpp"

namespace {

using rt::AbstractContext;
using rt::Tensor;
using Size = std::int64_t;
using Unary = std::function<Tensor(const Tensor&)>;

struct Job {
  std::string_view name;
  Size usual_size;
  std::function<void(AbstractContext&, Size)> run;
};

/// `f` on rows of 1,000 elements.
Job of_elements(std::string_view name, const Unary& f) {
  return {name, 4'000'000, [f](AbstractContext& ctx, Size n) { f(ctx.normal({n / 1000, 1000})); }};
}

/// `n` steps on a small matrix. Each takes the value so far and the argument.
template <class Step>
Unary repeated(Size n, Step step) {
  return [=](const Tensor& x) {
    Tensor y = x;
    for (Size i = 0; i < n; ++i) y = step(y, x, i);
    return rt::sum(y);
  };
}

/// Traces, compiles and runs the steps once, with their gradient.
template <class Step>
Job of_nodes(std::string_view name, Step step) {
  return {name, 2000, [step](AbstractContext& ctx, Size n) {
            rt::jit(rt::grad(repeated(n, step)))(ctx.normal({8, 8}));
          }};
}

Tensor elementwise_step(const Tensor& y, const Tensor& x, Size /*step*/) { return rt::tanh(y * x); }

void many_variables(AbstractContext& ctx, Size n) {
  std::vector<rt::Variable> weights;
  weights.reserve(static_cast<std::size_t>(n));
  for (Size i = 0; i < n; ++i) weights.emplace_back(ctx.normal({8, 8}));
  rt::jit([&](Tensor y) {
    rt::Tape tape(ctx);
    for (const rt::Variable& weight : weights) y = rt::tanh(rt::matmul(y, weight));
    const std::vector<Tensor> gradients = tape.gradient(y, weights);
    for (std::size_t i = 0; i < weights.size(); ++i) weights[i].assign(weights[i] - gradients[i]);
  })(ctx.normal({8, 8}));
}

void many_outputs(AbstractContext& ctx, Size n) {
  rt::jit([n](const Tensor& x) {
    std::vector<Tensor> outputs(static_cast<std::size_t>(n));
    for (double factor = 0; Tensor& output : outputs) output = rt::exp(x) * factor++;
    return std::pair(outputs, rt::stack(outputs));
  })(ctx.normal({8, 8}));
}

Unary over_rows(Size n) {
  return [n](const Tensor& rows) {
    Tensor y = rt::slice(rows, 0, 0, 1);
    for (Size i = 1; i < n; ++i) y = rt::tanh(y + rt::slice(rows, 0, i, i + 1));
    return rt::sum(y);
  };
}

Tensor scanned(const Tensor& rows) {
  const auto turn = [](const Tensor& y, const Tensor& row) {
    return std::pair(rt::tanh(y + row), y);
  };
  return rt::sum(rt::scan(turn, rt::sum(rows, {0}), rows).second);
}

/// Looks each of `n` words up in a table of `n`.
Tensor looked_up(const Tensor& table) {
  const auto turn = [&](const Tensor& y, const Tensor& word) {
    return std::pair(rt::tanh(y + rt::take(table, word)), word);
  };
  return rt::sum(rt::scan(turn, rt::sum(table, {0}), table.context().arange(table.size(0))).first);
}

Tensor filled_in(const Tensor& table) {
  const auto turn = [](const Tensor& rows, const Tensor& word) {
    const Tensor place = rt::reshape(word, {1, 1});
    return std::pair(rt::scatter(rows, place, rt::tanh(rt::take_along_axis(rows, place, 0)), 0),
                     word);
  };
  return rt::scan(turn, table, table.context().arange(table.size(0))).first;
}

std::vector<Job> jobs() {
  using T = const Tensor&;
  return {
      of_elements("elements: eager ops", [](T x) { return rt::sum(rt::tanh(x) * x, {0}); }),
      of_elements("elements: compiled gradient",
                  rt::jit(rt::grad([](T x) { return rt::sum(rt::softmax(x) * x); }))),
      of_elements("elements: product", [](T x) { return rt::matmul(rt::matrix_transpose(x), x); }),
      of_elements("elements: cumulative sum", [](T x) { return rt::cumulative_sum(x, 0); }),
      of_elements("elements: sorted rows", [](T x) { return rt::sort(x); }),
      of_nodes("nodes: elementwise", elementwise_step),
      of_nodes("nodes: products", [](T y, T x, Size) { return rt::tanh(rt::matmul(y, x)); }),
      of_nodes("nodes: reductions",
               [](T y, T x, Size) { return rt::softmax(y) + rt::sum(y * x, {0}); }),
      of_nodes("nodes: views",
               [](T y, T x, Size) { return rt::matrix_transpose(rt::flip(y, 0)) * x; }),
      of_nodes(
          "nodes: wide",
          [](T y, T x, Size i) { return y + rt::matmul(rt::exp(x * static_cast<double>(i)), x); }),
      of_nodes("nodes: branches",
               [](T y, T x, Size) {
                 return rt::cond(rt::sum(y) > 0, [&] { return y * x; }, [&] { return -y; });
               }),
      {"nodes: slices", 2000,
       [](AbstractContext& ctx, Size n) { rt::jit(rt::grad(over_rows(n)))(ctx.normal({n, 8})); }},
      {"nodes: variables", 2000, many_variables},
      {"nodes: outputs", 2000, many_outputs},
      {"tape: chain", 50'000,
       [](AbstractContext& ctx, Size n) {
         rt::grad(repeated(n, elementwise_step))(ctx.normal({4}));
       }},
      {"tape: slices", 20'000,
       [](AbstractContext& ctx, Size n) { rt::grad(over_rows(n))(ctx.normal({n, 8})); }},
      {"tape: lookups", 20'000,
       [](AbstractContext& ctx, Size n) { rt::grad(looked_up)(ctx.normal({n, 8})); }},
      {"turns: lookups", 200'000,
       [](AbstractContext& ctx, Size n) { rt::jit(rt::grad(looked_up))(ctx.normal({n, 8})); }},
      {"turns: updates", 200'000,
       [](AbstractContext& ctx, Size n) { rt::jit(filled_in)(ctx.normal({n, 8})); }},
      {"turns: gradient of a scan", 200'000,
       [](AbstractContext& ctx, Size n) { rt::jit(rt::grad(scanned))(ctx.normal({n, 8})); }},
  };
}

struct Cost {
  double seconds = 0;
  double mebibytes = 0;
};

double peak_mebibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;  // NOLINT(*-union-access)
}

/// The least of three runs, each in a process of its own, so that it has its own peak.
Cost cost_of(const Job& job, Size size) {
  static auto* const shared = static_cast<Cost*>(
      mmap(nullptr, sizeof(Cost), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  *shared = {1e9, 1e9};
  for (int run = 0; run < 3; ++run) {
    if (fork() == 0) {
      bench::with_new_context([&](AbstractContext& ctx) {
        const double before = peak_mebibytes();
        const auto start = std::chrono::steady_clock::now();
        job.run(ctx, size);
        const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
        *shared = {std::min(shared->seconds, taken.count()),
                   std::min(shared->mebibytes, peak_mebibytes() - before)};
      });
      _exit(0);
    }
    wait(nullptr);
  }
  return *shared;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  std::println("{:30} {:>9} {:>9} {:>6} {:>9} {:>6}", "job", "size", "ms", "x10", "MiB", "x10");
  for (const Job& job : jobs()) {
    if (argc > 1 && !job.name.contains(argv[1])) continue;
    const Cost usual = cost_of(job, job.usual_size);
    const Cost large = cost_of(job, 10 * job.usual_size);
    std::println("{:30} {:9} {:9.1f} {:6.1f} {:9.1f} {:6.1f}", job.name, job.usual_size,
                 1000 * usual.seconds, large.seconds / usual.seconds, usual.mebibytes,
                 large.mebibytes / usual.mebibytes);
    std::fflush(stdout);
  }
}
