#pragma once

#include <chrono>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include <sys/types.h>

#include "support/contexts.hpp"

namespace rt::test {

constexpr std::string_view token = "a secret of the tests alone";
constexpr std::string_view task0 = "/job:worker/task:0/device:CPU:0";
constexpr std::string_view task1 = "/job:worker/task:1/device:CPU:0";

/// A child process, which is killed when this goes, or when the test does.
class Process {
 public:
  /// It has `token` in RT_WORKER_TOKEN.
  explicit Process(const std::vector<std::string>& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// The next line of its standard output and error; empty at their end.
  [[nodiscard]] std::string read_line() const;
  /// Returns once a SIGSTOP has taken effect.
  void signal(int number) const;
  /// Its exit code, or minus the signal that ended it.
  int wait();

 private:
  pid_t id_ = 0;
  int output_ = -1;
};

/// `rt-worker`, on a free loopback port unless the arguments say otherwise.
class WorkerProcess : public Process {
 public:
  explicit WorkerProcess(const std::vector<std::string>& arguments = {});

  std::string greeting;
  std::string address;  ///< Empty if it did not start.
};

/// `Context<Devices<Remote<>, Cpu<>>>`, so that ops go to the first worker.
ContextPtr make_remote(const Options& options);

RemoteOptions options_for(std::initializer_list<std::string> addresses);

/// Polls for up to 20 seconds.
bool eventually(const std::function<bool()>& condition);

}  // namespace rt::test
