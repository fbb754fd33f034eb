find_package(GTest REQUIRED)
include(GoogleTest)

# Tests are quicker to build than to optimise. The files with the runtime keep the users' level.
add_compile_options(-O1)
if(NOT CMAKE_CXX_FLAGS_RELEASE MATCHES "-fsanitize")
  set(runtime_level -O2)
endif()
set_source_files_properties(support/contexts.cpp PROPERTIES COMPILE_OPTIONS "${runtime_level}")

add_library(rt_test_support STATIC
  support/array.cpp
  support/checks.cpp
  support/contexts.cpp
  support/each_way.cpp
  support/op_runner.cpp
  support/op_table.cpp
  support/operands.cpp
  support/reference.cpp
  support/rows_array.cpp
  support/rows_math.cpp
  support/rows_network.cpp
  support/rows_spatial.cpp
  support/samples.cpp)
target_include_directories(rt_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(rt_test_support PUBLIC rt::rt GTest::gtest PRIVATE rt_warnings)

add_custom_target(rt_test_programs)

# rt_add_test(NAME SOURCES... [LIBRARIES ...] [LABELS ...])
# Builds a GoogleTest program, and lists each of its tests in ctest.
function(rt_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;LABELS")
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE
    rt_test_support rt_warnings GTest::gtest_main ${arg_LIBRARIES})
  add_dependencies(rt_test_programs ${name})
  gtest_discover_tests(${name} NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60)
  if(arg_LABELS)
    # gtest_discover_tests cannot pass on a property that is a list.
    set(script ${CMAKE_CURRENT_BINARY_DIR}/${name}_labels.cmake)
    file(WRITE ${script}
      "set_tests_properties(\${${name}_TESTS} PROPERTIES LABELS \"${arg_LABELS}\")\n")
    set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${script})
  endif()
endfunction()

# The tests of devices, queues, threads and memory. They are linked with a simulated device here,
# and with a GPU in cuda/.
add_library(rt_runtime_cases OBJECT
  runtime/async_test.cpp
  runtime/borrowing_test.cpp
  runtime/cancellation_test.cpp
  runtime/copies_test.cpp
  runtime/custom_kernel_test.cpp
  runtime/device_manager_test.cpp
  runtime/embedding_test.cpp
  runtime/memory_test.cpp
  runtime/placement_test.cpp
  runtime/profiler_test.cpp
  runtime/threads_test.cpp
  runtime/transfers_test.cpp
  support/accelerator.cpp)
target_link_libraries(rt_runtime_cases
  PUBLIC rt_test_support PRIVATE rt::dlpack rt::io rt::onnx rt::profiler rt_warnings)

rt_add_test(rt_runtime_tests
  allocator_laws_test.cpp
  borrowed_threads_test.cpp
  by_name_functions_test.cpp
  caching_test.cpp
  compilation_cache_test.cpp
  device_laws_test.cpp
  devices_test.cpp
  disk_store_test.cpp
  effects_test.cpp
  entry_test.cpp
  executor_test.cpp
  executor_threads_test.cpp
  forwarding_test.cpp
  jit_cache_test.cpp
  placement_laws_test.cpp
  pool_test.cpp
  rendezvous_test.cpp
  reuse_test.cpp
  thread_pool_test.cpp
  support/simulated_accelerator.cpp
  LIBRARIES rt_runtime_cases
  LABELS runtime)
target_include_directories(rt_runtime_tests PRIVATE ${PROJECT_SOURCE_DIR}/examples)

rt_add_test(rt_tests
  array_test.cpp
  by_name_test.cpp
  control_flow_test.cpp
  device_name_test.cpp
  draw_test.cpp
  errors_test.cpp
  handles_test.cpp
  hazards_test.cpp
  jit_test.cpp
  network_test.cpp
  nn_test.cpp
  ops_test.cpp
  plan_test.cpp
  processors_test.cpp
  products_test.cpp
  reductions_test.cpp
  spatial_test.cpp
  tape_test.cpp
  transforms_test.cpp
  values_test.cpp
  vectors_test.cpp)

