#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include <gtest/gtest.h>

#include <rt/draw.hpp>
#include <rt/transforms.hpp>

#include "support/each_way.hpp"
#include "support/user_ops.hpp"

namespace rt::test {
namespace {

using Draw = OnCpu;

std::size_t count(std::string_view text, std::string_view word) {
  std::size_t found = 0;
  for (std::size_t at = text.find(word); at != std::string_view::npos;
       at = text.find(word, at + 1)) {
    ++found;
  }
  return found;
}

/// The text of the first box whose label begins so.
std::string box(const std::string& dot, const std::string& label) {
  const std::size_t start = dot.find("graph [label=\"" + label);
  if (start == std::string::npos) return {};
  std::size_t end = start;
  for (int depth = 1; depth > 0; ++end) depth += int{dot.at(end) == '{'} - int{dot.at(end) == '}'};
  return dot.substr(start, end - start);
}

TEST_F(Draw, HasABoxForEachFusedKernelOfThePlan) {
  const Variable w(ctx.ones({8, 10}));
  const auto f = jit([&](const Tensor& x) {
    w.assign(tanh(w) * 0.5);
    return softmax(matmul(matrix_transpose(x), w) + 1);
  });
  const Tensor x = ctx.ones({8, 4});
  const std::string dot = draw(f, x);
  EXPECT_EQ(count(dot, "kernel: ") + count(dot, "matmul"), f.plan(x).kernels);
  EXPECT_TRUE(
      mentions(box(dot, "kernel: rows[4, 10]"), {"add(_, 1)", "exp", R"(sum[1]\nfloat32[4, 1])"}));
  EXPECT_TRUE(mentions(box(dot, "kernel: map"), {"tanh", "multiply(_, 0.5)"}));
  EXPECT_TRUE(
      mentions(box(dot, "CPU:0"), {"input 0", "variable 0", "assign variable 0", "output 0"}));
  EXPECT_TRUE(mentions(dot, {"view [4, 8]"}));
  EXPECT_TRUE(holds(sum(w), {80}));
}

TEST_F(Draw, ShowsDevicesTransfersAndCustomKernels) {
  const ContextPtr both = make_silent();
  const auto f = jit([](const Tensor& x) { return exp(apply_own(kernel_cube, sin(x))); });
  const Tensor x = vector_of(*both, {1, 2});
  const std::string dot = draw(f, x);
  EXPECT_EQ(count(dot, "transfer"), f.plan(x).transfers);
  EXPECT_TRUE(mentions(dot, {"SIM:0 to CPU:0", "CPU:0 to SIM:0"}));
  EXPECT_TRUE(mentions(box(dot, "CPU:0"), {R"(kernel_cube\ncustom kernel\nfloat32[2])"}));
  EXPECT_EQ(count(box(dot, "SIM:0"), "kernel: "), 2U);
}

TEST_F(Draw, ShowsWhatTheBodiesOfControlOpsCompute) {
  const auto f = jit([](const Tensor& x) {
    const Tensor chosen = cond(sum(x) > 0, [&] { return sin(x); }, [&] { return cos(x); });
    const Tensor grown = while_loop([](const Tensor& s) { return max(s) < 9; },
                                    [&](const Tensor& s) { return s + x; }, chosen);
    const auto turn = [](const Tensor& s, const Tensor& row) { return std::pair(s * row, log(s)); };
    return scan(turn, grown, x).first;
  });
  const Tensor x = vec({1, 2});
  const std::string dot = draw(f, x);
  EXPECT_TRUE(mentions(box(dot, "if true"), {"sin"}));
  EXPECT_TRUE(mentions(box(dot, "if false"), {"cos"}));
  EXPECT_TRUE(mentions(box(dot, "condition"), {"less(_, 9)"}));
  EXPECT_TRUE(mentions(dot, {"while_loop", R"(scan\n2 turns)", "multiply"}));
  EXPECT_EQ(count(dot, "log"), 0U);
  EXPECT_EQ(count(dot, "kernel: "), f.plan(x).kernels);
}

TEST_F(Draw, AFunctionFollowsTheScope) {
  const ContextPtr both = make_silent();
  Trace trace(*both);
  const Function f = trace.finish({-trace.parameter({float32, {2}})});
  EXPECT_TRUE(mentions(box(draw(f), "SIM:0"), {"negative"}));
  const Scope scope = both->on("CPU");
  EXPECT_TRUE(mentions(box(draw(f), "CPU:0"), {"negative"}));
}

TEST_F(Draw, DrawsFunctionsThatComputeLittle) {
  const auto drawn = [&](const Unary& f) { return draw(jit(f), vec({1, 2})); };
  EXPECT_EQ(count(drawn([](const Tensor& x) { return x; }), " -> "), 1U);
  EXPECT_TRUE(mentions(drawn([](const Tensor& x) { return zeros_like(x); }), {"copy(0)"}));
  EXPECT_TRUE(mentions(drawn([](const Tensor& x) { return -slice(x, 0, 0, 0); }), {"float32[0]"}));
  EXPECT_TRUE(
      mentions(drawn([&](const Tensor&) { return ctx.uniform({3}); }), {"random key", "iota"}));
  EXPECT_TRUE(mentions(drawn([](const Tensor& x) { return nonzero(x)[0]; }), {"depends on data"}));
  EXPECT_TRUE(mentions(draw(jit(ctx, [] {})), {"digraph"}));
}

TEST_F(Draw, NamesStayText) {
  const auto label_of = [&](std::string_view name) {
    Composite op = kernel_cube;
    op.name = name;
    const std::string dot = draw(jit([&](const Tensor& x) { return apply_own(op, x); }), vec({1}));
    const std::size_t end = dot.find(R"(\ncustom kernel)");
    const std::size_t start = dot.find('"', dot.rfind('\n', end)) + 1;
    return dot.substr(start, end - start);
  };
  EXPECT_EQ(label_of(R"(a"]; b [URL="c)"), R"(a\"]; b [URL=\"c)");
  EXPECT_EQ(label_of(R"(\N\)"), R"(\\N\\)");
  EXPECT_EQ(label_of("<b>&lt;"), "<b>&amp;lt;");
  EXPECT_EQ(label_of(std::string_view("\n\0\xff\xc3", 4)), R"(\\x0a\\x00\\xff\\xc3)");
  EXPECT_EQ(label_of("größe 立方"), "größe 立方");
  EXPECT_LT(label_of(std::string(20000, 'x')).size(), 200U);
}

}  // namespace
}  // namespace rt::test
