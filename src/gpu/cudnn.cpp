#include "cudnn.hpp"

#include <array>
#include <memory>
#include <span>

#if __has_include(<cudnn.h>)
#include <cudnn.h>
#endif

#include "exit_guard.hpp"
#include "toolkit_library.hpp"

namespace rt::gpu {
namespace {

constexpr std::size_t most_cached_commands = 1024;

#if CUDNN_MAJOR >= 9

constexpr std::size_t most_workspace = std::size_t{1} << 30;

struct Api {
  ToolkitLibrary library{"cudnn", {}, CUDNN_MAJOR};
  decltype(&cudnnGetErrorString) error_string = library.find("cudnnGetErrorString");
  decltype(&cudnnCreate) create = library.find("cudnnCreate");
  decltype(&cudnnSetStream) set_stream = library.find("cudnnSetStream");
  decltype(&cudnnCreateTensorDescriptor) create_tensor =
      library.find("cudnnCreateTensorDescriptor");
  decltype(&cudnnSetTensor4dDescriptor) set_tensor = library.find("cudnnSetTensor4dDescriptor");
  decltype(&cudnnDestroyTensorDescriptor) destroy_tensor =
      library.find("cudnnDestroyTensorDescriptor");
  decltype(&cudnnCreateFilterDescriptor) create_filter =
      library.find("cudnnCreateFilterDescriptor");
  decltype(&cudnnSetFilter4dDescriptor) set_filter = library.find("cudnnSetFilter4dDescriptor");
  decltype(&cudnnDestroyFilterDescriptor) destroy_filter =
      library.find("cudnnDestroyFilterDescriptor");
  decltype(&cudnnCreateConvolutionDescriptor) create_sweep =
      library.find("cudnnCreateConvolutionDescriptor");
  decltype(&cudnnSetConvolution2dDescriptor) set_sweep =
      library.find("cudnnSetConvolution2dDescriptor");
  decltype(&cudnnSetConvolutionMathType) set_math = library.find("cudnnSetConvolutionMathType");
  decltype(&cudnnDestroyConvolutionDescriptor) destroy_sweep =
      library.find("cudnnDestroyConvolutionDescriptor");
  decltype(&cudnnGetConvolutionForwardAlgorithm_v7) heuristic =
      library.find("cudnnGetConvolutionForwardAlgorithm_v7");
  decltype(&cudnnGetConvolutionForwardWorkspaceSize) workspace =
      library.find("cudnnGetConvolutionForwardWorkspaceSize");
  decltype(&cudnnConvolutionForward) forward = library.find("cudnnConvolutionForward");
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  fail(status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ? Code::resource_exhausted
                                                                      : Code::internal,
       "conv: cuDNN failed on ", CurrentGpu::name(), ": ", api().error_string(status));
}

/// It serves one thread at a time. Like cuBLASLt's, it is never destroyed.
struct Handle {
  static Handle& of(const Gpu& current) {
    struct Handles {
      std::mutex mutex;
      std::map<int, Handle> by_ordinal;
    };
    static auto* const handles = new Handles;
    const std::scoped_lock lock(handles->mutex);
    return handles->by_ordinal[current.ordinal];
  }

  Handle() { check(api().create(&handle)); }

  cudnnHandle_t handle = nullptr;
  std::mutex mutex;
};

template <class Descriptor>
using Own = std::unique_ptr<Descriptor, cudnnStatus_t (*)(Descriptor*)>;

template <class Descriptor>
Own<Descriptor> make(cudnnStatus_t (*create)(Descriptor**), cudnnStatus_t (*destroy)(Descriptor*)) {
  Descriptor* made = nullptr;
  check(create(&made));
  return {made, destroy};
}

/// They last for one call, so that none outlives the library at exit.
struct Descriptors {
  Descriptors(const Convolution& of, bool allows_tf32) {
    const cudnnDataType_t type = of.dtype == float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
    const auto& [down, across] = of.axes;
    check(api().set_tensor(image.get(), CUDNN_TENSOR_NHWC, type, of.batch, of.channels, down.image,
                           across.image));
    check(api().set_tensor(result.get(), CUDNN_TENSOR_NHWC, type, of.batch, of.filters, down.result,
                           across.result));
    check(api().set_filter(filters.get(), type, CUDNN_TENSOR_NHWC, of.filters, of.channels,
                           down.window, across.window));
    check(api().set_sweep(sweep.get(), 0, 0, down.stride, across.stride, down.dilation,
                          across.dilation, CUDNN_CROSS_CORRELATION, type));
    // The default allows TF32.
    check(api().set_math(sweep.get(), allows_tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH));
  }

