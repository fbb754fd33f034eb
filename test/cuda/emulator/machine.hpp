#pragma once

#include <array>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <source_location>

#include <cuda.h>
#include <cuda_runtime_api.h>

/// Two GPUs on the host, behind stand-ins for the CUDA calls that rt makes. They take the worst
/// that CUDA's documentation allows, and end the process when one of its rules is broken.
namespace emulator {

using Work = std::function<void()>;
using Lock = std::unique_lock<std::recursive_mutex>;

void require(bool holds, const char* rule,
             std::source_location place = std::source_location::current());

}  // namespace emulator

/// A thread that runs work in order. It is never destroyed.
struct CUstream_st {
  int gpu = 0;
  bool is_alive = true;
  std::deque<emulator::Work> queue{};
  std::int64_t posted = 0;
  std::int64_t done = 0;
  std::condition_variable_any has_work{};
  cudaGraph_t capture = nullptr;  ///< Takes the work instead, while there is one.
};

struct CUctx_st {
  int gpu = 0;
  bool is_active = false;
  cudaStream_t legacy = nullptr;
  std::size_t used = 0;
};

namespace emulator {

struct Allocation {
  std::size_t bytes = 0;
  int gpu = 0;
};

/// Guarded by `mutex`, and never destroyed.
struct Machine {
  Machine();

  std::recursive_mutex mutex;
  std::condition_variable_any progress;
  std::array<CUctx_st, 2> contexts{{{0}, {1}}};
  std::set<cudaStream_t> streams;
  std::map<const std::byte*, Allocation> allocations;
  std::map<const std::byte*, Allocation> pinned;
  /// Where the processor has protection keys, only a stream's thread can touch device memory.
  int protection_key;
  bool has_shut_down = false;
};

Machine& machine();

/// The ordinal of this thread's current GPU, which starts if it has not.
int current_gpu();
/// Sets the thread's last error.
cudaError_t refuse(cudaError_t error);
/// Runs the body of a call under the lock, unless CUDA has shut down.
cudaError_t call(const std::function<cudaError_t(Lock&)>& body);
/// The same for one that cannot fail, and starts the current GPU.
cudaError_t succeed(const std::function<void(Lock&)>& body);

cudaStream_t make_stream();
/// Checks that the stream is the current GPU's.
cudaStream_t resolve(cudaStream_t stream);
void post(cudaStream_t stream, Work work);
void wait_for(Lock& lock, cudaStream_t stream, std::int64_t ticket);
void wait_for_gpu(Lock& lock);

/// Null unless all of the bytes lie in one of the blocks.
const Allocation* find(const std::map<const std::byte*, Allocation>& blocks, const void* start,
                       std::size_t bytes);
bool is_on_gpu(const void* start, std::size_t bytes);

/// Checks a launch, and copies its argument.
Work launch_of(const cudaKernelNodeParams& launch);
void add_captured(cudaGraph_t graph, Work work);

}  // namespace emulator
