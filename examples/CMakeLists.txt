find_package(ZLIB REQUIRED)

add_executable(fit_line fit_line.cpp)
target_link_libraries(fit_line PRIVATE rt::rt rt_warnings)

foreach(example fashion_mnist fine_tune_onnx run_onnx)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE rt::rt rt_warnings)
  if(TARGET rt::cuda)
    target_link_libraries(${example} PRIVATE rt::cuda)
    target_compile_definitions(${example} PRIVATE RT_EXAMPLE_CUDA)
  endif()
endforeach()
target_link_libraries(fashion_mnist PRIVATE ZLIB::ZLIB)
target_link_libraries(fine_tune_onnx PRIVATE rt::io rt::onnx)
target_link_libraries(run_onnx PRIVATE rt::io rt::onnx rt::profiler)

# Its test is in test/mpi.
if(TARGET rt::mpi)
  add_executable(data_parallel data_parallel.cpp)
  target_link_libraries(data_parallel PRIVATE rt::mpi rt::io ZLIB::ZLIB rt_warnings)
endif()

foreach(example controller custom_allocator custom_device custom_op custom_placement fit_springs)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE rt::rt rt_warnings)
  add_test(NAME example.${example} COMMAND ${example})
endforeach()

# These time nothing, and so need not wait for the optimiser.
foreach(example custom_allocator custom_device custom_op custom_placement)
  target_compile_options(${example} PRIVATE -O0)
endforeach()

# nvcc stops at C++20, and so does the one header of rt that a kernel's file needs.
if(TARGET rt::cuda AND CUDAToolkit_NVCC_EXECUTABLE)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/custom_op.cu.o)
  add_custom_command(OUTPUT ${object}
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++20 -O2 -arch=all-major -Werror=all-warnings
      -Xcompiler=-fPIC,-Wall,-Wextra,-Wshadow,-Wconversion,-Werror
      -I${PROJECT_SOURCE_DIR}/include -MD -MF ${object}.d
      -c ${CMAKE_CURRENT_SOURCE_DIR}/custom_op.cu -o ${object}
    DEPENDS custom_op.cu
    DEPFILE ${object}.d
    VERBATIM)
  target_sources(custom_op PRIVATE ${object})
  target_link_libraries(custom_op PRIVATE rt::cuda CUDA::cudart_static)
  target_compile_definitions(custom_op PRIVATE RT_EXAMPLE_CUDA)
  set_tests_properties(example.custom_op PROPERTIES LABELS cuda)
endif()

add_test(NAME example.fit_line COMMAND fit_line)
set_tests_properties(example.fit_line PROPERTIES PASS_REGULAR_EXPRESSION "\\[ 3, -1\\]")

add_test(NAME example.fashion_mnist COMMAND fashion_mnist)
set_tests_properties(example.fashion_mnist PROPERTIES
  PASS_REGULAR_EXPRESSION "test accuracy (8[7-9]|9[0-9])\\.[0-9]%\n$")

add_test(NAME example.fashion_mnist.bad_data
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/check_bad_data.sh $<TARGET_FILE:fashion_mnist>)

set(classifier ${RT_ONNX_CASES}/pytorch-converted/test_Linear/model.onnx)
add_test(NAME example.fine_tune_onnx COMMAND fine_tune_onnx ${classifier} tuned.safetensors)
add_test(NAME example.run_onnx COMMAND run_onnx ${classifier} --device CPU)
set_tests_properties(example.run_onnx PROPERTIES
  PASS_REGULAR_EXPRESSION "input  0: float32\\[4, 10\\].*median.*matmul")

# On a GPU, the examples would keep their kernels in the home folder.
get_directory_property(tests TESTS)
set_tests_properties(${tests} PROPERTIES
  ENVIRONMENT "XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache;CUDA_CACHE_DISABLE=1")
