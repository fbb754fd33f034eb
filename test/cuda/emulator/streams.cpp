// Streams and events.
#include <chrono>
#include <memory>
#include <thread>
#include <utility>

#include <sys/mman.h>

#include "cuda/emulator/machine.hpp"

struct CUevent_st {
  struct Mark {
    [[nodiscard]] bool has_passed() const { return stream->done >= ticket; }

    cudaStream_t stream;
    std::int64_t ticket;
    std::chrono::steady_clock::time_point time;
  };

  int gpu = 0;
  unsigned flags = 0;
  std::shared_ptr<Mark> mark{};
};

namespace emulator {
namespace {

void allow_device_memory(bool allows) {
  const int key = machine().protection_key;
  if (key >= 0) pkey_set(key, allows ? 0 : PKEY_DISABLE_ACCESS);
}

void serve(cudaStream_t stream) {
  allow_device_memory(true);
  Lock lock(machine().mutex);
  while (true) {
    stream->has_work.wait(lock, [&] { return !stream->queue.empty() || !stream->is_alive; });
    if (stream->queue.empty()) return;
    Work work = std::move(stream->queue.front());
    stream->queue.pop_front();
    lock.unlock();
    std::exchange(work, nullptr)();
    lock.lock();
    ++stream->done;
    machine().progress.notify_all();
  }
}

std::shared_ptr<CUevent_st::Mark> mark_of(cudaEvent_t event) {
  require(event->gpu == current_gpu() && event->mark != nullptr, "a recorded event of this GPU");
  return event->mark;
}

}  // namespace

cudaStream_t make_stream() {
  auto* const stream = new CUstream_st{current_gpu()};
  machine().streams.insert(stream);
  std::thread(serve, stream).detach();
  return stream;
}

cudaStream_t resolve(cudaStream_t stream) {
  if (stream == nullptr || stream == cudaStreamLegacy) {
    cudaStream_t& legacy = machine().contexts.at(static_cast<std::size_t>(current_gpu())).legacy;
    if (legacy == nullptr) legacy = make_stream();
    return legacy;
  }
  require(stream->is_alive && stream->gpu == current_gpu(), "a stream of this GPU");
  return stream;
}

void post(cudaStream_t stream, Work work) {
  stream = resolve(stream);
  if (stream->capture != nullptr) return add_captured(stream->capture, std::move(work));
  stream->queue.push_back(std::move(work));
  ++stream->posted;
  stream->has_work.notify_one();
}

void wait_for(Lock& lock, cudaStream_t stream, std::int64_t ticket) {
  machine().progress.wait(lock, [&] { return stream->done >= ticket; });
}

void wait_for_gpu(Lock& lock) {
  std::map<cudaStream_t, std::int64_t> tickets;
  for (cudaStream_t stream : machine().streams) {
    if (stream->gpu == current_gpu()) tickets[stream] = stream->posted;
  }
  for (const auto& [stream, ticket] : tickets) wait_for(lock, stream, ticket);
}

}  // namespace emulator

using namespace emulator;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  require(flags == cudaStreamNonBlocking, "no stream waits for the legacy one");
  return succeed([&](Lock&) { *stream = make_stream(); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return succeed([&](Lock&) {
    require(resolve(stream) == stream, "a stream that was created");
    stream->is_alive = false;
    stream->has_work.notify_one();
  });
}

cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* ordinal) {
  return succeed([&](Lock&) { *ordinal = stream->gpu; });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return succeed([&](Lock& lock) { wait_for(lock, resolve(stream), resolve(stream)->posted); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return succeed([&](Lock&) {
    post(stream, [mark = mark_of(event)] {
      Lock lock(machine().mutex);
      wait_for(lock, mark->stream, mark->ticket);
    });
  });
}

/// Host functions may run one at a time, whatever their streams.
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return succeed([&](Lock&) {
    post(stream, [=] {
      static std::mutex turn;
      const std::scoped_lock lock(turn);
      allow_device_memory(false);
      function(data);
      allow_device_memory(true);
    });
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return succeed([&](Lock&) { *event = new CUevent_st{current_gpu(), flags}; });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return succeed([](Lock&) {});
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return succeed([&](Lock&) {
    stream = resolve(stream);
    require(stream->capture == nullptr, "no event is recorded during a capture");
    event->mark = std::make_shared<CUevent_st::Mark>(
        CUevent_st::Mark{stream, stream->posted, std::chrono::steady_clock::now()});
    const std::shared_ptr mark = mark_of(event);
    if (mark->has_passed() || (event->flags & cudaEventDisableTiming) != 0) return;
    post(stream, [mark] { mark->time = std::chrono::steady_clock::now(); });
    mark->ticket = stream->posted;
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  std::this_thread::yield();
  return call([&](Lock&) {
    return mark_of(event)->has_passed() ? cudaSuccess : refuse(cudaErrorNotReady);
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return succeed([&](Lock& lock) {
    const std::shared_ptr mark = mark_of(event);
    wait_for(lock, mark->stream, mark->ticket);
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return succeed([&](Lock&) {
    require(((start->flags | end->flags) & cudaEventDisableTiming) == 0, "timed events");
    require(mark_of(start)->has_passed() && mark_of(end)->has_passed(), "events that have passed");
    *milliseconds =
        std::chrono::duration<float, std::milli>(end->mark->time - start->mark->time).count();
  });
}
