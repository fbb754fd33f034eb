#pragma once

// The laws of a device's memory: those of `Device`, and then those of `ManagesMemory`.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <vector>

#include <rt/laws/allocator.hpp>
#include <rt/laws/device/subject.hpp>

namespace rt::laws {

/// A device's memory, as an `Allocator`.
struct MemoryOf {
  Subject& device;

  [[nodiscard]] void* allocate(std::size_t bytes, Stream /*stream*/) const {
    return device.allocate(bytes);
  }
  void deallocate(void* block, std::size_t bytes, Stream /*stream*/) const noexcept {
    device.deallocate(static_cast<std::byte*>(block), bytes);
  }
};

inline void check_round_trips(Subject& device) {
  const auto pattern = [](std::size_t bytes) {
    return [bytes](std::int64_t i) { return sample(i) + static_cast<std::int64_t>(bytes); };
  };
  std::deque<Array<std::uint8_t>> live;
  for (const std::size_t bytes : block_sizes) {
    live.emplace_back(device,
                      tabulate<std::uint8_t>(static_cast<std::int64_t>(bytes), pattern(bytes)));
  }
  for (const auto& array : live) EXPECT_TRUE(follows(array.read(), pattern(array.bytes())));
}

inline void check_partial_copies(Subject& device) {
  const Array<std::uint8_t> array(device, 8, 1);
  std::vector<std::uint8_t> host{2, 3, 4, 5};
  device.upload(array.at(3), host.data(), 3);
  EXPECT_EQ(array.read(), (std::vector<std::uint8_t>{1, 1, 1, 2, 3, 4, 1, 1}));
  device.download(&host[1], array.at(5), 2);
  EXPECT_EQ(host, (std::vector<std::uint8_t>{2, 4, 1, 5}));
}

inline void check_upload_releases_host(Subject& device) {
  const Adder add(device);
  const Array<> busy(device, long_size, 0);
  const Array<> sum(device, long_size, 0);
  std::vector<float> host = tabulate(long_size, sample);
  for (int i = 0; i < 20; ++i) add(busy, 1, sum);
  sum.write(host);
  std::ranges::fill(host, 100.0F);
  EXPECT_TRUE(follows(sum.read(), sample));
}

inline void check_reuse_after_deallocate(Subject& device) {
  const Adder add(device);
  std::deque<Array<>> results;
  for (int round = 0; round < 8; ++round) results.emplace_back(device, long_size, 0);
  float value = 0;
  for (const Array<>& result : results) {
    const Array<> source(device, long_size, ++value);
    for (int i = 0; i < 4; ++i) add(source, 100, result);
  }
  value = 100;
  for (const Array<>& result : results) {
    ++value;
    EXPECT_TRUE(follows(result.read(), [&](std::int64_t /*i*/) { return value; }));
  }
}

inline void check_impossible_allocations(Subject& device) {
  const Array<> before(device, tabulate(100, sample));
  for (const std::size_t bytes : impossible_sizes) EXPECT_EQ(device.allocate(bytes), nullptr);
  const Array<> after(device, 100, 0);
  const Adder add(device);
  add(before, 0, after);
  EXPECT_TRUE(follows(after.read(), sample));
}

inline void check_host_space(Subject& device) {
  const Array<> x(device, long_size, 0);
  const Array<> sum(device, long_size, 0);
  std::vector<float> host = tabulate(long_size, sample);
  std::memcpy(x.at(), host.data(), x.bytes());
  const Adder add(device);
  add(x, 1, sum);
  std::memcpy(host.data(), sum.at(), sum.bytes());
  EXPECT_TRUE(follows(host, [](std::int64_t i) { return sample(i) + 1; }));
}

inline void check_statistics_and_trim(Subject& device) {
  const MemoryStats start = device.stats();
  const Array<> kept(device, tabulate(1000, sample));
  const std::size_t with_kept = device.stats().in_use;
  MemoryOf memory{device};
  Blocks blocks(memory);
  blocks.add_each_size();
  const MemoryStats full = device.stats();
  EXPECT_EQ(full.allocations, start.allocations + 1 + block_sizes.size());
  EXPECT_GE(full.in_use, with_kept + blocks.total());
  EXPECT_GE(full.largest, block_sizes.back());
  EXPECT_GE(full.reserved, full.in_use);

  blocks.free_every(1);
  device.synchronize();
  device.release_unused();
  const MemoryStats trimmed = device.stats();
  EXPECT_EQ(trimmed.in_use, with_kept);
  EXPECT_GE(trimmed.peak, full.in_use);
  EXPECT_TRUE(follows(kept.read(), sample));
}

inline void check_limit(Subject& device, std::size_t limit) {
  EXPECT_EQ(device.stats().limit, limit);
  MemoryOf memory{device};
  for (const std::size_t bytes : {limit / 20, limit / 2}) {
    Blocks blocks(memory);
    const std::size_t held = blocks.fill(bytes, limit);
    EXPECT_LE(held, limit);
    EXPECT_GE(held, limit / 2);
    EXPECT_LE(device.stats().reserved, limit);
    blocks.free_every(1);
    device.synchronize();
  }
}

/// The memory of `device` comes from `lender`.
inline void check_source(Subject& device, Subject& lender) {
  device.release_unused();
  const std::size_t before = lender.stats().in_use;
  {
    const Array<> array(device, tabulate(long_size, sample));
    EXPECT_GE(lender.stats().in_use, before + array.bytes());
    EXPECT_TRUE(follows(array.read(), sample));
  }
  device.synchronize();
  device.release_unused();
  lender.synchronize();
  EXPECT_EQ(lender.stats().in_use, before);
}

}  // namespace rt::laws
