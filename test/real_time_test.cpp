#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <utility>
#include <vector>

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <rt/real_time.hpp>
#include <rt/transforms.hpp>

#include "support/each_way.hpp"

namespace {

thread_local std::size_t allocations = 0;
thread_local std::size_t locks = 0;

}  // namespace

// NOLINTBEGIN(*-reserved-identifier, *-identifier-naming, *-no-malloc): the linker's names
extern "C" {
void* __real_malloc(std::size_t);
int __real_posix_memalign(void**, std::size_t, std::size_t);
int __real_pthread_mutex_lock(pthread_mutex_t*);

void* __wrap_malloc(std::size_t bytes) { return ++allocations, __real_malloc(bytes); }
int __wrap_posix_memalign(void** block, std::size_t alignment, std::size_t bytes) {
  return ++allocations, __real_posix_memalign(block, alignment, bytes);
}
int __wrap_pthread_mutex_lock(pthread_mutex_t* mutex) {
  return ++locks, __real_pthread_mutex_lock(mutex);
}
}

// The library's own operators call a malloc that is not wrapped.
void* operator new(std::size_t bytes) {
  if (void* block = std::malloc(bytes)) return block;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, std::size_t /*bytes*/) noexcept {
  std::free(block);
}
// NOLINTEND(*-reserved-identifier, *-identifier-naming, *-no-malloc)

namespace rt::test {
namespace {

using RealTime = OnCpu;
using RealTimeDeathTest = OnCpu;
using Pair = std::pair<Tensor, Tensor>;

/// From now on, any system call of this thread but the one that exits kills the process.
void forbid_system_calls() {
  std::array<sock_filter, 4> filter{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)}};
  const sock_fprog program{filter.size(), filter.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
    _exit(3);
}

/// Exits with 0 if `body` returns true, having made no allocation, lock or system call.
template <class Body>
void exit_with_verdict(const Body& body) {
  forbid_system_calls();
  allocations = locks = 0;
  const bool is_right = body();
  syscall(SYS_exit_group, is_right && allocations == 0 && locks == 0 ? 0 : 1);
}

TEST_F(RealTimeDeathTest, TheWatchNoticesEachOffence) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const Tensor x = ctx.ones({100});
  exp(x);
  EXPECT_EXIT(exit_with_verdict([&] { return exp(x).has_value(); }), testing::ExitedWithCode(1),
              "");
  EXPECT_EXIT(
      exit_with_verdict([&] { return !(to_string(x.spec()) + std::string(99, ' ')).empty(); }),
      testing::ExitedWithCode(1), "");
  EXPECT_EXIT(exit_with_verdict([] { return getppid() > 0; }), testing::KilledBySignal(SIGSYS), "");
}

TEST_F(RealTimeDeathTest, AMillionTrainingStepsMakeNoAllocationLockOrSystemCall) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const Variable w(ctx.zeros({2}));
  const Variable steps(ctx.scalar(0));
  RealTimePlan plan = jit([&](const Tensor& x, const Tensor& y) {
                        Tape tape(ctx);
                        const Tensor loss = square(sum(w * x) - y);
                        w.assign(w - 0.1 * tape.gradient(loss, w));
                        steps.assign(steps + 1);
                        return Pair(loss, steps);
                      }).prepare(ctx.zeros({2}), ctx.zeros({}));
  const auto train = [&] {
    std::array<float, 1> loss{};
    std::array<std::int32_t, 1> count{};
    for (int i = 0; i < 1'000'000; ++i) {
      const std::array<float, 2> x{1, static_cast<float>(i % 3)};
      const std::array y{3 * x[0] - x[1]};
      if (plan.run({x, y}, {loss, count}) != Status::ok) return false;
    }
    return loss[0] < 1e-6 && count[0] == 1'000'000;
  };
  EXPECT_EXIT(exit_with_verdict(train), testing::ExitedWithCode(0), "");
}

TEST_F(RealTimeDeathTest, NorDoLargeOpsLoopsBranchesThatAreNewOrFailures) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  for (const Target& target : targets()) {
    const ContextPtr on = target.make({});
    const Tensor weights = on->normal({300, 300}) / 20;
    RealTimePlan plan =
        jit([&](const Tensor& x, const Tensor& index) {
          const Tensor h = scan([&](const Tensor& y) { return tanh(matmul(y, weights)); }, x, 2);
          const Tensor slopes =
              jacobian([](const Tensor& a) { return softmax(a) * sum(a); })(sum(h, {0}));
          return cond(
              index > 0,
              [&] {
                const Tensor picked = sum(take(matrix_transpose(h), index) + on->normal({300}));
                return while_loop([](const Tensor& y) { return y < 1000; },
                                  [](const Tensor& y) { return pow(y, 1.5) + 1; }, abs(picked));
              },
              [&] { return max(slopes); });
        }).prepare(on->zeros({300, 300}), on->scalar(0));
    const Floats x(300UL * 300, 0.5F);
    const auto run = [&](std::int32_t index) {
      std::array<float, 1> y{};
      return plan.run({x, {&index, 1}}, {y});
    };
    const auto all = [&] {
      return run(0) == Status::ok && run(300) == Status::index_out_of_range && run(7) == Status::ok;
    };
    EXPECT_EXIT(exit_with_verdict(all), testing::ExitedWithCode(0), "") << target.name;
  }
}

