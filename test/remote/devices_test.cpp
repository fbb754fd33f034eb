#include <array>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <ranges>
#include <string>
#include <vector>

#include <rt/control_flow.hpp>
#include <rt/core/platform.hpp>
#include <rt/interop.hpp>
#include <rt/io.hpp>
#include <rt/ops.hpp>
#include <rt/saved_function.hpp>
#include <rt/transforms.hpp>

#include "remote/workers.hpp"
#include "support/checks.hpp"
#include "support/op_table.hpp"
#include "support/scratch_folder.hpp"

namespace rt::test {
namespace {

/// Task 1 may pull from task 0, and not the other way round.
class RemoteDevices : public testing::Test {
 protected:
  [[nodiscard]] Tensor matrix() const { return ctx.tensor<float>({1, 2, 3, 4}, {2, 2}); }
  [[nodiscard]] std::size_t in_use(std::string_view name) const {
    return ctx.device(name).memory().in_use;
  }

  WorkerProcess first{{"--cpus", "2"}};
  WorkerProcess second{{"--peer", first.address}};
  ContextPtr owner = make_remote({.remote = options_for({first.address, second.address})});
  AbstractContext& ctx = *owner;
};

TEST_F(RemoteDevices, AreNamedByTheirTask) {
  std::vector<std::string> names;
  for (const AbstractDevice* device : ctx.devices()) names.push_back(device->name());
  EXPECT_EQ(names, (std::vector<std::string>{std::string(task0), "/job:worker/task:0/device:CPU:1",
                                             std::string(task1), "CPU:0"}));
  EXPECT_EQ(ctx.device(task1).full_name(), "/job:worker/replica:0/task:1/device:CPU:0");
  EXPECT_TRUE(mentions(ctx.device(task1).description(), {second.address}));
  for (const std::string_view local : {"", "CPU", "/cpu:0", "/replica:0/device:CPU:0"}) {
    EXPECT_EQ(ctx.device(local).name(), "CPU:0") << local;
  }
  EXPECT_EQ(ctx.device("REMOTE").name(), task0);
  const Scope scope = ctx.on("/job:worker/task:1");
  EXPECT_EQ(home(ctx.ones({2})), task1);
  EXPECT_TRUE(fails(Code::not_found, {"task:2", task1},
                    [&] { static_cast<void>(ctx.device("/job:worker/task:2")); }));
}

TEST_F(RemoteDevices, RunAnOpWhoseInputsAreOnOtherTasks) {
  const Tensor here = matrix().to("CPU");
  const Tensor there = matrix();
  EXPECT_EQ(home(there), task0);
  const Scope scope = ctx.on(task1);
  const Tensor product = matmul(here, there);
  EXPECT_EQ(home(product), task1);
  EXPECT_EQ(product.shape(), (Shape{2, 2}));
  EXPECT_TRUE(holds(product, {7, 10, 15, 22}));
}

/// The whole table takes minutes, and is run if RT_EVERY_OP is set.
TEST_F(RemoteDevices, MatchTheReferenceOfTheOpTable) {
  const int step = std::getenv("RT_EVERY_OP") != nullptr ? 1 : 12;  // NOLINT(concurrency-mt-unsafe)
  for (const OpCase& op : op_cases() | std::views::stride(step)) {
    SCOPED_TRACE(op.name);
    check_case(op, ctx, Mode::eager);
    check_case(op, ctx, Mode::jit);
  }
}

TEST_F(RemoteDevices, TakeOpsWhileTheWorkerCannotAnswer) {
  Tensor x = matrix();
  const auto twice = jit([](const Tensor& y) { return y + y; });
  EXPECT_TRUE(holds(twice(x), {2, 4, 6, 8}));
  first.signal(SIGSTOP);
  for (int i = 0; i < 100; ++i) x = matrix_transpose(x + 1) + 0;
  x = twice(x);
  first.signal(SIGCONT);
  EXPECT_TRUE(holds(x, {202, 204, 206, 208}));
}

TEST_F(RemoteDevices, TrainWithVariablesGradientsAndJit) {
  for (const bool is_async : {false, true}) {
    const Scope mode = ctx.with_async(is_async);
    const Tensor x = ctx.normal({256, 2});
    const Tensor y = matmul(x, ctx.tensor<float>({3, -1}, {2}));
    const Variable w(ctx.zeros({2}));
    const auto step = [&] {
      Tape tape(ctx);
      const Tensor loss = mean(square(matmul(x, w) - y));
      w.assign(w - 0.1 * tape.gradient(loss, w));
    };
    const auto compiled = jit(ctx, step);
    for (int i = 0; i < 50; ++i) step(), compiled();
    EXPECT_EQ(w.device().name(), task0);
    EXPECT_TRUE(holds(round(w * 1000), {3000, -1000}));
    EXPECT_EQ(compiled.plan().text, detail::join("function on ", task0, '\n'));
  }
}

TEST_F(RemoteDevices, ShareOneFunctionWithTheClient) {
  const auto f = jit([&](const Tensor& x) {
    const auto square_on = [&](std::string_view name, const Tensor& y) {
      const Scope scope = ctx.on(name);
      return matmul(y, y);
    };
    return square_on("CPU", square_on(task1, square_on(task0, x)) / 100 * 0 + x);
  });
  EXPECT_TRUE(holds(f(matrix()), {7, 10, 15, 22}));
  EXPECT_GE(f.plan(matrix()).transfers, 3U);
}

TEST_F(RemoteDevices, LetALocalArgumentPassThroughAFunction) {
  const auto f =
      jit([](const Tensor& here, const Tensor& there) { return std::pair(here, there * 2); });
  const auto [same, twice] = f(matrix().to("CPU"), matrix());
  EXPECT_TRUE(holds(same, {1, 2, 3, 4}));
  EXPECT_TRUE(holds(twice, {2, 4, 6, 8}));
}

TEST_F(RemoteDevices, KeepSoftPlacementOnTheTask) {
  const ContextPtr soft =
      make_remote({.soft_placement = true, .remote = options_for({first.address, second.address})});
  const Scope scope = soft->on("/job:worker/task:1/device:GPU:0");
  EXPECT_EQ(home(soft->ones({2})), task1);
}

TEST_F(RemoteDevices, HoldNoChainOfEarlierTensors) {
  Tensor x = ctx.ones({64, 64});
  for (int i = 0; i < 100; ++i) {
    x = reshape(x, {i % 2 == 0 ? 32 : 64, -1}).to(i % 2 == 0 ? "/task:0/job:worker/cpu:1" : task0);
  }
  EXPECT_TRUE(holds(sum(x), {4096}));
  EXPECT_LE(in_use(task0) + in_use("/task:0/job:worker/cpu:1"), x.spec().bytes());
}

TEST_F(RemoteDevices, RunALoopAndItsGradientAsOneCall) {
  const auto power = [](const Tensor& x) {
    const auto turn = [&](const Tensor& carry, const Tensor& y) {
      return std::pair(carry * x * y, carry);
    };
    return scan(turn, x, x.context().ones({3})).first;
  };
  const auto slope = jit(grad(power));
  EXPECT_TRUE(holds(slope(ctx.scalar(2.0F)), {32}));
  EXPECT_EQ(slope.plan(ctx.scalar(2.0F)).kernels, 1U);
}

TEST_F(RemoteDevices, DrawTheClientsRandomNumbers) {
  const auto draw = jit(ctx, [&] { return ctx.uniform({100}); });
  const auto drawn_on = [&](std::string_view name) {
    const Scope scope = ctx.on(name);
    ctx.seed(7);
    return concat({ctx.uniform({100}), draw(), draw()}, 0);
  };
  EXPECT_TRUE(identical(drawn_on(task1), drawn_on("CPU")));
}

TEST_F(RemoteDevices, CopyFromPeerToPeerWithoutTheClient) {
  const Tensor x = reshape(ctx.arange(600'000, int32), {1000, 600});
  const auto downloads = [&] { return ctx.counters().downloads; };
  const std::size_t before = downloads();
  const Tensor pulled = matrix_transpose(x).to(task1);
  const Tensor beside = x.to("/job:worker/task:0/device:CPU:1");
  EXPECT_EQ(downloads(), before);
  const Tensor relayed = (pulled + 0).to(task1).to(task0);
  EXPECT_GT(downloads(), before);
  EXPECT_TRUE(identical(pulled, matrix_transpose(x)));
  EXPECT_TRUE(identical(relayed, pulled));
  EXPECT_TRUE(identical(beside, x));
}

TEST_F(RemoteDevices, MoveTensorsOfEverySizeAroundTheChunks) {
  for (const std::int64_t size : {0, 1, 65535, 65536, 65537, 1 << 20, (1 << 20) + 1, 5'000'001}) {
    const Scope here = ctx.on("CPU");
    const Tensor x = astype(ctx.arange(size) % 251, uint8);
    EXPECT_TRUE(identical(x.to(task0).to(task1).to("CPU"), x)) << size;
  }
}

TEST_F(RemoteDevices, MoveThreeGigabytes) {
  if (detail::physical_memory() < std::size_t{16} << 30) GTEST_SKIP() << "needs 16 GiB of memory";
  constexpr std::int64_t side = 54'800;
  const auto pattern = [&] {
    const Tensor line = astype(ctx.arange(side) % 251, uint8);
    return std::array{line, expand_dims(line, 1)};
  };
  const Scope here = ctx.on("CPU");
  Tensor x = pattern()[0] + pattern()[1];
  ASSERT_GT(x.spec().bytes(), 3'000'000'000U);
  for (const std::string_view name : {task0, task1, std::string_view("CPU")}) x = x.to(name);
  const auto is_intact =
      jit([&](const Tensor& y) { return all(y == pattern()[0] + pattern()[1]); });
  EXPECT_TRUE(is_intact(x).item<bool>());
}

TEST_F(RemoteDevices, FreeWhatTheClientLetsGo) {
  const std::size_t before = in_use(task0);
  {
    Tensor x = ctx.ones({1 << 18});
    for (int i = 0; i < 100; ++i) x = x + 1;
    EXPECT_EQ(in_use(task0), before + (1 << 20));
    EXPECT_LE(ctx.device(task0).memory().peak, before + (3 << 20));
  }
  EXPECT_EQ(in_use(task0), before);
}

TEST_F(RemoteDevices, ServeManyThreads) {
  const auto f = jit([](const Tensor& x) { return sum(x * x); });
  in_threads(4, [&](int thread) {
    const Scope scope = ctx.on(thread % 2 == 0 ? task0 : task1);
    for (int i = 0; i < 200; ++i) {
      const Tensor x = ctx.full({50}, thread + i).to(task0).to(task1);
      EXPECT_TRUE(holds(f(x), {50.0 * (thread + i) * (thread + i)}));
    }
  });
}

TEST_F(RemoteDevices, TakeFilesAndSavedFunctions) {
  const ScratchFolder folder;
  save_npy(folder.path() + "/m.npy", matrix());
  const Tensor loaded = load_npy(ctx, folder.path() + "/m.npy");
  EXPECT_EQ(home(loaded), task0);
  const auto f = jit([&](const Tensor& x) { return matmul(x, loaded); });
  const Tensor result = load_from_bytes(ctx, save_to_bytes(f, loaded))({matrix()})[0];
  EXPECT_EQ(home(result), task0);
  EXPECT_TRUE(holds(result, {7, 10, 15, 22}));
}

TEST_F(RemoteDevices, HaveNoAddressesToShare) {
  EXPECT_TRUE(fails(Code::invalid_argument, {"lend", "another process"},
                    [&] { static_cast<void>(lend(matrix())); }));
  const Floats values{1, 2};
  EXPECT_TRUE(fails(Code::invalid_argument, {"borrow", "another process"}, [&] {
    static_cast<void>(borrow(ctx, values, {2}, {.device = &ctx.device(task0)}));
  }));
}

TEST_F(RemoteDevices, OutliveTheirContextThroughItsHandles) {
  const Tensor x = matrix();
  owner.reset();
  EXPECT_TRUE(holds(matmul(x, x), {7, 10, 15, 22}));
}

}  // namespace
}  // namespace rt::test
