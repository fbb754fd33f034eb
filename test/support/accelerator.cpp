#include "support/accelerator.hpp"

#include <array>
#include <bit>
#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

namespace rt::test {

void await(const std::function<bool()>& is_met, const char* complaint) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!is_met()) {
    ASSERT_TRUE(std::chrono::steady_clock::now() < deadline) << complaint;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

Gate::~Gate() {
  open();
  await([&] { return left_ == expected_; }, "queued work never came to the gate");
}

Tensor Gate::pass(const Tensor& x) {
  static constexpr std::array kernels{CustomKernel{"CPU", run_kernel},
                                      CustomKernel{"SIM", run_kernel},
                                      CustomKernel{"GPU", run_kernel}};
  static constexpr Composite op{.name = "gate",
                                .infer = [](const Operation&, std::span<const Spec> in,
                                            std::span<Spec> out) { out[0] = in[0]; },
                                .kernels = kernels};
  Tensor result = apply_op(
      {.op = Op::composite, .composite = &op, .ints = {std::bit_cast<std::int64_t>(this)}}, x);
  ++expected_;
  return result;
}

void Gate::block(Stream stream) {
  ++expected_;
  accelerator::launch(stream, [this] { wait(); });
}

void Gate::await_arrival() const {
  await([&] { return arrived_ > 0; }, "nothing came to the gate");
}

void Gate::run_kernel(const KernelCall& call) {
  Gate& gate = *std::bit_cast<Gate*>(call.operation.ints[0]);
  const auto& [spec, source] = call.inputs[0];
  if (call.stream == Stream{}) {
    gate.wait();
    std::memcpy(call.outputs[0].data, source, spec.bytes());
  } else {
    accelerator::launch(call.stream, [&gate] { gate.wait(); });
    accelerator::copy(call.stream, call.outputs[0].data, source, spec.bytes());
  }
}

void Gate::wait() {
  ++arrived_;
  await([&] { return is_open_.load(); }, "something waited for work behind a closed gate");
  is_open_ = true;
  ++left_;
}

std::function<void(LogTopic, std::string_view)> Lines::sink() const {
  return [state = state_](LogTopic topic, std::string_view line) {
    const std::scoped_lock lock(state->mutex);
    state->lines.emplace_back(topic, line);
  };
}

std::vector<std::string> Lines::take(LogTopic topic) const {
  const std::scoped_lock lock(state_->mutex);
  std::vector<std::string> lines;
  for (auto& [its_topic, line] : std::exchange(state_->lines, {})) {
    if (its_topic == topic) lines.push_back(std::move(line));
  }
  return lines;
}

void OnAccelerator::SetUp() {
  try {
    static_cast<void>(ctx().device(type));
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
}

Tensor OnAccelerator::vec(const Floats& values, std::string_view device) {
  const Scope scope = ctx().on(device);
  return vector_of(ctx(), values);
}

bool OnAccelerator::has_two() {
  return accelerator::make({.device_count = {{accelerator::type(), 2}}})->devices().size() == 3;
}

}  // namespace rt::test