rt_add_test(rt_math_tests math_test.cpp rare_ops_test.cpp LIBRARIES rt::saved_function)

rt_add_test(rt_saving_tests
  interop_test.cpp saved_file_test.cpp saved_function_test.cpp tensor_files_test.cpp
  LIBRARIES rt::dlpack rt::io rt::saved_function)
target_compile_definitions(rt_saving_tests PRIVATE RT_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")

add_library(rt_random_cases OBJECT

  random_programs/control_steps.cpp
  random_programs/op_steps.cpp
  random_programs/program.cpp
  random_programs/random_programs_test.cpp
  random_programs/scenario.cpp
  random_programs/ways.cpp)
target_link_libraries(rt_random_cases PUBLIC rt_test_support PRIVATE rt_warnings)
rt_add_test(rt_random_programs LIBRARIES rt_random_cases)

# It replaces the allocator and the mutex, to count their calls.
rt_add_test(rt_real_time_tests real_time_test.cpp)
target_link_options(rt_real_time_tests PRIVATE
  LINKER:--wrap=malloc,--wrap=posix_memalign,--wrap=pthread_mutex_lock)

add_executable(rt_standalone standalone.cpp)
target_link_libraries(rt_standalone PRIVATE rt::rt rt_warnings)
target_compile_definitions(rt_standalone PRIVATE RT_NO_XBYAK)
target_compile_options(rt_standalone PRIVATE -O0)
add_test(NAME Standalone.RunsWithoutXbyak COMMAND rt_standalone)

add_subdirectory(compile)
add_subdirectory(fuzz)
add_subdirectory(onnx)
if(TARGET rt-worker)
  add_subdirectory(remote)
endif()

# A program that does not link rt::cuda has nothing of CUDA in it. The last test is the control.
set(check_cuda bash ${CMAKE_CURRENT_SOURCE_DIR}/check_cuda_symbols.sh)
add_test(NAME CudaSymbols.NoneWithCpu COMMAND ${check_cuda} absent $<TARGET_FILE:fit_line>)
add_test(NAME CudaSymbols.NoneWithSimulated
  COMMAND ${check_cuda} absent $<TARGET_FILE:custom_placement>)
if(TARGET rt::cuda)
  add_test(NAME CudaSymbols.FoundWithCuda
    COMMAND ${check_cuda} present $<TARGET_FILE:fashion_mnist>)
endif()

# Each public header compiles alone.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS
  RELATIVE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/include/rt/*.hpp)
if(NOT TARGET xbyak::xbyak)
  list(FILTER headers EXCLUDE REGEX "x86")
endif()
if(NOT TARGET rt::remote)
  list(FILTER headers EXCLUDE REGEX "^rt/(remote|worker)")
endif()
if(NOT TARGET rt::mpi)
  list(FILTER headers EXCLUDE REGEX "^rt/mpi")
elseif(NOT TARGET rt::nccl)
  list(REMOVE_ITEM headers rt/mpi/nccl.hpp)
endif()
add_library(rt_headers_alone OBJECT)
foreach(header IN LISTS headers)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/alone/${header}.cpp)
  file(CONFIGURE OUTPUT ${source} CONTENT "#include <${header}>\n")
  target_sources(rt_headers_alone PRIVATE ${source})
endforeach()
target_link_libraries(rt_headers_alone PRIVATE
  rt::dlpack rt::io rt::onnx rt::profiler rt::saved_function GTest::gtest rt_warnings
  $<TARGET_NAME_IF_EXISTS:rt::remote> $<TARGET_NAME_IF_EXISTS:rt::mpi> $<TARGET_NAME_IF_EXISTS:rt::nccl>)
target_compile_options(rt_headers_alone PRIVATE -O0 -g0)
set_target_properties(rt_headers_alone PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

if(TARGET rt::cuda AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/cuda/CMakeLists.txt)
  add_subdirectory(cuda)
endif()

if(TARGET rt::mpi)
  add_subdirectory(mpi)
endif()
