#pragma once

#include <cstddef>

namespace rt {

/// Threads that share out loops.
class Workers {
 public:
  Workers() = default;
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  virtual ~Workers() = default;

  /// The most threads that run one loop, the caller's included.
  [[nodiscard]] virtual std::size_t size() const = 0;

  /// Calls `body(task, worker)` for each task below `count`, and returns when all are done. Calls
  /// that overlap in time have different values of `worker`, below `size()`. `body` must not throw.
  template <class Body>
  void parallel_for(std::size_t count, const Body& body) {
    run({count, &body, [](const void* erased, std::size_t task, std::size_t worker) {
           (*static_cast<const Body*>(erased))(task, worker);
         }});
  }

 protected:
  struct Loop {
    std::size_t count = 0;
    const void* body = nullptr;
    void (*call)(const void* body, std::size_t task, std::size_t worker) = nullptr;
  };

  virtual void run(const Loop&) = 0;
};

/// Runs every loop on the calling thread.
class CallingThread final : public Workers {
 public:
  [[nodiscard]] std::size_t size() const override { return 1; }

 private:
  void run(const Loop& loop) override {
    for (std::size_t task = 0; task < loop.count; ++task) loop.call(loop.body, task, 0);
  }
};

}  // namespace rt
