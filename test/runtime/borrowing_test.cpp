#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

#include <rt/dlpack.hpp>
#include <rt/exec/entry.hpp>

#include "support/accelerator.hpp"

namespace rt::test {
namespace {

class Borrowing : public OnAccelerator {
 protected:
  /// Calls `test` in a new context, with async mode off and then on.
  void in_both_modes(const std::function<void()>& test) {
    for (const bool is_async : {false, true}) {
      SCOPED_TRACE(is_async ? "async" : "sync");
      start({.async = is_async});
      test();
    }
  }

  /// Four floats of the accelerator's memory that rt did not allocate.
  [[nodiscard]] std::shared_ptr<void> foreign_memory() const {
    const AnyAllocator source = accelerator::make_source();
    return {source.allocate(bytes, *stream),
            [source, on = stream](void* block) { source.deallocate(block, bytes, *on); }};
  }

  Tensor borrow_far(const std::shared_ptr<void>& memory) {
    return borrow(
        ctx(), memory.get(), {float32, {4}},
        {.device = &ctx().device(far), .stream = *stream, .deleter = [this] { ++deleted; }});
  }

  void finish_stream() {
    std::atomic<bool> is_done = false;
    accelerator::launch(*stream, [&] { is_done = true; });
    await([&] { return is_done.load(); }, "the stream never finished");
  }

  void SetUp() override {
    OnAccelerator::SetUp();
    if (!IsSkipped()) stream = accelerator::make_stream();
  }

  /// Deleters may still be due.
  void TearDown() override { owner.reset(); }

