#pragma once

#include <string>
#include <string_view>

#include <cuda_runtime_api.h>

namespace rt::gpu {

/// A shared library of the CUDA Toolkit, loaded at run time. It is never unloaded, because such
/// libraries leave exit handlers and threads behind.
class ToolkitLibrary {
 public:
  /// Converts to a pointer to any function.
  struct Symbol {
    void* address;

    template <class Function>
    operator Function*() const {                    // NOLINT(*-explicit-*)
      return reinterpret_cast<Function*>(address);  // NOLINT(*-reinterpret-cast): as dlsym requires
    }
  };

  /// Loads lib`name`.so of a major version, from the loader's search path or else
  /// from the toolkit of this build. In the second case, the file `companion`, which the library
  /// opens by name, is loaded from there too. Throws `Code::unavailable`.
  explicit ToolkitLibrary(std::string_view name, const std::string& companion = {},
                          int version = CUDART_VERSION / 1000);

  /// The library of the NVIDIA driver, which the CUDA runtime has loaded by now.
  static ToolkitLibrary driver();

  [[nodiscard]] Symbol find(const char* function) const;

 private:
  ToolkitLibrary() = default;

  void* handle_ = nullptr;
};

}  // namespace rt::gpu
