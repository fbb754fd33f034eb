#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include <rt/cache/disk_store.hpp>
#include <rt/profiler.hpp>

#include "cuda/new_process.hpp"
#include "cuda/on_gpu.hpp"
#include "gpu/nvrtc.hpp"
#include "gpu/prelude.hpp"
#include "gpu/source.hpp"
#include "support/checks.hpp"
#include "support/processes.hpp"
#include "support/scratch_folder.hpp"
#include "support/sealed.hpp"

namespace rt::test {
namespace {

constexpr int hopper = 90;

Tensor twice_plus_one(AbstractContext& ctx) {
  return jit([](const Tensor& x) { return x * 2 + 1; })(vector_of(ctx, {1, 2}));
}

std::string source_of_twice_plus_one() {
  const Specialization kernel = specializations_of(twice_plus_one).at(0);
  return gpu::prelude() + gpu::kernel_source(kernel.legalized, kernel.variant, "rt_kernel");
}

/// The image that a new store on the folder leads to.
std::string image_in(const ScratchFolder& folder, const std::string& source,
                     int architecture = hopper) {
  DiskStore store({.folder = folder.path()});
  std::string loaded;
  gpu::load_image(source, architecture, store, [&](const std::string& image) { loaded = image; });
  return loaded;
}

/// Puts other bytes of the same length, with a right checksum, in place of the only entry's image.
std::string replace_stored_image(const ScratchFolder& folder, std::size_t size) {
  const std::string path = folder.files(".rt-entry").at(0);
  std::string body = read_file(path);
  std::string marked(size, '#');
  body.replace(body.size() - 16 - size, std::string::npos, marked);
  write_file(path, sealed(body));
  return marked;
}

TEST(Nvrtc, SixteenProcessesShareAnEmptyStore) {
  expect_clean_exit([] {
    const std::string source = source_of_twice_plus_one();
    const ScratchFolder folder;
    const ScratchFolder results;
    in_processes(16, [&](int process) {
      const std::string image = image_in(folder, source);
      EXPECT_EQ(image_in(folder, source), image);
      write_file(results / std::to_string(process), image);
    });
    const std::string cubin = gpu::compile_source(source, hopper);
    EXPECT_TRUE(cubin.starts_with("\177ELF"));
    for (int i = 0; i < 16; ++i) EXPECT_EQ(read_file(results / std::to_string(i)), cubin);
    EXPECT_EQ(folder.files(".rt-entry").size(), 1U);
    EXPECT_TRUE(folder.files(".rt-temporary").empty());
  });
}

TEST(Nvrtc, ATruncatedEntryIsCompiledAgain) {
  const ScratchFolder folder;
  const std::string source = source_of_twice_plus_one();
  const std::string cubin = image_in(folder, source);
  const std::string path = folder.files(".rt-entry").at(0);
  const std::string whole = read_file(path);
  std::filesystem::resize_file(path, whole.size() - cubin.size() / 2);
  EXPECT_EQ(image_in(folder, source), cubin);
  EXPECT_EQ(read_file(path), whole);
}

TEST(Nvrtc, AStoredImageIsUsedUnlessTheDriverRefusesIt) {
  const ScratchFolder folder;
  const std::string source = source_of_twice_plus_one();
  const std::string cubin = image_in(folder, source);
  const std::string marked = replace_stored_image(folder, cubin.size());
  EXPECT_EQ(image_in(folder, source), marked);

  DiskStore store({.folder = folder.path()});
  std::vector<std::string> offered;
  gpu::load_image(source, hopper, store, [&](const std::string& image) {
    offered.push_back(image);
    if (image != cubin) fail(Code::internal, "refused");
  });
  EXPECT_EQ(offered, (std::vector{marked, cubin}));
  EXPECT_EQ(image_in(folder, source), cubin);
}

TEST(Nvrtc, ANewImageThatIsRefusedIsAnErrorAndIsNotStored) {
  const ScratchFolder folder;
  DiskStore store({.folder = folder.path()});
  EXPECT_TRUE(fails(Code::internal, {"refused"}, [&] {
    gpu::load_image("", hopper, store, [](const std::string&) { fail(Code::internal, "refused"); });
  }));
  EXPECT_TRUE(folder.files(".rt-entry").empty());
}

TEST(Nvrtc, TheKeyHasTheSourceTheOptionsTheTargetAndTheBuild) {
  const ScratchFolder folder;
  const std::string source = source_of_twice_plus_one();
  const std::string cubin = image_in(folder, source);
  const std::string entry = read_file(folder.files(".rt-entry").at(0));
  EXPECT_TRUE(mentions(entry.substr(0, entry.size() - cubin.size()),
                       {source, "--gpu-architecture=sm_90", "--fmad=false", "NVRTC build "}));
  EXPECT_NE(image_in(folder, source, gpu::oldest_architecture), cubin);
  EXPECT_TRUE(mentions(image_in(folder, source, 990), {".entry rt_kernel"}));
  EXPECT_EQ(folder.files(".rt-entry").size(), 3U);
}

/// How often a new context calls NVRTC.
std::ptrdiff_t compilations_with(const DiskStoreOptions& store) {
  const ContextPtr ctx = make_cuda({.disk_store = store});
  Profiler profiler(*ctx);
  EXPECT_TRUE(holds(twice_plus_one(*ctx), {3, 5}));
  return std::ranges::count(profiler.stop().events, "NVRTC", &ProfileEvent::name);
}

TEST_F(OnGpu, ASecondContextCompilesNothing) {
  const ScratchFolder folder;
  EXPECT_EQ(compilations_with({.folder = folder.path()}), 1);
  EXPECT_EQ(compilations_with({.folder = folder.path()}), 0);
  EXPECT_EQ(compilations_with({.enabled = false, .folder = folder.path()}), 1);
}

}  // namespace
}  // namespace rt::test
