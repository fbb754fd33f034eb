#pragma once

#include <string>

#include <cuda.h>

namespace rt::gpu {

/// A GPU that has started. Its primary context, which the CUDA runtime uses too, lasts as long as
/// the process.
struct Gpu {
  /// Throws `Code::unavailable` if the GPU refuses, as when another process has it to itself.
  static Gpu start(int ordinal);

  int ordinal = 0;
  CUcontext context = nullptr;
};

/// As in "GPU:0".
std::string name_of(int ordinal);

/// Makes a GPU this thread's current one for a scope. It goes through the driver, because going
/// back with cudaSetDevice would start GPU 0 for a thread that had chosen none.
///
/// It does not throw, so that destructors can use it: whatever stops it also fails the next call.
class CurrentGpu {
 public:
  explicit CurrentGpu(const Gpu& gpu) noexcept;
  CurrentGpu(const CurrentGpu&) = delete;
  CurrentGpu& operator=(const CurrentGpu&) = delete;
  ~CurrentGpu();

  /// Of this thread's current GPU, for messages.
  static std::string name();

 private:
  int outer_ordinal_;
  bool is_pushed_;
};

}  // namespace rt::gpu
