// cuDNN's forward convolution, of tensors whose channels are innermost.
#if __has_include(<cudnn.h>)

#include <cstring>
#include <numeric>

#include <cudnn.h>

#include "cuda/emulator/counts.hpp"
#include "cuda/emulator/machine.hpp"

using namespace emulator;

struct cudnnContext {  // NOLINT(readability-identifier-naming)
  int gpu = 0;
  cudaStream_t stream = nullptr;
};

namespace {

struct Sizes {
  cudnnDataType_t type;
  std::int64_t count;
  std::int64_t channels;
  std::int64_t height;
  std::int64_t width;

  [[nodiscard]] std::int64_t at(std::int64_t index, std::int64_t row, std::int64_t column) const {
    return ((index * height + row) * width + column) * channels;
  }

  void require_at(const void* data) const {
    const auto bytes =
        static_cast<std::size_t>(at(count, 0, 0) * (type == CUDNN_DATA_FLOAT ? 4 : 8));
    require(reinterpret_cast<std::size_t>(data) % 16 == 0 && is_on_gpu(data, bytes),
            "aligned memory of this GPU");
  }
};

struct Sweep {
  std::array<std::int64_t, 2> strides;
  std::array<std::int64_t, 2> dilations;
  cudnnMathType_t math;
};

constexpr std::size_t workspace_needed = 1000;

template <class T, class Opaque>
T& view(Opaque* opaque) {
  return *reinterpret_cast<T*>(opaque);
}

template <class T, class Opaque>
cudnnStatus_t create(Opaque** made) {
  *made = reinterpret_cast<Opaque*>(new T{});
  return CUDNN_STATUS_SUCCESS;
}

template <class T, class Opaque>
cudnnStatus_t destroy(Opaque* made) {
  delete &view<T>(made);
  return CUDNN_STATUS_SUCCESS;
}

template <class T>
void convolve(const std::array<Sizes, 3>& sizes, const Sweep& sweep, const void* image,
              const void* filters, T* y) {
  const auto& [x, w, result] = sizes;
  for (std::int64_t place = 0; place < result.count * result.height * result.width; ++place) {
    const std::int64_t top = place / result.width % result.height * sweep.strides[0];
    const std::int64_t left = place % result.width * sweep.strides[1];
    for (std::int64_t filter = 0; filter < w.count; ++filter) {
      double sum = 0;
      for (std::int64_t tap = 0; tap < w.height * w.width; ++tap) {
        const T* pixel =
            static_cast<const T*>(image) + x.at(place / result.width / result.height,
                                                top + tap / w.width * sweep.dilations[0],
                                                left + tap % w.width * sweep.dilations[1]);
        sum = std::inner_product(pixel, pixel + x.channels,
                                 static_cast<const T*>(filters) + w.at(filter, 0, tap), sum);
      }
      *y++ = static_cast<T>(sum);
    }
  }
}

}  // namespace

const char* cudnnGetErrorString(cudnnStatus_t) { return "an emulated error"; }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  succeed([&](Lock&) { *handle = new cudnnContext{current_gpu()}; });
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* made) {
  return create<Sizes>(made);
}
cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* made) {
  return create<Sizes>(made);
}
cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* made) {
  return create<Sweep>(made);
}
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t made) {
  return destroy<Sizes>(made);
}
cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t made) {
  return destroy<Sizes>(made);
}
cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t made) {
  return destroy<Sweep>(made);
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int h, int w) {
  require(format == CUDNN_TENSOR_NHWC, "the one format that is emulated");
  view<Sizes>(tensor) = {type, n, c, h, w};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filters, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w) {
  return cudnnSetTensor4dDescriptor(reinterpret_cast<cudnnTensorDescriptor_t>(filters), format,
                                    type, k, c, h, w);
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t sweep, int pad_h,
                                              int pad_w, int u, int v, int dilation_h,
                                              int dilation_w, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t) {
  require(pad_h == 0 && pad_w == 0 && mode == CUDNN_CROSS_CORRELATION,
          "the one mode that is emulated");
  view<Sweep>(sweep) = {{u, v}, {dilation_h, dilation_w}, CUDNN_DEFAULT_MATH};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t sweep,
                                          cudnnMathType_t math) {
  view<Sweep>(sweep).math = math;
  return CUDNN_STATUS_SUCCESS;
}

/// Its favourite is one that rt must not use.
cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, cudnnTensorDescriptor_t,
                                                     cudnnFilterDescriptor_t,
                                                     cudnnConvolutionDescriptor_t,
                                                     cudnnTensorDescriptor_t, int, int* found,
                                                     cudnnConvolutionFwdAlgoPerf_t* choices) {
  if (counts().refuses_convolutions) return CUDNN_STATUS_NOT_SUPPORTED;
  *found = 0;
  for (const auto algorithm :
       {CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM}) {
    cudnnConvolutionFwdAlgoPerf_t& choice = choices[(*found)++] = {};
    choice.algo = algorithm;
    choice.determinism = CUDNN_DETERMINISTIC;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t, cudnnTensorDescriptor_t, cudnnFilterDescriptor_t, cudnnConvolutionDescriptor_t,
    cudnnTensorDescriptor_t, cudnnConvolutionFwdAlgo_t, std::size_t* bytes) {
  *bytes = workspace_needed;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void*,
                                      cudnnTensorDescriptor_t x_sizes, const void* x,
                                      cudnnFilterDescriptor_t w_sizes, const void* w,
                                      cudnnConvolutionDescriptor_t description,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                                      std::size_t workspace_bytes, const void*,
                                      cudnnTensorDescriptor_t y_sizes, void* y) {
  const std::array sizes{view<Sizes>(x_sizes), view<Sizes>(w_sizes), view<Sizes>(y_sizes)};
  const Sweep sweep = view<Sweep>(description);
  const auto& [image, filters, result] = sizes;
  require(algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, "a plain sum");
  require(
      image.channels == filters.channels && result.channels == filters.count &&
          result.count == image.count &&
          result.height ==
              (image.height - (filters.height - 1) * sweep.dilations[0] - 1) / sweep.strides[0] +
                  1 &&
          result.width ==
              (image.width - (filters.width - 1) * sweep.dilations[1] - 1) / sweep.strides[1] + 1,
      "sizes that agree");
  ++(sweep.math == CUDNN_FMA_MATH ? counts().convolutions : counts().tf32_convolutions);
  succeed([&](Lock&) {
    require(handle->gpu == current_gpu(), "this GPU's handle");
    image.require_at(x);
    filters.require_at(w);
    result.require_at(y);
    require(workspace_bytes >= workspace_needed && is_on_gpu(workspace, workspace_bytes),
            "the workspace that the algorithm needs");
    post(handle->stream, [=] {
      std::memset(workspace, 0xff, workspace_bytes);
      sizes[0].type == CUDNN_DATA_FLOAT ? convolve(sizes, sweep, x, w, static_cast<float*>(y))
                                        : convolve(sizes, sweep, x, w, static_cast<double*>(y));
    });
  });
  return CUDNN_STATUS_SUCCESS;
}

#endif
