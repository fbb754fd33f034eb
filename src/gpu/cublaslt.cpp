#include "cublaslt.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "exit_guard.hpp"
#include "toolkit_library.hpp"

namespace rt::gpu {
namespace {

constexpr std::uint64_t most_workspace = std::uint64_t{32} << 20;

constexpr std::size_t most_cached_algorithms = 4096;

// The header's inline functions that fill in a descriptor call the "_internal" ones.
struct Api {
  ToolkitLibrary library{"cublasLt"};
  decltype(&cublasLtGetStatusString) status_string = library.find("cublasLtGetStatusString");
  decltype(&cublasLtCreate) create = library.find("cublasLtCreate");
  decltype(&cublasLtMatmulDescInit_internal) init_operation =
      library.find("cublasLtMatmulDescInit_internal");
  decltype(&cublasLtMatmulDescSetAttribute) set_operation =
      library.find("cublasLtMatmulDescSetAttribute");
  decltype(&cublasLtMatrixLayoutInit_internal) init_layout =
      library.find("cublasLtMatrixLayoutInit_internal");
  decltype(&cublasLtMatrixLayoutSetAttribute) set_layout =
      library.find("cublasLtMatrixLayoutSetAttribute");
  decltype(&cublasLtMatmulPreferenceInit_internal) init_preference =
      library.find("cublasLtMatmulPreferenceInit_internal");
  decltype(&cublasLtMatmulPreferenceSetAttribute) set_preference =
      library.find("cublasLtMatmulPreferenceSetAttribute");
  decltype(&cublasLtMatmulAlgoGetHeuristic) heuristic =
      library.find("cublasLtMatmulAlgoGetHeuristic");
  decltype(&cublasLtMatmul) matmul = library.find("cublasLtMatmul");
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? Code::resource_exhausted : Code::internal,
       "matmul: cuBLASLt failed on ", CurrentGpu::name(), ": ", api().status_string(status));
}

/// A handle serves the GPU that was current when it was made. None is ever destroyed: that waits
/// for the whole GPU, and at exit the library shuts down before a context that was made earlier.
cublasLtHandle_t handle_of(const Gpu& current) {
  struct Handles {
    std::mutex mutex;
    std::map<int, cublasLtHandle_t> by_ordinal;
  };
  static auto* const handles = new Handles;
  const std::scoped_lock lock(handles->mutex);
  if (!handles->by_ordinal.contains(current.ordinal)) {
    cublasLtHandle_t created = nullptr;
    check(api().create(&created));
    handles->by_ordinal.emplace(current.ordinal, created);
  }
  return handles->by_ordinal.at(current.ordinal);
}

/// `Value` must be the type that cublasLt.h gives for the attribute.
template <class Setter, class Descriptor, class Attribute, class Value>
void set(Setter setter, Descriptor& descriptor, Attribute attribute, Value value) {
  check(setter(&descriptor, attribute, static_cast<const void*>(&value), sizeof(Value)));
}

/// What every matrix of a batch is aligned to.
std::uint32_t alignment_of(std::uint32_t first, std::int64_t batch_stride, DType dtype) {
  return 1U << std::countr_zero(static_cast<std::uint64_t>(batch_stride * size_of(dtype)) | first);
}

bool fits_32_bits(const Gemm& gemm) {
  return std::max({gemm.m, gemm.n, gemm.k, gemm.a.leading_stride, gemm.b.leading_stride}) <=
         std::numeric_limits<std::int32_t>::max();
}

cudaDataType type_of(DType dtype) {
  if (size_of(dtype) == 2) return dtype == float16 ? CUDA_R_16F : CUDA_R_16BF;
  return dtype == float64 ? CUDA_R_64F : CUDA_R_32F;
}

/// cuBLASLt is column-major, and so sees each matrix transposed. It is asked for c' = b' * a'.
struct Descriptors {
  Descriptors(const Gemm& gemm, const void* bias, bool allows_tf32) {
    cublasComputeType_t sums = gemm.dtype == float64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
    if (allows_tf32 && gemm.operand_dtype == float32) sums = CUBLAS_COMPUTE_32F_FAST_TF32;
    check(api().init_operation(&operation, sizeof operation, sums, type_of(gemm.dtype)));
    for (const auto& [attribute, layout] : {std::pair(CUBLASLT_MATMUL_DESC_TRANSA, gemm.b),
                                            std::pair(CUBLASLT_MATMUL_DESC_TRANSB, gemm.a)}) {
      set(api().set_operation, operation, attribute,
          std::int32_t{layout.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
    }

    if (bias != nullptr) {
      set(api().set_operation, operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
          std::uint32_t{CUBLASLT_EPILOGUE_BIAS});
      set(api().set_operation, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    }

    const auto describe = [&](cublasLtMatrixLayoutOpaque_t& matrix, DType dtype, std::int64_t rows,
                              std::int64_t columns, const Gemm::Layout& layout) {
      if (!layout.is_transposed) std::swap(rows, columns);
      check(api().init_layout(&matrix, sizeof matrix, type_of(dtype),
                              static_cast<std::uint64_t>(rows), static_cast<std::uint64_t>(columns),
                              layout.leading_stride));
      set(api().set_layout, matrix, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
          static_cast<std::int32_t>(gemm.batch));
      set(api().set_layout, matrix, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
          layout.batch_stride);
    };
    describe(a, gemm.operand_dtype, gemm.m, gemm.k, gemm.a);
    describe(b, gemm.operand_dtype, gemm.k, gemm.n, gemm.b);
    describe(c, gemm.dtype, gemm.m, gemm.n, gemm.c());
  }

  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t a{};
  cublasLtMatrixLayoutOpaque_t b{};
  cublasLtMatrixLayoutOpaque_t c{};
};

}  // namespace

std::optional<CublasLt::Algorithm> CublasLt::choose(const Problem& problem) const {
  const Gemm& gemm = problem.gemm;
  cublasLtMatmulPreferenceOpaque_t preference{};
  check(api().init_preference(&preference, sizeof preference));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    set(api().set_preference, preference, attribute, value);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, most_workspace);
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  const std::uint32_t of_c = alignment_of(problem.c_alignment, gemm.c().batch_stride, gemm.dtype);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
         alignment_of(problem.b_alignment, gemm.b.batch_stride, gemm.operand_dtype));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
         alignment_of(problem.a_alignment, gemm.a.batch_stride, gemm.operand_dtype));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, of_c);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, of_c);

  // The heuristic takes only the alignment of the bias from its address.
  const std::uintptr_t bias = problem.has_bias ? most_alignment : 0;
  auto [operation, a, b, c] = Descriptors(gemm, std::bit_cast<const void*>(bias), allows_tf32_);
  Algorithm best{};
  int found = 0;
  const cublasStatus_t status =
      api().heuristic(handle_, &operation, &b, &a, &c, &c, &preference, 1, &best, &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH ||
      (status == CUBLAS_STATUS_INVALID_VALUE && problem.has_bias)) {
    return std::nullopt;
  }
  check(status);
  if (found == 0 || best.state != CUBLAS_STATUS_SUCCESS) return std::nullopt;
  return best;
}

