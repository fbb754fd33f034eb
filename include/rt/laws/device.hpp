#pragma once

// GoogleTest laws for any `rt::Device`. In any namespace, write:
//
//   INSTANTIATE_TYPED_TEST_SUITE_P(My, DeviceLaws, testing::Types<Mine>);
//
// They drive the device without a context, in under 64 MiB. A law is skipped, with the reason, if
// the device is unavailable or lacks an optional concept. Some ask for impossible sizes, so a
// sanitizer needs its option `allocator_may_return_null=1`.

#include <cstddef>
#include <memory>

#include <gtest/gtest.h>

#include <rt/core/device_name.hpp>
#include <rt/device/erased.hpp>
#include <rt/exec/thread_pool.hpp>
#include <rt/laws/device/kernels.hpp>
#include <rt/laws/device/memory.hpp>
#include <rt/laws/device/ordering.hpp>

/// Global, like `AllocatorLaws`.
template <class D>
class DeviceLaws : public testing::Test {
  static_assert(rt::Device<D>);

 protected:
  void SetUp() override {
    try {
      device_ = start({});
    } catch (const rt::Error& error) {
      if (error.code() != rt::Code::unavailable) throw;
      GTEST_SKIP() << error.what();
    }
  }

  [[nodiscard]] rt::laws::Subject& device() const { return *device_; }

  /// A further device of the type.
  std::unique_ptr<rt::laws::Subject> start(const rt::MemoryOptions& memory, int index = 0) {
    return std::make_unique<rt::detail::ErasedDevice<D>>(
        rt::DeviceEnvironment{workers_, index, memory});
  }

 private:
  rt::ThreadPool workers_{3};
  std::unique_ptr<rt::laws::Subject> device_;
};

TYPED_TEST_SUITE_P(DeviceLaws);

TYPED_TEST_P(DeviceLaws, ItsTypeIsADeviceName) {
  EXPECT_EQ(rt::DeviceName::parse(this->device().name()).type, this->device().type());
  EXPECT_NE(this->device().description(), "");
}

TYPED_TEST_P(DeviceLaws, LiveBlocksKeepWhatWasUploaded) {
  rt::laws::check_round_trips(this->device());
}

TYPED_TEST_P(DeviceLaws, CopiesTouchOnlyTheirBytes) {
  rt::laws::check_partial_copies(this->device());
}

TYPED_TEST_P(DeviceLaws, UploadIsDoneWithTheHostsMemory) {
  rt::laws::check_upload_releases_host(this->device());
}

TYPED_TEST_P(DeviceLaws, QueuedWorkMayUseADeallocatedBlock) {
  rt::laws::check_reuse_after_deallocate(this->device());
}

TYPED_TEST_P(DeviceLaws, AnImpossibleRequestGivesNullAndLeavesItUsable) {
  rt::laws::check_impossible_allocations(this->device());
}

TYPED_TEST_P(DeviceLaws, MapKernelsFollowTheirStrides) { rt::laws::check_map(this->device()); }

TYPED_TEST_P(DeviceLaws, LiteralsAreCopiedAndCountersCount) {
  rt::laws::check_literals_and_counters(this->device());
}

TYPED_TEST_P(DeviceLaws, EveryDTypeIsStoredAndLoaded) { rt::laws::check_dtypes(this->device()); }

TYPED_TEST_P(DeviceLaws, RowKernelsUseTheirReductions) { rt::laws::check_rows(this->device()); }

TYPED_TEST_P(DeviceLaws, ReductionsTakeAnyAxes) { rt::laws::check_reductions(this->device()); }

TYPED_TEST_P(DeviceLaws, GathersAndScattersFollowTheirIndices) {
  rt::laws::check_gather_and_scatter(this->device());
}

TYPED_TEST_P(DeviceLaws, ABadIndexThrowsAndStaysInBounds) {
  rt::laws::check_bad_indices(this->device());
}

TYPED_TEST_P(DeviceLaws, MatmulTakesAnyStrides) { rt::laws::check_matmul(this->device()); }

TYPED_TEST_P(DeviceLaws, WorkTakesEffectInOrder) { rt::laws::check_order(this->device()); }

