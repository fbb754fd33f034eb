# Before 12.8, loading generated code takes the driver's API instead of the runtime's.
if(CUDAToolkit_VERSION VERSION_LESS 12.8)
  message(STATUS "CUDA Toolkit ${CUDAToolkit_VERSION} is older than 12.8: rt::cuda is left out")
  return()
endif()

add_library(rt_cuda STATIC
  arguments.cpp
  blocks.cpp
  bound_plan.cpp
  build_id.cpp
  clock.cpp
  core.cpp
  cublaslt.cpp
  cudnn.cpp
  current_gpu.cpp
  discovery.cpp
  events.cpp
  exit_guard.cpp
  expression.cpp
  form.cpp
  generated_kernel.cpp
  matmul.cpp
  module.cpp
  nvrtc.cpp
  one_block.cpp
  passes.cpp
  pinned.cpp
  prelude.cpp
  queue.cpp
  replay.cpp
  schedule.cpp
  script.cpp
  small_product.cpp
  source.cpp
  status.cpp
  stream_lanes.cpp
  stretch.cpp
  tile.cpp
  toolkit_library.cpp
  windows.cpp)
add_library(rt::cuda ALIAS rt_cuda)
set_target_properties(rt_cuda PROPERTIES POSITION_INDEPENDENT_CODE ON)

# The runtime is static, and NVRTC, cuBLASLt and cuDNN are loaded on first use, so a program starts
# where no part of CUDA is installed.
target_link_libraries(rt_cuda
  PUBLIC rt::rt
  PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS} $<BUILD_INTERFACE:rt_warnings>)
set_source_files_properties(toolkit_library.cpp PROPERTIES
  COMPILE_DEFINITIONS RT_TOOLKIT_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