TEST_F(RealTime, APlanGivesWhatTheFunctionDoes) {
  on_each_target([](AbstractContext& on) {
    const Tensor weights = matrix_transpose(on.normal({5, 3}));
    const auto f = jit(
        [&](const Tensor& x, int n) { return std::vector{softmax(matmul(x, weights) * n), x, x}; });
    const Tensor x = on.normal({2, 3});
    RealTimePlan plan = f.prepare(x, 2);
    ASSERT_EQ(plan.inputs().size(), 1U);
    EXPECT_EQ(plan.outputs()[0], (Spec{float32, {2, 5}}));
    Floats y(10);
    Floats first(6);
    Floats second(6);
    ASSERT_EQ(plan.run({x.to_vector<float>()}, {y, first, second}), Status::ok);
    EXPECT_TRUE(is_close(on.tensor(y, {2, 5}), f(x, 2)[0]));
    EXPECT_EQ(first, x.to_vector<float>());
    EXPECT_EQ(second, first);
  });
}

TEST_F(RealTime, OneExampleMayStandForTwoInputs) {
  const Tensor zero = ctx.zeros({});
  RealTimePlan plan = jit([&](const Tensor& a, const Tensor& b) {
                        Tape tape(ctx);
                        tape.watch(a);
                        return tape.gradient(a * b + zero, a);
                      }).prepare(zero, zero);
  std::array<float, 1> slope{};
  ASSERT_EQ(plan.run({std::array{3.0F}, std::array{5.0F}}, {slope}), Status::ok);
  EXPECT_EQ(slope[0], 5);
}

TEST_F(RealTime, AnOutputMayOverwriteAnInput) {
  RealTimePlan plan =
      jit([](const Tensor& x) { return flip(x, 0) + sum(x); }).prepare(ctx.zeros({100}));
  Floats samples = ctx.arange(101, float32).to_vector<float>();
  ASSERT_EQ(plan.run({{samples.data(), 100}}, {{&samples[1], 100}}), Status::ok);
  EXPECT_EQ(samples[1], 4950 + 99);
  EXPECT_EQ(samples[100], 4950);
}

TEST_F(RealTime, APlanOwnsItsVariablesAndExchangesThemOnRequest) {
  const Variable total(ctx.full({}, 1));
  const Variable gain(ctx.full({}, 2));
  const Tensor table = vec({10, 20});
  const auto f = jit([&](const Tensor& index, const Variable& scale) {
    total.assign(total + scale * take(table, index));
    return total.read();
  });
  RealTimePlan plan = f.prepare(ctx.scalar(0), gain);
  owner.reset();
  std::array<float, 1> y{};
  const auto run = [&](std::int32_t index) { return plan.run({{&index, 1}}, {y}); };
  gain.assign(gain * 50);
  EXPECT_EQ(run(0), Status::ok);
  EXPECT_EQ(run(2), Status::index_out_of_range);
  EXPECT_EQ(run(1), Status::ok);
  EXPECT_EQ(y[0], 61);
  EXPECT_TRUE(holds(total, {1}));
  plan.store();
  EXPECT_TRUE(holds(total, {61}));
  EXPECT_TRUE(holds(gain, {100}));
  plan.load();
  in_threads(1, [&, moved = std::make_shared<RealTimePlan>(std::move(plan))](int /*index*/) {
    EXPECT_EQ(moved->run({std::array{0}}, {y}), Status::ok);
  });
  EXPECT_EQ(y[0], 1061);
}

TEST_F(RealTime, EachRunAndEachPlanDrawsAfresh) {
  const auto noise = jit(ctx, [&] { return ctx.uniform({4}); });
  RealTimePlan first = noise.prepare();
  RealTimePlan second = noise.prepare();
  std::array<std::array<float, 4>, 3> draws{};
  EXPECT_EQ(first.run({}, {draws[0]}), Status::ok);
  EXPECT_EQ(first.run({}, {draws[1]}), Status::ok);
  EXPECT_EQ(second.run({}, {draws[2]}), Status::ok);
  EXPECT_NE(draws[0], draws[1]);
  EXPECT_NE(draws[0], draws[2]);
}

TEST_F(RealTime, WrongBuffersAreRefused) {
  RealTimePlan plan =
      jit([](const Tensor& x) { return Pair(x + 1, x + 2); }).prepare(ctx.zeros({2}));
  const Floats x(2);
  Floats y(2, 9);
  Floats z(2, 9);
  EXPECT_EQ(plan.run({}, {y, z}), Status::wrong_buffers);
  EXPECT_EQ(plan.run({x}, {y}), Status::wrong_buffers);
  EXPECT_EQ(plan.run({Floats(3)}, {y, z}), Status::wrong_buffers);
  EXPECT_EQ(plan.run({std::vector<std::int32_t>(2)}, {y, z}), Status::wrong_buffers);
  EXPECT_EQ(plan.run({x}, {y, y}), Status::wrong_buffers);
  EXPECT_EQ(y, Floats(2, 9));
}

TEST_F(RealTime, PrepareNamesTheOpInTheWay) {
  const Tensor x = vec({1});
  EXPECT_TRUE(fails(Code::unimplemented, {"prepare", "compress"}, [&] {
    return jit([](const Tensor& a) { return compress(a, a > 0); }).prepare(x);
  }));
  static constexpr std::array never_run{CustomKernel{"CPU", [](const KernelCall&) { FAIL(); }}};
  static constexpr Composite only_kernels{.name = "only_kernels",
                                          .infer = [](const Operation&, std::span<const Spec> in,
                                                      std::span<Spec> out) { out[0] = in[0]; },
                                          .kernels = never_run};
  const auto in_a_loop = [](const Tensor& a) {
    const auto step = [](const Tensor& y) {
      return apply_op({.op = Op::composite, .composite = &only_kernels}, y);
    };
    return scan(step, a, 2);
  };
  EXPECT_TRUE(fails(Code::unimplemented, {"prepare", "only_kernels"},
                    [&] { return jit(in_a_loop).prepare(x); }));
}

}  // namespace
}  // namespace rt::test