TYPED_TEST_P(DeviceLaws, AKernelMayBeDestroyedWhileQueued) {
  rt::laws::check_kernel_destroyed_while_queued(this->device());
}

TYPED_TEST_P(DeviceLaws, ThreadsMayShareIt) { rt::laws::check_threads(this->device()); }

TYPED_TEST_P(DeviceLaws, HostMemoryIsReadyWhenACallReturns) {
  if (TypeParam::space != rt::MemorySpace::host) GTEST_SKIP() << "it has memory of its own";
  rt::laws::check_host_space(this->device());
}

TYPED_TEST_P(DeviceLaws, EachCountedDeviceStarts) {
  if constexpr (rt::Countable<TypeParam>) {
    EXPECT_GE(TypeParam::count(), 1);
    for (int index = 1; index < TypeParam::count(); ++index) {
      rt::laws::check_order(*this->start({}, index));
    }
  } else {
    GTEST_SKIP() << "it is not Countable";
  }
}

TYPED_TEST_P(DeviceLaws, StatisticsFollowTheBlocksAndTrimSparesThem) {
  if (!rt::ManagesMemory<TypeParam>) GTEST_SKIP() << "it is not ManagesMemory";
  rt::laws::check_statistics_and_trim(this->device());
}

TYPED_TEST_P(DeviceLaws, TheLimitHolds) {
  if (!rt::ManagesMemory<TypeParam>) GTEST_SKIP() << "it is not ManagesMemory";
  constexpr std::size_t limit = std::size_t{8} << 20;
  for (const bool grows : {true, false}) {
    rt::laws::check_limit(*this->start({.limit = limit, .grows = grows}), limit);
  }
}

TYPED_TEST_P(DeviceLaws, TheApplicationsSourceGivesMemoryAndGetsItBack) {
  if (!rt::ManagesMemory<TypeParam>) GTEST_SKIP() << "it is not ManagesMemory";
  const auto source = std::make_shared<rt::laws::MemoryOf>(rt::laws::MemoryOf{this->device()});
  rt::laws::check_source(*this->start({.source = source}), this->device());
}

TYPED_TEST_P(DeviceLaws, HoldsOrderTheLanes) {
  if constexpr (rt::OverlapsCopies<TypeParam>) {
    rt::laws::check_holds(this->device(), rt::detail::ErasedHeap<typename TypeParam::Pinned>({}));
  } else {
    GTEST_SKIP() << "it is not OverlapsCopies";
  }
}

TYPED_TEST_P(DeviceLaws, AnEventPassesAfterItsWork) {
  if (!rt::OverlapsCopies<TypeParam>) GTEST_SKIP() << "it is not OverlapsCopies";
  rt::laws::check_events(this->device());
}

TYPED_TEST_P(DeviceLaws, CustomKernelsRunOnTheCallingThread) {
  if (!rt::OverlapsCopies<TypeParam>) GTEST_SKIP() << "it is not OverlapsCopies";
  rt::laws::check_custom_call(this->device());
}

REGISTER_TYPED_TEST_SUITE_P(
    DeviceLaws, ItsTypeIsADeviceName, LiveBlocksKeepWhatWasUploaded, CopiesTouchOnlyTheirBytes,
    UploadIsDoneWithTheHostsMemory, QueuedWorkMayUseADeallocatedBlock,
    AnImpossibleRequestGivesNullAndLeavesItUsable, MapKernelsFollowTheirStrides,
    LiteralsAreCopiedAndCountersCount, EveryDTypeIsStoredAndLoaded, RowKernelsUseTheirReductions,
    ReductionsTakeAnyAxes, GathersAndScattersFollowTheirIndices, ABadIndexThrowsAndStaysInBounds,
    MatmulTakesAnyStrides, WorkTakesEffectInOrder, AKernelMayBeDestroyedWhileQueued,
    ThreadsMayShareIt, HostMemoryIsReadyWhenACallReturns, EachCountedDeviceStarts,
    StatisticsFollowTheBlocksAndTrimSparesThem, TheLimitHolds,
    TheApplicationsSourceGivesMemoryAndGetsItBack, HoldsOrderTheLanes, AnEventPassesAfterItsWork,
    CustomKernelsRunOnTheCallingThread);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(DeviceLaws);
