# One library stands in for the CUDA runtime, the driver, NVRTC, cuBLASLt and cuDNN.
add_library(rt_emulated_cuda SHARED
  blocks.cpp cublaslt.cpp cudnn.cpp graphs.cpp kernels.cpp machine.cpp memory.cpp nvrtc.cpp streams.cpp)
target_include_directories(rt_emulated_cuda PRIVATE ${PROJECT_SOURCE_DIR}/test)
target_compile_features(rt_emulated_cuda PRIVATE cxx_std_23)
target_link_libraries(rt_emulated_cuda PRIVATE
  CUDA::toolkit Threads::Threads ${CMAKE_DL_LIBS} rt_warnings)
target_compile_definitions(rt_emulated_cuda PRIVATE
  RT_HOST_COMPILER="${CMAKE_CXX_COMPILER}"
  RT_DEVICE_HEADER="${CMAKE_CURRENT_SOURCE_DIR}/device.h"
  RT_KERNEL_FOLDER="${CMAKE_CURRENT_BINARY_DIR}/kernels")
# A sanitizer would lose track of the stacks of the fibers.
target_compile_options(rt_emulated_cuda PRIVATE -fno-sanitize=all -fno-strict-aliasing)
# The disk store tells compilers apart by this.
target_link_options(rt_emulated_cuda PRIVATE LINKER:--build-id)
# rt opens the libraries by name. An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH.
target_link_options(rt_emulated_cuda INTERFACE
  LINKER:--no-as-needed,--disable-new-dtags,-rpath,${CMAKE_CURRENT_BINARY_DIR})
foreach(name cuda.so.1 cudnn.so.9
    nvrtc.so.${CUDAToolkit_VERSION_MAJOR} cublasLt.so.${CUDAToolkit_VERSION_MAJOR})
  file(CREATE_LINK librt_emulated_cuda.so ${CMAKE_CURRENT_BINARY_DIR}/lib${name} SYMBOLIC)
endforeach()