  static constexpr std::size_t bytes = 4 * sizeof(float);
  std::shared_ptr<Stream> stream;
  std::atomic<int> deleted = 0;
};

TEST_F(Borrowing, EachOpSeesTheElementsAsTheyAreWhenItIsCalled) {
  in_both_modes([&] {
    Floats values(10'000);
    const Tensor x = borrow(ctx(), values, {values.size()});
    const auto passed = jit([](const Tensor& t) { return sum(t); });
    const auto captured = jit(ctx(), [&] { return sum(x); });
    Tensor total = ctx().zeros({});
    for (int step = 1; step <= 20; ++step) {
      values[0] = static_cast<float>(step);
      total = total + sum(x) + sum(slice(x, 0, 0, 2)) + passed(x) + captured() + sum(x.to(far));
    }
    values[0] = -1;
    EXPECT_TRUE(holds(total, {5 * 210}));
  });
}

TEST_F(Borrowing, VariablesAndCompiledResultsKeepTheirValues) {
  in_both_modes([&] {
    const Scope scope = ctx().on("CPU");
    for (const Compilation mode : {Compilation::strict, Compilation::background}) {
      Floats values{1, 2};
      const Tensor x = borrow(ctx(), values, {2});
      const Variable made(x);
      const Variable assigned(ctx().zeros({2}));
      const Variable assigned_in_jit(ctx().zeros({2}));
      assigned.assign(x);
      const auto step = [&](const Tensor& t) {
        assigned_in_jit.assign(t);
        return t * 1;
      };
      const Tensor result = jit(step, {.mode = mode})(x);
      values[0] = 9;
      for (const Tensor& each : {made.read(), assigned.read(), assigned_in_jit.read(), result}) {
        EXPECT_TRUE(holds(each, {1, 2}));
      }
    }
  });
}

TEST_F(Borrowing, NoBorrowedOrLentBufferIsReusedInPlace) {
  const Floats values(100);
  const auto is_reused = [&](Tensor x) {
    return Entry(std::move(x)).forward({float32, {100}}, ctx().device("CPU")).has_value();
  };
  EXPECT_TRUE(is_reused(vec(values, "CPU")));
  EXPECT_FALSE(is_reused(borrow(ctx(), values, {100})));
  EXPECT_FALSE(is_reused(borrow(ctx(), values, {100}, {.is_constant = true})));
  Tensor lent = vec(values, "CPU");
  const Loan loan = lend(lent);
  EXPECT_FALSE(is_reused(std::move(lent)));
}

TEST_F(Borrowing, ConstantMemoryIsMirroredAndKeptForQueuedOps) {
  start({.async = true});
  const Floats values{1, 2};
  Gate gate;
  Tensor x = borrow(ctx(), values, {2}, {.deleter = [&] { ++deleted; }, .is_constant = true});
  {
    const Scope scope = ctx().on("CPU");
    gate.pass(x);
  }
  const Tensor result = x * x + x;
  x = {};
  EXPECT_EQ(deleted, 0);
  gate.open();
  ctx().synchronize();
  EXPECT_EQ(deleted, 1);
  EXPECT_EQ(ctx().counters().uploads, 1U);
  EXPECT_TRUE(holds(result, {2, 6}));
}

TEST_F(Borrowing, AWriteToALoanIsHiddenByNoMirrorAndReachesNoEarlierOp) {
  in_both_modes([&] {
    const Tensor x = (vec({1, 2, 3}, far) + 0).to("CPU");
    const Tensor part = slice(x, 0, 0, 2);
    const Tensor before = part * 2 + sum(x);
    *static_cast<float*>(lend(x).data) = 5;
    EXPECT_TRUE(holds(before, {8, 10}));
    EXPECT_TRUE(holds(part * 2 + sum(x), {20, 14}));
  });
}

TEST_F(Borrowing, AWriteToALentMirrorLeavesItsOriginalAlone) {
  const Tensor x = vec({1, 2}, far);
  EXPECT_TRUE(holds(x, {1, 2}));
  *static_cast<float*>(lend(x.to("CPU")).data) = 5;
  EXPECT_TRUE(holds(x, {1, 2}));
}

TEST_F(Borrowing, DeviceMemoryIsReadBetweenTheStreamsWrites) {
  in_both_modes([&] {
    const std::shared_ptr<void> memory = foreign_memory();
    const Loan first = lend(vec({1, 2, 3, 4}, far));
    const Loan second = lend(vec({5, 6, 7, 8}, far));
    EXPECT_TRUE(holds(vec({1, 1}, far) * 2, {2, 2})) << "loading a kernel may wait for the device";
    Gate gate;
    gate.block(*stream);
    accelerator::copy(*stream, memory.get(), first.data, bytes);
    const Tensor x = borrow_far(memory);
    const Tensor doubled = x * 2;
    stream_waits_for(*stream, x.device());
    accelerator::copy(*stream, memory.get(), second.data, bytes);
    gate.open();
    EXPECT_TRUE(holds(doubled, {2, 4, 6, 8}));
    device_waits_for(x.device(), *stream);
    EXPECT_TRUE(holds(x, {5, 6, 7, 8}));

    accelerator::copy(*stream, memory.get(), first.data, bytes);
    device_waits_for(x.device(), *stream);
    EXPECT_TRUE(holds(x, {1, 2, 3, 4}));
  });
}

TEST_F(Borrowing, TheDeleterOfDeviceMemoryWaitsForItsKernelsAndTheHostDoesNot) {
  const std::shared_ptr<void> memory = foreign_memory();
  Gate gate;
  gate.pass(borrow_far(memory));
  gate.await_arrival();
  EXPECT_EQ(deleted, 0);
  gate.open();
  ctx().synchronize();
  EXPECT_EQ(deleted, 1);

  Tensor survivor = borrow_far(memory);
  const Tensor keeps_the_device = survivor * 2;
  owner.reset();
  survivor = {};
  EXPECT_EQ(deleted, 2);
}

TEST_F(Borrowing, AStreamReadsALoanAfterItIsWrittenAndBeforeItIsReused) {
  const std::shared_ptr<void> memory = foreign_memory();
  const Tensor source = vec({1, 2, 3, 4}, far);
  EXPECT_TRUE(holds(source * 9, {9, 18, 27, 36})) << "loading a kernel may wait for the device";
  Gate writer;
  Gate reader;
  {
    const Loan loan = lend(writer.pass(source), *stream);
    reader.block(*stream);
    accelerator::copy(*stream, memory.get(), loan.data, bytes);
  }
  const Tensor reuser = (source * 9).to("CPU");
  writer.open();
  reader.await_arrival();
  EXPECT_FALSE(reuser.is_ready());
  reader.open();
  finish_stream();
  EXPECT_TRUE(holds(borrow_far(memory), {1, 2, 3, 4}));
  ctx().synchronize();
}

TEST_F(Borrowing, DLPackTakesDeviceMemoryThereAndBackAndLeaksNone) {
  in_both_modes([&] {
    Tensor x = vec({1, 2, 3}, far) * 2;
    for (int trip = 0; trip < 3; ++trip) {
      DLManagedTensor* managed = to_dlpack(x, *stream);
      EXPECT_EQ(managed->dl_tensor.device.device_type, type == "GPU" ? kDLCUDA : kDLExtDev);
      x = from_dlpack(ctx(), managed, *stream);
    }
    EXPECT_EQ(home(x), far);
    EXPECT_TRUE(holds(x + 1, {3, 5, 7}));
    x = {};
    ctx().synchronize();
    EXPECT_EQ(ctx().device(far).memory().in_use, 0U);
  });
}

}  // namespace
}  // namespace rt::test
