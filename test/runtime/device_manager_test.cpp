#include <string>
#include <vector>

#include "support/accelerator.hpp"

namespace rt::test {
namespace {

using DeviceLists = OnAccelerator;

std::vector<std::string> names(const AbstractContext& context) {
  std::vector<std::string> all;
  for (const AbstractDevice* device : context.devices()) all.push_back(device->name());
  return all;
}

TEST_F(DeviceLists, GoByPriorityAndThenByIndex) {
  start({.device_count = {{"CPU", 3}, {type, 1}}});
  EXPECT_EQ(names(ctx()), (std::vector<std::string>{far, "CPU:0", "CPU:1", "CPU:2"}));
  EXPECT_EQ(ctx().device_types(), (std::vector<std::string_view>{type, "CPU"}));
  EXPECT_EQ(ctx().devices()[2]->index(), 1);
}

TEST_F(DeviceLists, AreSearchedByFullAndPartialNames) {
  start({.device_count = {{"CPU", 2}, {type, 1}}});
  const std::string full = "/job:localhost/replica:0/task:0/device:CPU:1";
  EXPECT_EQ(ctx().device("CPU:1").full_name(), full);
  for (const std::string& name : {full, std::string("/cpu:1"), std::string("/device:*:1")}) {
    EXPECT_EQ(ctx().device(name).name(), "CPU:1");
    EXPECT_EQ(home(ctx().ones({1}).to(name)), "CPU:1");
  }
  EXPECT_EQ(ctx().device("/job:localhost").name(), far);
  EXPECT_EQ(ctx().device("").name(), "CPU:0");
  EXPECT_TRUE(fails(Code::not_found, {"/job:worker", far, "CPU:1"},
                    [&] { static_cast<void>(ctx().device("/job:worker")); }));
  EXPECT_TRUE(fails(Code::invalid_argument, {"/bar:3"}, [&] { return ctx().on("/bar:3"); }));
}

TEST_F(DeviceLists, ACountOfZeroLeavesATypeOut) {
  start({.device_count = {{type, 0}}});
  EXPECT_EQ(names(ctx()), std::vector<std::string>{"CPU:0"});
  EXPECT_TRUE(fails(Code::unavailable, {"device_count"}, [&] { return ctx().on(type); }));
  EXPECT_FALSE(ctx().tensor<float>({1}, {1}, {.gpu_compatible = true}).is_pinned());
}

TEST_F(DeviceLists, SettingsThatCouldNotTakeEffectAreRefused) {
  const auto refused = [&](Code code, Words words, const Options& options) {
    return fails(code, words, [&] { start(options); });
  };
  EXPECT_TRUE(refused(Code::not_found, {"no CPU"}, {.device_count = {{"CPU", 0}}}));
  EXPECT_TRUE(refused(Code::not_found, {"TPU"}, {.device_count = {{"TPU", 1}}}));
  EXPECT_TRUE(refused(Code::invalid_argument, {"-1"}, {.device_count = {{type, -1}}}));
  EXPECT_TRUE(refused(Code::invalid_argument, {"1024"}, {.device_count = {{"CPU", 1 << 30}}}));
  EXPECT_TRUE(refused(Code::not_found, {"TPU"}, {.devices = {{"TPU:0"}}}));
  EXPECT_TRUE(refused(Code::not_found, {"CPU:1"}, {.devices = {{"CPU:1"}}}));
  EXPECT_TRUE(refused(Code::invalid_argument, {"stream"}, {.devices = {{"CPU", {}, Stream{}}}}));
  EXPECT_TRUE(refused(Code::invalid_argument, {"queue_length"}, {.queue_length = 0}));
  EXPECT_TRUE(refused(Code::invalid_argument, {"threads"},
                      {.threads = 2, .workers = std::make_shared<CallingThread>()}));
  EXPECT_TRUE(fails(Code::invalid_argument, {"DeviceManager"},
                    [] { accelerator::manager()({.threads = 1}); }));
}

TEST_F(DeviceLists, CpusShareTheirBuffers) {
  start({.device_count = {{"CPU", 2}}});
  const Tensor first = vec(Floats(1000, 2), "CPU:0");
  const Tensor second = first.to("CPU:1");
  EXPECT_EQ(second.device().memory().in_use, 0U);
  const Scope scope = ctx().on("CPU:1");
  const Tensor squares = first * second;
  EXPECT_GE(second.device().memory().in_use, 4000U);
  EXPECT_EQ(home(squares), "CPU:1");
  EXPECT_TRUE(holds(sum(squares.to(far)), {4000}));
}

TEST_F(DeviceLists, TensorsAndGradientsCrossBetweenTwoAccelerators) {
  if (!has_two()) GTEST_SKIP() << "needs two";
  start({.device_count = {{type, 2}}});
  const std::string other = type + ":1";
  const auto f = [&](const Tensor& x) {
    const Tensor squares = x * x;
    const Scope scope = ctx().on(other);
    return sum(squares * x);
  };
  const Tensor x = vec({1, 2}, far);
  for (const Tensor& y : {f(x), jit(f)(x)}) {
    EXPECT_TRUE(holds(y, {9}));
    EXPECT_EQ(home(y), other);
  }
  for (const Tensor& gradient : {grad(f)(x), jit(grad(f))(x)}) {
    EXPECT_TRUE(holds(gradient, {3, 12}));
    EXPECT_EQ(home(gradient), far);
  }
}

TEST_F(DeviceLists, ContextsOfOneManagerShareDevicesButNotTensorsOrSettings) {
  auto manager = accelerator::manager({.threads = 2});
  ContextPtr first = manager({.async = true});
  const ContextPtr second = manager({});
  manager = nullptr;
  EXPECT_EQ(&first->device(far), &second->device(far));
  EXPECT_TRUE(first->is_async());
  EXPECT_FALSE(second->is_async());

  Tensor mine = first->ones({100'000});
  first->synchronize();
  EXPECT_GE(second->device(far).memory().in_use, 400'000U);
  EXPECT_TRUE(fails(Code::invalid_argument, {"context"}, [&] { add(mine, second->ones({1})); }));
  in_threads(2, [&](int index) {
    AbstractContext& context = index == 0 ? *first : *second;
    for (int i = 0; i < 20; ++i) EXPECT_TRUE(holds(sum(context.ones({1000}) * i), {1000.0 * i}));
  });

  mine = {};
  first.reset();
  second->synchronize();
  EXPECT_EQ(second->device(far).memory().in_use, 0U);
  EXPECT_TRUE(holds(second->ones({1}) + 1, {2}));
}

}  // namespace
}  // namespace rt::test
