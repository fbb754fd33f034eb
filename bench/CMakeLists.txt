find_package(benchmark REQUIRED)

add_library(rt_bench_context OBJECT context.cpp)
target_link_libraries(rt_bench_context PUBLIC rt::rt rt_warnings)

add_library(rt_bench_rows OBJECT executor.cpp functions.cpp onnx_models.cpp sweep.cpp workloads.cpp)
target_link_libraries(rt_bench_rows PUBLIC rt::io rt::onnx benchmark::benchmark rt_warnings)

add_executable(rt_bench)
target_link_libraries(rt_bench PRIVATE rt_bench_context rt_bench_rows)

if(TARGET rt::cuda)
  add_executable(rt_gpu_bench EXCLUDE_FROM_ALL gpu_context.cpp)
  target_link_libraries(rt_gpu_bench PRIVATE rt_bench_rows rt::cuda)
endif()

if(TARGET rt-worker)
  add_executable(rt_remote_bench EXCLUDE_FROM_ALL remote.cpp)
  target_link_libraries(rt_remote_bench PRIVATE rt::remote benchmark::benchmark rt_warnings)
  add_dependencies(rt_remote_bench rt-worker)
endif()

add_executable(rt_accuracy accuracy.cpp)
target_link_libraries(rt_accuracy PRIVATE rt_bench_context)

add_executable(rt_growth growth.cpp)
target_link_libraries(rt_growth PRIVATE rt_bench_context)

if(TARGET rt::mpi)
  add_executable(rt_data_parallel_bench data_parallel.cpp)
  target_link_libraries(rt_data_parallel_bench PRIVATE rt_bench_context rt::mpi)
endif()

# compare.py compiles these itself, to time the compiler. The target gives it their flags, and
# puts them in the compilation database.
add_library(rt_footprint OBJECT EXCLUDE_FROM_ALL
  footprint/add_with_rt.cpp footprint/call_through_api.cpp footprint/launch.cpp)
target_link_libraries(rt_footprint PRIVATE rt::rt rt_warnings)

# Read by harness/toolchain.py: the compiler, then the flags that rt needs, one a line.
set(includes "$<TARGET_PROPERTY:rt_footprint,INCLUDE_DIRECTORIES>")
set(definitions "$<TARGET_PROPERTY:rt_footprint,COMPILE_DEFINITIONS>")
file(GENERATE
  OUTPUT "$<TARGET_FILE_DIR:rt_bench>/toolchain.txt"
  CONTENT "${CMAKE_CXX_COMPILER}
$<$<BOOL:${includes}>:-I$<JOIN:${includes},\n-I>>
$<$<BOOL:${definitions}>:-D$<JOIN:${definitions},\n-D>>
"
  CONDITION "$<COMPILE_LANGUAGE:CXX>")
