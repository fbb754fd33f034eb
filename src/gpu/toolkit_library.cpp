#include "toolkit_library.hpp"

#include <dlfcn.h>

#include <rt/core/error.hpp>

namespace rt::gpu {
namespace {

void* load(const std::string& path) { return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL); }

}  // namespace

ToolkitLibrary::ToolkitLibrary(std::string_view name, const std::string& companion, int version) {
  const std::string file = detail::join("lib", name, ".so.", version);
  handle_ = load(file);
  if (handle_ != nullptr) return;
  const std::string reason = dlerror();  // NOLINT(concurrency-mt-unsafe): it is per thread

  const std::string folder = RT_TOOLKIT_LIBRARY_DIR "/";
  if (!companion.empty()) load(folder + companion);
  handle_ = load(folder + file);
  if (handle_ == nullptr) {
    fail(Code::unavailable, "a GPU needs ", file, " from the CUDA Toolkit, which did not load (",
         reason, "); install it, or add its folder to LD_LIBRARY_PATH");
  }
}

ToolkitLibrary ToolkitLibrary::driver() {
  ToolkitLibrary library;
  library.handle_ = load("libcuda.so.1");
  if (library.handle_ == nullptr) fail(Code::unavailable, "the driver's libcuda.so.1 did not load");
  return library;
}

ToolkitLibrary::Symbol ToolkitLibrary::find(const char* function) const {
  void* address = dlsym(handle_, function);
  if (address == nullptr) {
    fail(Code::unavailable, "a GPU needs ", function, ", which the installed CUDA lacks");
  }
  return {address};
}

}  // namespace rt::gpu
