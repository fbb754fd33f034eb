// cuBLASLt's products of column-major matrices.
#include <bit>
#include <cstring>
#include <vector>

#include <cublasLt.h>

#include "cuda/emulator/counts.hpp"
#include "cuda/emulator/machine.hpp"

using namespace emulator;

namespace {

struct Operation {
  bool uses_tf32 = false;
  std::int32_t transposes_a = 0;
  std::int32_t transposes_b = 0;
  std::uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Matrix {
  cudaDataType type;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t leading;
  std::int32_t batch = 1;
  std::int64_t batch_stride = 0;

  [[nodiscard]] std::size_t element() const {
    if (type == CUDA_R_64F) return 8;
    return type == CUDA_R_32F ? 4 : 2;
  }

  [[nodiscard]] std::int64_t at(std::int64_t matrix, std::int64_t i, std::int64_t j,
                                bool is_transposed = false) const {
    return matrix * batch_stride + (is_transposed ? j + i * leading : i + j * leading);
  }
};

/// An algorithm is the preference that it was chosen for.
struct Preference {
  std::array<std::uint32_t, 4> alignments{256, 256, 256, 256};
  std::uint64_t workspace = 0;
  std::uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
};

template <class T, class Opaque>
T& view(Opaque* opaque) {
  static_assert(sizeof(T) <= sizeof(Opaque));
  return *reinterpret_cast<T*>(opaque);
}

template <class T>
cublasStatus_t set(T& field, const void* value, std::size_t bytes) {
  require(bytes == sizeof field, "an attribute has the type that cublasLt.h gives");
  std::memcpy(static_cast<void*>(&field), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

double read(const void* data, std::int64_t index, cudaDataType type, bool as_tf32) {
  if (type == CUDA_R_64F) return static_cast<const double*>(data)[index];
  if (type == CUDA_R_32F) {
    const std::uint32_t bits = static_cast<const std::uint32_t*>(data)[index];
    return std::bit_cast<float>(as_tf32 ? bits >> 13 << 13 : bits);
  }
  const std::uint16_t bits = static_cast<const std::uint16_t*>(data)[index];
  if (type == CUDA_R_16F) return static_cast<double>(std::bit_cast<_Float16>(bits));
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

template <class T>
void multiply(const Operation& operation, const std::array<Matrix, 3>& layouts, const void* a,
              const void* b, T* c) {
  const auto& [left, right, result] = layouts;
  const std::int64_t depth = operation.transposes_a != 0 ? left.rows : left.columns;
  const auto* bias = static_cast<const T*>(operation.bias);
  for (std::int64_t column = 0; column < result.batch * result.columns; ++column) {
    const std::int64_t matrix = column / result.columns;
    const std::int64_t j = column % result.columns;
    std::vector<double> sums(static_cast<std::size_t>(result.rows));
    for (std::int64_t k = 0; k < depth; ++k) {
      const double factor = read(b, right.at(matrix, k, j, operation.transposes_b != 0), right.type,
                                 operation.uses_tf32);
      for (std::int64_t i = 0; double& sum : sums) {
        sum += read(a, left.at(matrix, i++, k, operation.transposes_a != 0), left.type,
                    operation.uses_tf32) *
               factor;
      }
    }
    for (std::int64_t i = 0; const double sum : sums) {
      const bool adds_bias = operation.epilogue == CUBLASLT_EPILOGUE_BIAS;
      c[result.at(matrix, i, j)] = static_cast<T>(adds_bias ? sum + bias[i] : sum);
      ++i;
    }
  }
}

void require_matrix(const void* data, const Matrix& matrix, std::size_t alignment) {
  const std::size_t element = matrix.element();
  const auto step = static_cast<std::size_t>(matrix.batch > 1 ? matrix.batch_stride : 0) * element;
  require((reinterpret_cast<std::size_t>(data) | step) % alignment == 0, "the preferred alignment");
  require(matrix.leading >= matrix.rows && matrix.batch <= 65535, "a layout that it takes");
  const std::int64_t last = matrix.at(matrix.batch - 1, matrix.rows - 1, matrix.columns - 1);
  require(is_on_gpu(data, static_cast<std::size_t>(last + 1) * element), "memory of this GPU");
}

}  // namespace

const char* cublasLtGetStatusString(cublasStatus_t) { return "an emulated error"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  succeed([&](Lock&) { *handle = reinterpret_cast<cublasLtHandle_t>(resolve(nullptr)); });
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t operation, std::size_t,
                                               cublasComputeType_t compute, cudaDataType type) {
  require((compute == CUBLAS_COMPUTE_64F) == (type == CUDA_R_64F), "the scale type of the sums");
  view<Operation>(operation) = {compute == CUBLAS_COMPUTE_32F_FAST_TF32};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t opaque,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, std::size_t bytes) {
  auto& operation = view<Operation>(opaque);
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return set(operation.transposes_a, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB: return set(operation.transposes_b, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return set(operation.epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return set(operation.bias, value, bytes);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, std::size_t,
                                                 cudaDataType type, std::uint64_t rows,
                                                 std::uint64_t columns, std::int64_t leading) {
  view<Matrix>(layout) = {type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns),
                          leading};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t opaque,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, std::size_t bytes) {
  auto& matrix = view<Matrix>(opaque);
  switch (attribute) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return set(matrix.batch, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return set(matrix.batch_stride, value, bytes);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference,
                                                     std::size_t) {
  view<Preference>(preference) = {};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t opaque,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, std::size_t bytes) {
  auto& [alignments, workspace, reductions] = view<Preference>(opaque);
  switch (attribute) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return set(workspace, value, bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return set(reductions, value, bytes);
    default:
      return set(alignments.at(attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES), value,
                 bytes);
  }
}

/// A product with an odd number of rows gets an algorithm that needs a workspace.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t preference, int,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  if (counts().refuses_products) return CUBLAS_STATUS_NOT_SUPPORTED;
  *results = {};
  auto& chosen = view<Preference>(&results->algo) = view<Preference>(preference);
  require((chosen.reductions & CUBLASLT_REDUCTION_SCHEME_INPLACE) == 0, "no atomics on floats");
  results->workspaceSize = chosen.workspace = view<Matrix>(c).rows % 2 == 0 ? 0 : 1000;
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                              const void*, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void*,
                              const void*, cublasLtMatrixLayout_t, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              std::size_t workspace_bytes, cudaStream_t stream) {
  const auto operation = view<Operation>(description);
  const auto chosen = view<const Preference>(algorithm);
  const std::array layouts{view<Matrix>(a_layout), view<Matrix>(b_layout), view<Matrix>(d_layout)};
  if (layouts[0].element() == 2) ++counts().narrow_products;
  ++counts().library_products;
  succeed([&](Lock&) {
    require(handle == reinterpret_cast<cublasLtHandle_t>(resolve(nullptr)), "this GPU's handle");
    require_matrix(a, layouts[0], chosen.alignments[0]);
    require_matrix(b, layouts[1], chosen.alignments[1]);
    require_matrix(d, layouts[2], chosen.alignments[3]);
    require(reinterpret_cast<std::size_t>(operation.bias) % 16 == 0, "an aligned bias");
    require(workspace_bytes >= chosen.workspace, "the workspace that the algorithm needs");
    require(workspace_bytes == 0 || (reinterpret_cast<std::size_t>(workspace) % 256 == 0 &&
                                     is_on_gpu(workspace, workspace_bytes)),
            "a workspace on this GPU, aligned to 256 bytes");
    const auto run = [=]<class T>(T* result) {
      if (workspace_bytes > 0) std::memset(workspace, 0xff, workspace_bytes);
      multiply(operation, layouts, a, b, result);
    };
    post(stream, [=] {
      layouts[2].element() == 8 ? run(static_cast<double*>(d)) : run(static_cast<float*>(d));
    });
  });
  return CUBLAS_STATUS_SUCCESS;
}
