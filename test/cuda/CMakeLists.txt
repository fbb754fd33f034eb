rt_add_test(rt_cuda_tests
  contexts.cpp
  device_test.cpp
  nvrtc_test.cpp
  schedule_test.cpp
  startup_test.cpp
  training.cpp
  LIBRARIES rt::cuda CUDA::cudart_static
  LABELS cuda)
target_include_directories(rt_cuda_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
