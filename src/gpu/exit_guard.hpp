#pragma once

#include <shared_mutex>

namespace rt::gpu {

/// Held around a call into NVRTC, cuBLASLt or cuDNN. They are loaded late, and so at exit shut down
/// before a static context has stopped the thread of its async ops. So the main thread's exit first
/// waits for these guards, and from then on other threads get `Code::unavailable` instead of one.
[[nodiscard]] std::shared_lock<std::shared_mutex> delay_exit();

}  // namespace rt::gpu
