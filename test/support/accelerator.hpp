#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include <rt/exec/options.hpp>

#include "support/checks.hpp"

/// The tests under runtime/ are linked twice: with a simulated device, and with a GPU.
namespace rt::test {

namespace accelerator {

/// "SIM" or "GPU".
std::string type();
/// A context with the accelerator and then the CPU, under `placement::Silent`.
ContextPtr make(const Options& options = {});
/// Makes contexts like that, which share the devices of one manager.
std::function<ContextPtr(const Options&)> manager(const Options& options = {});
/// A stream of the application's own, on the first accelerator.
std::shared_ptr<Stream> make_stream();
/// The application's own source of the first accelerator's memory.
AnyAllocator make_source();
/// Queues a function of the host, or a copy between any two kinds of memory.
void launch(Stream stream, std::function<void()> work);
void copy(Stream stream, void* destination, const void* source, std::size_t bytes);

}  // namespace accelerator

/// Waits for a condition, and fails the test if it has not come after a minute.
void await(const std::function<bool()>& is_met, const char* complaint);

/// Holds up whatever runs its op until it is opened: a device's stream, or on the CPU a thread.
class Gate {
 public:
  Gate() = default;
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  /// Opens it, and waits for those who have come to it.
  ~Gate();

  /// A copy of `x`, made once the gate is open.
  Tensor pass(const Tensor& x);
  /// Holds a stream up directly.
  void block(Stream stream);
  void open() { is_open_ = true; }
  void await_arrival() const;

 private:
  static void run_kernel(const KernelCall& call);
  /// Fails the test, and does not hang, if nobody opens it.
  void wait();

  std::atomic<bool> is_open_ = false;
  std::atomic<int> expected_ = 0;
  std::atomic<int> arrived_ = 0;
  std::atomic<int> left_ = 0;
};

/// A log sink that keeps its lines.
class Lines {
 public:
  [[nodiscard]] std::function<void(LogTopic, std::string_view)> sink() const;
  /// The lines of one topic since the last call.
  [[nodiscard]] std::vector<std::string> take(LogTopic topic) const;

 private:
  struct State {
    std::mutex mutex;
    std::vector<std::pair<LogTopic, std::string>> lines;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

/// Skips the test if the accelerator is absent.
class OnAccelerator : public testing::Test {
 protected:
  void SetUp() override;

  /// Replaces the context.
  AbstractContext& start(const Options& options) { return *(owner = accelerator::make(options)); }
  AbstractContext& ctx() { return *owner; }
  /// A float32 vector on a device.
  Tensor vec(const Floats& values, std::string_view device);
  /// Whether a second accelerator can be had.
  static bool has_two();

  std::string type = accelerator::type();
  std::string far = type + ":0";
  ContextPtr owner = accelerator::make();
};

}  // namespace rt::test
