#pragma once

/// The profiler. It needs nlohmann/json: link `rt::profiler`.

#include <cstddef>
#include <memory>

#include <rt/core/context.hpp>
#include <rt/profiler/profile.hpp>  // IWYU pragma: export
#include <rt/profiler/recorder.hpp>
#include <rt/profiler/trace_file.hpp>  // IWYU pragma: export

namespace rt {

/// Times the ops, copies and compilations of a context, on every thread, until it is stopped or
/// destroyed. A context has one at a time.
class Profiler {
 public:
  explicit Profiler(AbstractContext& context, std::size_t most_events = 1'000'000)
      : runtime_(context.runtime()), recorder_(std::make_shared<detail::Recorder>(most_events)) {
    if (!runtime_->monitor().replace_observer(nullptr, recorder_)) {
      fail(Code::failed_precondition, "this context is being profiled already");
    }
  }
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler() { detach(); }

  /// Waits for the work that is queued.
  Profile stop() {
    runtime_->drain();
    if (!detach()) fail(Code::failed_precondition, "this profiler has stopped already");
    return recorder_->finish();
  }

 private:
  bool detach() { return runtime_->monitor().replace_observer(recorder_.get(), nullptr); }

  detail::RuntimeRef runtime_;
  std::shared_ptr<detail::Recorder> recorder_;
};

}  // namespace rt
