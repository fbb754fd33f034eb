#pragma once

// The laws of when work happens: those of `Device`, and then those of `Lanes` and `Event`.

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include <rt/core/workers.hpp>
#include <rt/laws/device/subject.hpp>

namespace rt::laws {

inline auto sample_plus(std::int64_t number) {
  return [number](std::int64_t i) { return sample(i) + number; };
}

/// Queues kernels that each need the one before. Between them they add 20 to `x`.
inline void add_twenty(const Adder& add, const Array<>& x, const Array<>& spare) {
  for (int round = 0; round < 10; ++round) {
    add(x, 1, spare);
    add(spare, 1, x);
  }
}

inline void check_order(Subject& device) {
  const Adder add(device);
  const Array<> x(device, tabulate(long_size, sample));
  const Array<> y(device, long_size, 0);
  const Array<> z(device, long_size, 0);
  const Array<> two(device, 1, 2);
  const std::vector<float> zeros(long_size);
  add_twenty(add, x, y);
  device.matmul({float32, {}, long_size, 1, 1, {{}, 1, 1}, {{}, 1, 1}}, x.at(), two.at(), y.at());
  add(y, 1, z);
  y.write(zeros);
  EXPECT_TRUE(follows(z.read(), [](std::int64_t i) { return 2 * (sample(i) + 20) + 1; }));
  EXPECT_EQ(y.read(), zeros);
}

inline void check_kernel_destroyed_while_queued(Subject& device) {
  const Array<> x(device, tabulate(long_size, sample));
  const Array<> spare(device, long_size, 0);
  for (int round = 0; round < 2; ++round) add_twenty(Adder(device), x, spare);
  EXPECT_TRUE(follows(x.read(), sample_plus(40)));
}

inline void check_threads(Subject& device) {
  const Adder shared(device);
  in_threads([&](int index) {
    const Adder own(device);
    for (int round = 0; round < 20; ++round) {
      const std::int64_t size = 1000 + 5000 * round;
      const Array<> x(device, tabulate(size, sample_plus(index)));
      const Array<> y(device, size, 0);
      const Array<> one(device, 1, 1);
      shared(x, static_cast<float>(index), y);
      own(y, 1, x);
      device.matmul({float32, {}, size, 1, 1, {{}, 1, 1}, {{}, 1, 1}}, x.at(), one.at(), y.at());
      if (round % 4 == index) device.synchronize();
      EXPECT_TRUE(follows(y.read(), sample_plus(2 * index + 1)));
    }
  });
}

/// Queues upload, kernels and download at once, with only events to order them.
inline void check_pipeline(Subject& device, const detail::Heap& pinned, int number) {
  Lanes& lanes = *device.lanes();
  const Adder add(device);
  const Array<> x(device, long_size, 0);
  const Array<> spare(device, long_size, 0);
  const auto release = [&](std::byte* block) { pinned.deallocate(block, x.bytes()); };
  const std::unique_ptr<std::byte, decltype(release)> host(pinned.allocate(x.bytes()), release);
  ASSERT_NE(host, nullptr);
  std::vector<float> values = tabulate(long_size, sample_plus(number));
  std::memcpy(host.get(), values.data(), x.bytes());

  add_twenty(add, x, spare);
  lanes.hold(Lane::upload, *lanes.record(Lane::compute, false));
  lanes.copy(Lane::upload, x.at(), host.get(), x.bytes());
  lanes.hold(Lane::compute, *lanes.record(Lane::upload, false));
  add_twenty(add, x, spare);
  lanes.hold(Lane::download, *lanes.record(Lane::compute, false));
  lanes.copy(Lane::download, host.get(), x.at(), x.bytes());
  lanes.copy(Lane::download, values.data(), x.at(), x.bytes());  // Not pinned.
  lanes.record(Lane::download, false)->wait();
  EXPECT_TRUE(follows(values, sample_plus(number + 20)));
  EXPECT_EQ(std::memcmp(host.get(), values.data(), x.bytes()), 0);
}

inline void check_holds(Subject& device, const detail::Heap& pinned) {
  check_pipeline(device, pinned, 0);
  in_threads([&](int index) { check_pipeline(device, pinned, index); });
}

inline void check_events(Subject& device) {
  Lanes& lanes = *device.lanes();
  const Adder add(device);
  const Array<> x(device, tabulate(long_size, sample));
  const Array<> spare(device, long_size, 0);
  // This copy is not held back, so it shows what the kernels have done by now.
  const auto peek = [&] {
    std::vector<float> values(long_size);
    lanes.copy(Lane::download, values.data(), x.at(), x.bytes());
    lanes.record(Lane::download, false)->wait();
    return values;
  };

  const auto first = lanes.record(Lane::compute, true);
  add_twenty(add, x, spare);
  lanes.record(Lane::compute, true).reset();
  const auto waited = lanes.record(Lane::compute, true);
  waited->wait();
  EXPECT_TRUE(first->has_passed() && waited->has_passed());
  EXPECT_TRUE(follows(peek(), sample_plus(20)));
  EXPECT_TRUE(first->time() <= waited->time());

  add_twenty(add, x, spare);
  const auto polled = lanes.record(Lane::compute, false);
  const bool passed_early = polled->has_passed();
  if (!passed_early) device.synchronize();
  EXPECT_TRUE(polled->has_passed());
  EXPECT_TRUE(follows(peek(), sample_plus(40)));
}

inline void check_custom_call(Subject& device) {
  static thread_local const void* seen = nullptr;
  const Array<> x(device, 4, 0);
  const std::array buffers{Buffer{{float32, {4}}, x.at()}};
  const Operation operation{.op = Op::composite};
  CallingThread workers;
  const KernelCall arguments{operation, {}, buffers, workers};

  seen = nullptr;
  device.lanes()->call({device.type(), [](const KernelCall& call) { seen = call.outputs[0].data; }},
                       arguments);
  EXPECT_EQ(seen, x.at()) << "the kernel runs on the calling thread, with its buffers";

  const CustomKernel throws{device.type(), [](const KernelCall& /*call*/) { fail_index(1, 0); }};
  EXPECT_THROW(device.lanes()->call(throws, arguments), Error);
  EXPECT_EQ(x.read(), std::vector<float>(4));
}

}  // namespace rt::laws