std::optional<CublasLt::Algorithm> CublasLt::algorithm_for(const Problem& problem) {
  if (!fits_32_bits(problem.gemm)) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  if (const auto known = algorithms_.find(problem); known != algorithms_.end()) {
    return known->second;
  }
  const auto guard = delay_exit();
  const CurrentGpu current(queue_.gpu());
  if (handle_ == nullptr) handle_ = handle_of(queue_.gpu());
  if (algorithms_.size() == most_cached_algorithms) algorithms_.clear();
  return algorithms_.emplace(problem, choose(problem)).first->second;
}

void CublasLt::multiply(const Problem& problem, const Algorithm& algorithm,
                        const Operands& operands, cudaStream_t stream) const {
  const auto guard = delay_exit();
  Descriptors layouts(problem.gemm, operands.bias, allows_tf32_);
  const auto run = [&](auto one, auto zero) {
    return api().matmul(handle_, &layouts.operation, &one, operands.b, &layouts.b, operands.a,
                        &layouts.a, &zero, operands.c, &layouts.c, operands.c, &layouts.c,
                        &algorithm.algo, operands.workspace, algorithm.workspaceSize, stream);
  };
  check(problem.gemm.dtype == float64 ? run(1.0, 0.0) : run(1.0F, 0.0F));
}

}  // namespace rt::gpu