  Own<cudnnTensorStruct> image = make(api().create_tensor, api().destroy_tensor);
  Own<cudnnTensorStruct> result = make(api().create_tensor, api().destroy_tensor);
  Own<cudnnFilterStruct> filters = make(api().create_filter, api().destroy_filter);
  Own<cudnnConvolutionStruct> sweep = make(api().create_sweep, api().destroy_sweep);
};

struct Forward {
  void operator()(const LibraryCommand::Operands& operands, cudaStream_t stream) const {
    const auto guard = delay_exit();
    const Descriptors of(convolution, allows_tf32);
    const std::scoped_lock lock(handle->mutex);
    check(api().set_stream(handle->handle, stream));
    const auto run = [&](auto one, auto zero) {
      return api().forward(handle->handle, &one, of.image.get(), operands.a, of.filters.get(),
                           operands.b, of.sweep.get(), algorithm, operands.workspace,
                           workspace_bytes, &zero, of.result.get(), operands.c);
    };
    const cudnnStatus_t status = convolution.dtype == float64 ? run(1.0, 0.0) : run(1.0F, 0.0F);
    // The handle outlives the stream.
    check(api().set_stream(handle->handle, nullptr));
    check(status);
  }

  Handle* handle;
  Convolution convolution;
  bool allows_tf32;
  cudnnConvolutionFwdAlgo_t algorithm;
  std::size_t workspace_bytes;
};

/// Winograd's and Fourier's transforms would lose digits, and spread a NaN beyond its windows.
bool is_plain_sum(const cudnnConvolutionFwdAlgoPerf_t& choice) {
  return choice.algo == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM ||
         choice.algo == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
}

std::optional<LibraryCommand> choose(const Gpu& current, const Convolution& convolution,
                                     bool allows_tf32) {
  Handle& handle = Handle::of(current);
  const Descriptors of(convolution, allows_tf32);
  // An algorithm may be listed with tensor cores and without.
  std::array<cudnnConvolutionFwdAlgoPerf_t, std::size_t{2} * CUDNN_CONVOLUTION_FWD_ALGO_COUNT>
      choices{};
  int found = 0;
  const std::scoped_lock lock(handle.mutex);
  check(api().heuristic(handle.handle, of.image.get(), of.filters.get(), of.sweep.get(),
                        of.result.get(), choices.size(), &found, choices.data()));
  for (const auto& choice : std::span(choices).first(static_cast<std::size_t>(found))) {
    std::size_t bytes = 0;
    if (choice.status == CUDNN_STATUS_SUCCESS && choice.determinism == CUDNN_DETERMINISTIC &&
        is_plain_sum(choice) &&
        api().workspace(handle.handle, of.image.get(), of.filters.get(), of.sweep.get(),
                        of.result.get(), choice.algo, &bytes) == CUDNN_STATUS_SUCCESS &&
        bytes <= most_workspace) {
      return LibraryCommand{Forward{&handle, convolution, allows_tf32, choice.algo, bytes}, bytes};
    }
  }
  return std::nullopt;
}

#else

std::optional<LibraryCommand> choose(const Gpu& /*current*/, const Convolution& /*convolution*/,
                                     bool /*allows_tf32*/) {
  return std::nullopt;
}

#endif

}  // namespace

std::optional<LibraryCommand> Cudnn::command_for(const Convolution& convolution) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = commands_.find(convolution); known != commands_.end())
    return known->second;
  if (commands_.size() == most_cached_commands) commands_.clear();
  const auto guard = delay_exit();
  const CurrentGpu current(queue_.gpu());
  try {
    return commands_[convolution] = choose(queue_.gpu(), convolution, allows_tf32_);
  } catch (const Error& error) {
    // Whether cuDNN is absent or refuses, there is another way. A lack of memory may pass.
    if (error.code() == Code::resource_exhausted) throw;
    return commands_[convolution];
  }
}

}  // namespace rt::gpu
