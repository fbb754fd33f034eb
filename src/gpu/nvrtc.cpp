#include "nvrtc.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <exception>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <nvrtc.h>

#include <rt/core/error.hpp>
#include <rt/core/monitor.hpp>

#include "build_id.hpp"
#include "exit_guard.hpp"
#include "toolkit_library.hpp"

namespace rt::gpu {
namespace {

// Contraction is off because a value that two passes over a row compute must be the same in both.
constexpr std::array common_options{"--std=c++17",     "--minimal",   "-default-device",
                                    "--fmad=false",    "--ftz=false", "--prec-div=true",
                                    "--prec-sqrt=true"};

struct Api {
  ToolkitLibrary library{"nvrtc", detail::join("libnvrtc-builtins.so.", CUDART_VERSION / 1000, '.',
                                               CUDART_VERSION % 1000 / 10)};
  decltype(&nvrtcGetErrorString) error_string = library.find("nvrtcGetErrorString");
  decltype(&nvrtcGetNumSupportedArchs) count_targets = library.find("nvrtcGetNumSupportedArchs");
  decltype(&nvrtcGetSupportedArchs) list_targets = library.find("nvrtcGetSupportedArchs");
  decltype(&nvrtcCreateProgram) create = library.find("nvrtcCreateProgram");
  decltype(&nvrtcDestroyProgram) destroy = library.find("nvrtcDestroyProgram");
  decltype(&nvrtcCompileProgram) compile = library.find("nvrtcCompileProgram");
  decltype(&nvrtcGetProgramLogSize) log_size = library.find("nvrtcGetProgramLogSize");
  decltype(&nvrtcGetProgramLog) log = library.find("nvrtcGetProgramLog");
  decltype(&nvrtcGetCUBINSize) cubin_size = library.find("nvrtcGetCUBINSize");
  decltype(&nvrtcGetCUBIN) cubin = library.find("nvrtcGetCUBIN");
  decltype(&nvrtcGetPTXSize) ptx_size = library.find("nvrtcGetPTXSize");
  decltype(&nvrtcGetPTX) ptx = library.find("nvrtcGetPTX");
  /// Stands for the full version, as `nvrtcVersion` does not tell patch releases apart.
  std::string build = build_id_at(library.find("nvrtcCompileProgram").address);
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

void check(nvrtcResult result) {
  if (result == NVRTC_SUCCESS) return;
  fail(result == NVRTC_ERROR_OUT_OF_MEMORY ? Code::resource_exhausted : Code::internal,
       "NVRTC failed: ", api().error_string(result));
}

/// The newest architecture that NVRTC knows, up to the given one.
int nearest_target(int architecture) {
  int count = 0;
  check(api().count_targets(&count));
  std::vector<int> ascending(static_cast<std::size_t>(count));
  check(api().list_targets(ascending.data()));
  const auto newer = std::ranges::upper_bound(ascending, architecture);
  if (newer == ascending.begin()) {
    fail(Code::unavailable, "NVRTC cannot compile for a GPU as old as sm_", architecture);
  }
  return newer[-1];
}

struct Target {
  bool is_known = false;  ///< To NVRTC, which can then make a cubin.
  std::string option;
};

Target target_for(int architecture) {
  const int nearest = nearest_target(architecture);
  const bool is_known = nearest == architecture;
  return {is_known, detail::join("--gpu-architecture=", is_known ? "sm_" : "compute_", nearest)};
}

/// Nothing if this NVRTC cannot be told from another.
std::optional<DiskStore::Key> key_of(const std::string& source, int architecture) {
  const auto guard = delay_exit();
  if (api().build.empty()) return std::nullopt;
  std::string options = target_for(architecture).option;
  for (const char* option : common_options) options += detail::join(' ', option);
  return DiskStore::Key{.source = source,
                        .options = options,
                        .target = detail::join("sm_", architecture),
                        .compiler = "NVRTC build " + api().build};
}

std::string fetch(nvrtcProgram program, decltype(Api::log_size) get_size, decltype(Api::log) get) {
  std::size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

/// A source that the store has no good image of.
struct Miss {
  std::size_t source = 0;
  std::optional<DiskStore::Key> key;
  std::string image{};
  std::exception_ptr error{};
};

}  // namespace

std::string compile_source(const std::string& source, int architecture) {
  const auto guard = delay_exit();
  const Target target = target_for(architecture);
  std::vector options{target.option.c_str()};
  options.insert(options.end(), common_options.begin(), common_options.end());

  nvrtcProgram program = nullptr;
  check(api().create(&program, source.c_str(), "rt_kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(Api::destroy)> owner(&program, api().destroy);
  const nvrtcResult result =
      api().compile(program, static_cast<int>(options.size()), options.data());
  if (result != NVRTC_SUCCESS) {
    std::string log = fetch(program, api().log_size, api().log);
    std::erase(log, '\0');
    fail(Code::internal, "NVRTC refused a generated kernel (", api().error_string(result), "):\n",
         log);
  }
  return target.is_known ? fetch(program, api().cubin_size, api().cubin)
                         : fetch(program, api().ptx_size, api().ptx);
}

void load_images(std::span<const std::string> sources, int architecture, DiskStore& store,
                 Workers& workers,
                 const std::function<void(std::size_t source, const std::string& image)>& load) {
  std::vector<Miss> misses;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    std::optional<DiskStore::Key> key = key_of(sources[i], architecture);
    if (const std::optional<std::string> stored = key ? store.load(*key) : std::nullopt) {
      try {
        load(i, *stored);
        continue;
      } catch (const Error&) {  // NOLINT(*-empty-catch): a new image fails too, unless this was bad
      }
    }
    misses.push_back({i, std::move(key)});
  }
  if (misses.empty()) return;

  const detail::Span compiling("NVRTC");
  workers.parallel_for(misses.size(), [&](std::size_t task, std::size_t) {
    try {
      misses[task].image = compile_source(sources[misses[task].source], architecture);
    } catch (...) {
      misses[task].error = std::current_exception();
    }
  });
  for (const Miss& miss : misses) {
    if (miss.error) std::rethrow_exception(miss.error);
    load(miss.source, miss.image);
    if (miss.key) store.save(*miss.key, miss.image);
  }
}

}  // namespace rt::gpu
