// Compiles a kernel with the host's compiler. Its "cubin" is the path of a shared library.
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include <dlfcn.h>
#include <nvrtc.h>
#include <unistd.h>

#include "cuda/emulator/machine.hpp"

// NOLINTNEXTLINE(*-reserved-identifier, *-identifier-naming)
struct _nvrtcProgram {
  std::string source;
  std::string image{};
  std::string log{};
};

namespace {

using emulator::require;

/// A misaligned or overflowing access, like any other undefined behaviour, traps.
constexpr std::string_view command = RT_HOST_COMPILER
    " -std=c++17 -pipe -w -shared -nostdlib -fPIC -fno-exceptions -fno-gnu-unique"
    " -mf16c -ffp-contract=off -fsanitize=undefined,float-cast-overflow "
    "-fno-sanitize=null,pointer-overflow"
    " -fsanitize-undefined-trap-on-error -xc++";

/// Like the real library, it is of no use once its static objects are gone.
struct Lifetime {
  Lifetime() = default;
  Lifetime(const Lifetime&) = delete;
  Lifetime& operator=(const Lifetime&) = delete;
  ~Lifetime() { has_ended = true; }

  static inline bool has_ended = false;
};

void replace_line(std::string& text, std::string_view start, std::string_view line) {
  const std::size_t first = text.find(start);
  if (first != std::string::npos) text.replace(first, text.find('\n', first) - first, line);
}

std::string for_host(std::string source) {
  replace_line(source, "asm(\"cvt.f32.f16", "result = bits_as<_Float16>(uint16(bits));");
  replace_line(source, "asm(\"cvt.rn.f16.f32", "bits = bits_as<uint16>(_Float16(x));");
  constexpr std::string_view bounds = "__launch_bounds__";
  const std::size_t first = source.find(bounds) + bounds.size();
  const std::string threads = source.substr(first, source.find(')', first) + 1 - first);
  std::string declarations;
  std::getline(std::ifstream(RT_DEVICE_HEADER), declarations, '\0');
  return declarations + source + R"(
using EmulatedArgument = decltype(argument_of(rt_kernel));
extern "C" void emulated_entry(const EmulatedArgument* a) { rt_kernel(*a); }
extern "C" const unsigned emulated_limits[] = {sizeof(EmulatedArgument), )" +
         threads + "};\n";
}

/// Gives the log if the NVRTC that the environment names refuses the source.
std::string ask_real_nvrtc(const std::string& source, int count, const char* const* options) {
  const char* path = std::getenv("RT_REAL_NVRTC");
  if (path == nullptr) return {};
  static void* const library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  require(library != nullptr, "RT_REAL_NVRTC names a library");
#define REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(library, #function))
  nvrtcProgram program = nullptr;
  REAL(nvrtcCreateProgram)(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  std::string log;
  if (REAL(nvrtcCompileProgram)(program, count, options) != NVRTC_SUCCESS) {
    std::size_t size = 0;
    REAL(nvrtcGetProgramLogSize)(program, &size);
    log.resize(size);
    REAL(nvrtcGetProgramLog)(program, log.data());
  }
  REAL(nvrtcDestroyProgram)(&program);
  return log;
}

nvrtcResult give_size(const std::string& text, std::size_t* size) {
  *size = text.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult give(const std::string& text, char* copy) {
  std::memcpy(copy, text.c_str(), text.size() + 1);
  return NVRTC_SUCCESS;
}

}  // namespace

const char* nvrtcGetErrorString(nvrtcResult) { return "an emulated error"; }

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* architectures) {
  *architectures = 90;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int,
                               const char* const*, const char* const*) {
  static const Lifetime lifetime;
  *program = new _nvrtcProgram{source};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  require(!Lifetime::has_ended, "NVRTC is not used after its shutdown");
  delete *program;
  return NVRTC_SUCCESS;
}

/// The libraries are kept in the build folder, beside their sources.
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  const std::string source = for_host(program->source);
  const std::string stem = RT_KERNEL_FOLDER "/" +
                           std::to_string(std::hash<std::string>{}(std::string(command) + source));
  program->image = stem + ".so";
  if (std::filesystem::exists(program->image)) return NVRTC_SUCCESS;
  program->log = ask_real_nvrtc(program->source, count, options);
  if (!program->log.empty()) return NVRTC_ERROR_COMPILATION;

  const std::string own = stem + '.' + std::to_string(gettid());
  std::filesystem::create_directories(RT_KERNEL_FOLDER);
  std::ofstream(own + ".cu") << source;
  const std::string line = std::string(command) + " '" + own + ".cu' -lgcc -o '" + own + '\'';
  const int status = std::system(line.c_str());  // NOLINT(*-command-processor)
  std::filesystem::rename(own + ".cu", stem + ".cu");
  program->log = "see " + stem + ".cu";
  if (status != 0) return NVRTC_ERROR_COMPILATION;
  std::filesystem::rename(own, program->image);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram p, std::size_t* n) { return give_size(p->log, n); }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram p, char* log) { return give(p->log, log); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram p, std::size_t* n) { return give_size(p->image, n); }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram p, char* image) { return give(p->image, image); }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram, std::size_t*) { return NVRTC_ERROR_INVALID_PROGRAM; }
nvrtcResult nvrtcGetPTX(nvrtcProgram, char*) { return NVRTC_ERROR_INVALID_PROGRAM; }
