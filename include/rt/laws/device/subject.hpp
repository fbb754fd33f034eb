#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

#include <rt/compile/builder.hpp>
#include <rt/compile/target.hpp>
#include <rt/device/allocator.hpp>

namespace rt::laws {

/// The device under test. With its type erased, the laws compile once for all devices.
using Subject = const detail::Target;

/// Long enough that work is still queued when the next call comes, and no multiple of a vector.
constexpr std::int64_t long_size = 300'007;

/// The values `formula(i)`, for each `i` below `count`.
template <class T = float, class Formula>
std::vector<T> tabulate(std::int64_t count, const Formula& formula) {
  std::vector<T> values(static_cast<std::size_t>(count));
  std::int64_t i = 0;
  for (T& value : values) value = static_cast<T>(formula(i++));
  return values;
}

/// Small integers in no short cycle. Their sums and products are exact in any order.
constexpr std::int64_t sample(std::int64_t i) { return (i * 7 + i / 13 + i / 1021) % 19 - 9; }

/// A block of the device's memory, with its elements.
template <class T = float>
class Array {
 public:
  Array(Subject& device, const std::vector<T>& values)
      : device_(device), size_(values.size()), block_(device.allocate(bytes())) {
    if (block_ == nullptr) detail::fail_allocation(device.name(), bytes(), device.stats());
    write(values);
  }
  Array(Subject& device, std::int64_t size, T value)
      : Array(device, std::vector<T>(static_cast<std::size_t>(size), value)) {}
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array() { device_.deallocate(block_, bytes()); }

  [[nodiscard]] std::size_t bytes() const { return size_ * sizeof(T); }
  [[nodiscard]] std::byte* at(std::int64_t index = 0) const {
    return block_ + index * std::int64_t{sizeof(T)};
  }

  void write(const std::vector<T>& values) const { device_.upload(block_, values.data(), bytes()); }
  [[nodiscard]] std::vector<T> read() const {
    std::vector<T> values(size_);
    device_.download(values.data(), block_, bytes());
    return values;
  }

 private:
  Subject& device_;
  std::size_t size_;
  std::byte* block_;
};

/// Checks that each `values[i]` is `formula(i)`, and names the first that is not.
template <class T, class Formula>
testing::AssertionResult follows(const std::vector<T>& values, const Formula& formula) {
  std::int64_t i = 0;
  for (const T value : values) {
    const auto expected = static_cast<T>(formula(i++));
    if (value == expected) continue;
    return testing::AssertionFailure()
           << detail::join("element ", i - 1, " is ", value, ", and should be ", expected);
  }
  return testing::AssertionSuccess();
}

/// One parameter of a launch.
struct Argument {
  void* address = nullptr;
  Strides strides{};
  std::int64_t indexed_stride = 0;
  std::int64_t indexed_size = 0;
};

/// The launch is wiped afterwards, since a device that queues it has to keep its own copy.
inline void launch(CompiledKernel& kernel, Shape sizes, std::initializer_list<Argument> arguments,
                   detail::AxisSet serial = 0) {
  std::vector<Access> accesses;
  std::vector<std::byte*> data;
  for (const Argument& argument : arguments) {
    accesses.push_back({detail::access_of(argument.strides).strides, argument.indexed_stride,
                        argument.indexed_size});
    data.push_back(static_cast<std::byte*>(argument.address));
  }
  kernel.launch({sizes, serial, accesses, data});
  for (Access& access : accesses) access = {};
}

/// A kernel that adds a number to each element.
class Adder {
 public:
  explicit Adder(Subject& device) {
    ir::Builder builder(Kernel::Kind::map);
    const ir::Value x = builder.read(float32, Kernel::Role::input);
    builder.write(x + builder.read(float32, Kernel::Role::literal));
    kernel_ = device.compile(std::move(builder).finish());
  }

  void operator()(const Array<>& x, float number, const Array<>& sum) const {
    launch(*kernel_, {x.bytes() / sizeof(float)}, {{x.at(), {1}}, {&number, {0}}, {sum.at(), {1}}});
  }

 private:
  std::shared_ptr<CompiledKernel> kernel_;
};

/// Runs `body(index)` on four threads at once.
template <class Body>
void in_threads(const Body& body) {
  std::array<std::jthread, 4> threads;
  int index = 0;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&body, own = index++] { EXPECT_NO_THROW(body(own)); });
  }
}

}  // namespace rt::laws
