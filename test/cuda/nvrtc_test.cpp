#include "gpu/nvrtc.hpp"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include <rt/compile/single_op.hpp>

#include "cuda/contexts.hpp"
#include "cuda/training.hpp"
#include "gpu/generated_kernel.hpp"
#include "gpu/prelude.hpp"
#include "gpu/small_product.hpp"
#include "gpu/source.hpp"
#include "support/checks.hpp"
#include "support/op_table.hpp"

/// NVRTC needs no GPU, so these tests run everywhere.
namespace rt::test {
namespace {

using Kernels = std::vector<Specialization>;

constexpr int hopper = 90;

std::string entry_name(std::size_t index) { return detail::join("kernel_", index, '_'); }

std::string source_of(std::span<const Specialization> kernels) {
  std::string source = gpu::prelude();
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    source += gpu::kernel_source(kernels[i].form, kernels[i].variant, entry_name(i));
  }
  return source;
}

void expect_one_cubin(std::span<const Specialization> kernels, int architecture) {
  try {
    const std::string cubin = gpu::compile_source(source_of(kernels), architecture);
    EXPECT_TRUE(cubin.starts_with("\177ELF"));
    for (std::size_t i = 0; i < kernels.size(); ++i) {
      EXPECT_NE(cubin.find(entry_name(i)), std::string::npos);
    }
  } catch (const Error& error) {
    ADD_FAILURE() << error.what();
  }
}

/// Many kernels share a program, because starting one costs more than a small kernel does.
void expect_cubins(std::span<const Specialization> kernels, int architecture) {
  ASSERT_FALSE(kernels.empty());
  constexpr std::size_t batch = 32;
  std::atomic<std::size_t> next = 0;
  in_threads(static_cast<int>(std::clamp(std::thread::hardware_concurrency(), 1U, 8U)), [&](int) {
    for (std::size_t first = next.fetch_add(batch); first < kernels.size();
         first = next.fetch_add(batch)) {
      expect_one_cubin(kernels.subspan(first, std::min(batch, kernels.size() - first)),
                       architecture);
    }
  });
}

Kernels with_64_bit_indices(Kernels kernels) {
  for (Specialization& kernel : kernels) kernel.variant.is_wide = true;
  return kernels;
}

Specialization two_axis_reduction(const Kernel& kernel) {
  return {gpu::Form(kernel),
          {.parallel_rank = 2, .serial_rank = 1, .uniform = 1U << (kernel.parameters.size() - 1)}};
}

/// Source is written instruction by instruction, inside a frame that the kind and the variant
/// choose. These kernels show each instruction in each kind, and each frame.
Kernels covering(Kernels all) {
  std::ranges::stable_sort(all, {},
                           [](const Specialization& each) { return each.form.kernel.code.size(); });
  std::set<std::tuple<Kernel::Kind, Op, DType, DType, Kernel::Role, std::uint64_t>> instructions;
  std::set<std::pair<Kernel::Kind, gpu::Variant>> frames;
  std::erase_if(all, [&](const Specialization& each) {
    const Kernel& kernel = each.form.kernel;
    gpu::Variant frame = each.variant;
    frame.uniform = frame.dense = 0;
    frame.parallel_rank = std::min(frame.parallel_rank, 3);
    bool is_new = frames.emplace(kernel.kind, frame).second;
    for (const Instruction& step : kernel.code) {
      const Kernel::Parameter& memory = kernel.parameters[step.parameter];
      const bool is_access = step.writes() || step.op == Op::load || step.op == Op::gather;
      is_new |= instructions
                    .emplace(kernel.kind, step.op, step.dtype,
                             is_access ? memory.dtype : kernel.code[step.args[0]].dtype,
                             is_access ? memory.role : Kernel::Role::input,
                             step.op == Op::constant ? 0 : step.bits)
                    .second;
    }
    return !is_new;
  });
  return all;
}

TEST(Nvrtc, CompilesEachInstructionAndFrameOfTheOpTable) {
  const Kernels all = covering(specializations_of([](AbstractContext& ctx) {
    for (const OpCase& op : op_cases()) {
      check_case(op, ctx, Mode::eager);
      check_case(op, ctx, Mode::jit);
    }
  }));
  expect_cubins(all, gpu::oldest_architecture);
  expect_cubins(with_64_bit_indices(all), hopper);
}

TEST(Nvrtc, CompilesATrainingStep) {
  const Kernels kernels = specializations_of(train_classifier);
  expect_cubins(with_64_bit_indices(kernels), gpu::oldest_architecture);
  expect_cubins(kernels, hopper);
}

TEST(Nvrtc, CompilesTheKernelsThatTheDeviceAdds) {
  Kernels kernels{two_axis_reduction(gpu::sum_of_products_kernel(float32, Kernel::Kind::reduce)),
                  two_axis_reduction(gpu::sum_of_products_kernel(float64, Kernel::Kind::reduce))};
  for (const Op op : {Op::sum, Op::prod, Op::max, Op::min}) {
    for (const DType dtype : {int32, int64, uint32, uint64, float32, float64}) {
      kernels.push_back(two_axis_reduction(gpu::second_pass_of(make_kernel({op, int8, dtype}))));
    }
  }
  expect_cubins(kernels, gpu::oldest_architecture);
}

TEST(Nvrtc, GivesANewerGpuPtxWithExactArithmetic) {
  const Kernels kernels = specializations_of([](AbstractContext& ctx) {
    const Tensor x = ctx.ones({4});
    jit([](const Tensor& a) { return sqrt(a) / (a * a + a); })(x);
  });
  const std::string ptx = gpu::compile_source(source_of(kernels), 990);
  EXPECT_TRUE(mentions(ptx, {".entry kernel_0_", "sqrt.rn.f32", "div.rn.f32", "mul.rn.f32"}));
  EXPECT_FALSE(mentions(ptx, {".ftz"}));
}

std::size_t count_of(const std::string& text, std::string_view part) {
  std::size_t count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1))
    ++count;
  return count;
}

TEST(Nvrtc, SoftmaxReadsItsRowOnceAndSixteenBytesAtATime) {
  const Kernels kernels = specializations_of(
      [](AbstractContext& ctx) { softmax(ctx.tensor(Floats(4096), {2, 2048}), -1); });
  ASSERT_EQ(kernels.size(), 1U);
  const std::string ptx = gpu::compile_source(source_of(kernels), 990);
  const auto slots = static_cast<std::size_t>(kernels[0].variant.slots);
  EXPECT_EQ(count_of(ptx, "ld.global.v4."), slots);
  EXPECT_EQ(count_of(ptx, "st.global.v4."), slots);
  EXPECT_FALSE(mentions(ptx, {".local"}));
}

TEST(Nvrtc, SaysWhyItRefuses) {
  EXPECT_TRUE(fails(Code::internal, {"NVRTC", "no_such_type"},
                    [] { gpu::compile_source("no_such_type x;", hopper); }));
  EXPECT_TRUE(fails(Code::unavailable, {"sm_20"}, [] { gpu::compile_source("", 20); }));
}

}  // namespace
}  // namespace rt::test
