#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "queue.hpp"
#include "script.hpp"
#include "windows.hpp"

namespace rt::gpu {

/// Convolutions through cuDNN, which is loaded on first use, and need not be installed.
class Cudnn {
 public:
  Cudnn(Queue& queue, bool allows_tf32) : queue_(queue), allows_tf32_(allows_tf32) {}

  /// By the heuristic's first algorithm that is a plain sum, if there is any. Nothing is timed. The
  /// operands are the image, the filters and the result, all dense and aligned to 16 bytes.
  std::optional<LibraryCommand> command_for(const Convolution& convolution);

 private:
  Queue& queue_;
  bool allows_tf32_;
  std::mutex mutex_;
  std::map<Convolution, std::optional<LibraryCommand>> commands_;
};

}  // namespace rt::gpu
