add_executable(rt_cuda_tests
  accelerator.cpp
  allocator_laws_test.cpp
  contexts.cpp
  device_laws_test.cpp
  device_test.cpp
  environment.cpp
  lanes_test.cpp
  nvrtc_test.cpp
  schedule_test.cpp
  startup_test.cpp
  stored_kernels_test.cpp
  training.cpp)
target_include_directories(rt_cuda_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(rt_cuda_tests PRIVATE
  rt_runtime_cases rt_test_support rt_warnings GTest::gtest_main rt::cuda CUDA::cudart_static
  rt::profiler ${CMAKE_DL_LIBS})

# The tests of ../runtime are listed under a prefix, without those that use no accelerator.
set(own "*Gpu*.*:Nvrtc.*")
set(common NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60 PROPERTIES LABELS cuda)
gtest_discover_tests(rt_cuda_tests TEST_FILTER "${own}" ${common})
gtest_discover_tests(rt_cuda_tests TEST_PREFIX Gpu.
  TEST_FILTER "-${own}:Fork.*:Idle.*:MemoryWithoutAccelerator.*" ${common})
