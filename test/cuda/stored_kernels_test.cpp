#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include <rt/cache/disk_store.hpp>
#include <rt/profiler.hpp>

#include "cuda/beside_cpu.hpp"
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
  return gpu::prelude() + gpu::kernel_source(kernel.form, kernel.variant);
}

void load_image(const std::string& source, int architecture, DiskStore& store,
                const std::function<void(const std::string& image)>& load) {
  CallingThread workers;
  gpu::load_images({&source, 1}, architecture, store, workers,
                   [&](std::size_t, const std::string& image) { load(image); });
}

/// The image that a new store on the folder leads to.
std::string image_in(const ScratchFolder& folder, const std::string& source,
                     int architecture = hopper) {
  DiskStore store({.folder = folder.path()});
  std::string loaded;
  load_image(source, architecture, store, [&](const std::string& image) { loaded = image; });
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
  load_image(source, hopper, store, [&](const std::string& image) {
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
    load_image("", hopper, store, [](const std::string&) { fail(Code::internal, "refused"); });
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

/// How often `work` has NVRTC compile.
std::ptrdiff_t compilations_in(AbstractContext& ctx, const std::function<void()>& work) {
  Profiler profiler(ctx);
  work();
  return std::ranges::count(profiler.stop().events, "NVRTC", &ProfileEvent::name);
}

std::ptrdiff_t compilations_with(const DiskStoreOptions& store) {
  const ContextPtr ctx = make_cuda({.disk_store = store});
  return compilations_in(*ctx, [&] { EXPECT_TRUE(holds(twice_plus_one(*ctx), {3, 5})); });
}

TEST_F(OnGpu, OtherNumbersInAFunctionCompileNothing) {
  const Tensor x = vector_of(ctx, {1, 2});
  const auto run = [&](double scale, double shift) {
    const auto map = jit([&](const Tensor& a) { return a * scale + shift; });
    const auto block = jit([&](const Tensor& a) { return flip(a * scale, 0) + shift; });
    EXPECT_TRUE(holds(map(x), {scale + shift, 2 * scale + shift}));
    EXPECT_TRUE(holds(block(x), {2 * scale + shift, scale + shift}));
  };
  run(2, 3);
  EXPECT_EQ(compilations_in(ctx, [&] { run(5, 7); }), 0);
}

TEST_F(OnGpu, AnEagerOpCompilesNothingForANewSizeOrAlignment) {
  const auto run = [&](int rows, int columns, int start) {
    const int size = rows * columns;
    const Tensor all = small_integers(ctx, {start + size});
    const Tensor x = reshape(slice(all, 0, start, start + size), {rows, columns});
    for (const Tensor& y : {x + x, softmax(x, -1), x + slice(x, 0, 0, 1)})
      EXPECT_EQ(y.size(), size);
  };
  run(2, 8, 0);
  EXPECT_EQ(compilations_in(ctx, [&] { run(3, 2, 1); }), 0);
  EXPECT_EQ(compilations_in(ctx, [&] { run(5, 16'001, 3); }), 0);
}

TEST_F(OnGpu, ASecondContextCompilesNothing) {
  const ScratchFolder folder;
  EXPECT_EQ(compilations_with({.folder = folder.path()}), 1);
  EXPECT_EQ(compilations_with({.folder = folder.path()}), 0);
  EXPECT_EQ(compilations_with({.enabled = false, .folder = folder.path()}), 1);
}

}  // namespace
}  // namespace rt::test
