add_library(rt_gpu_contexts STATIC contexts.cpp)
target_include_directories(rt_gpu_contexts PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(rt_gpu_contexts PUBLIC
  rt_test_support rt_warnings GTest::gtest_main rt::cuda CUDA::toolkit)

# The tests that need a GPU. They are linked with CUDA, and again with the emulator.
add_library(rt_gpu_cases OBJECT
  accelerator.cpp
  allocator_laws_test.cpp
  device_laws_test.cpp
  device_test.cpp
  environment.cpp
  kernels_test.cpp
  lanes_test.cpp
  plans_test.cpp
  stored_kernels_test.cpp
  training.cpp)
target_link_libraries(rt_gpu_cases PUBLIC rt_gpu_contexts rt::profiler ${CMAKE_DL_LIBS})

add_executable(rt_cuda_tests nvrtc_test.cpp schedule_test.cpp startup_test.cpp)
target_link_libraries(rt_cuda_tests PRIVATE rt_gpu_cases rt_runtime_cases CUDA::cudart_static)

# The tests of ../runtime are listed under a prefix, without those that use no accelerator.
set(own "*Gpu*.*:Nvrtc.*")
set(common NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60 PROPERTIES LABELS cuda)
gtest_discover_tests(rt_cuda_tests TEST_FILTER "${own}" ${common})
gtest_discover_tests(rt_cuda_tests TEST_PREFIX Gpu.
  TEST_FILTER "-${own}:Fork.*:Idle.*:MemoryWithoutAccelerator.*" ${common})

# The random programs and the ONNX cases, on the GPU.
add_library(rt_moved_cases OBJECT EXCLUDE_FROM_ALL environment.cpp ../onnx/cases_test.cpp)
set_target_properties(rt_moved_cases PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_definitions(rt_moved_cases PRIVATE
  RT_ONNX_CASES="${RT_ONNX_CASES}" RT_MODELS="${RT_MODELS}")
target_link_libraries(rt_moved_cases PUBLIC rt_gpu_contexts rt_onnx_loader)
add_executable(rt_cuda_programs EXCLUDE_FROM_ALL in_place_of_cpu.cpp)
target_link_libraries(rt_cuda_programs PRIVATE rt_moved_cases rt_random_cases)

if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64" OR NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  return()
endif()

# The emulator comes first, so that nothing is taken from the CUDA runtime.
add_subdirectory(emulator)
add_executable(rt_emulated_tests emulated_test.cpp)
target_link_libraries(rt_emulated_tests PRIVATE rt_emulated_cuda rt_gpu_cases rt_runtime_cases)
# In one process, so that its kernels are compiled once. NVRTC sees each new one too.
add_test(NAME Emulated.DeviceKernelsAndPlans COMMAND rt_emulated_tests
  --gtest_filter=-Table/*:Nvrtc.*:Fork.*:Idle.*:*Without*:*.CountsPast32Bits:*.LongSumsDoNotStall)
set_tests_properties(Emulated.DeviceKernelsAndPlans PROPERTIES
  FAIL_REGULAR_EXPRESSION "no NVIDIA driver"  # It lacks a call, so the real runtime was linked.
  LABELS "cuda;emulated" ENVIRONMENT RT_REAL_NVRTC=${CUDA_nvrtc_LIBRARY})
add_executable(rt_emulated_programs EXCLUDE_FROM_ALL in_place_of_cpu.cpp)
target_link_libraries(rt_emulated_programs PRIVATE rt_emulated_cuda rt_moved_cases rt_random_cases)
