cmake_minimum_required(VERSION 3.25)
project(rt VERSION 0.1.0 LANGUAGES CXX)

option(RT_XBYAK "Generate x86-64 code with Xbyak" ON)
option(RT_CUDA "Build rt::cuda if the CUDA Toolkit is found" ON)
option(RT_DEVELOP "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})

# No version is requested, because Eigen 5 refuses a request for 3.4.
find_package(Eigen3 REQUIRED NO_MODULE)
if(Eigen3_VERSION VERSION_LESS 3.4)
  message(FATAL_ERROR "rt needs Eigen 3.4 or later, and found ${Eigen3_VERSION}")
endif()
find_package(Boost REQUIRED CONFIG)
find_package(Threads REQUIRED)

# POSIX has a librt, so no target is named plain "rt".
add_library(rt_headers INTERFACE)
add_library(rt::rt ALIAS rt_headers)
target_include_directories(rt_headers INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(rt_headers INTERFACE cxx_std_20)
target_link_libraries(rt_headers INTERFACE Eigen3::Eigen Boost::headers Threads::Threads)

if(RT_XBYAK AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  find_package(xbyak REQUIRED CONFIG)
  target_link_libraries(rt_headers INTERFACE xbyak::xbyak)
else()
  target_compile_definitions(rt_headers INTERFACE RT_NO_XBYAK)
endif()

find_package(nlohmann_json CONFIG QUIET)
if(nlohmann_json_FOUND)
  add_library(rt_profiler INTERFACE)
  add_library(rt::profiler ALIAS rt_profiler)
  target_link_libraries(rt_profiler INTERFACE rt::rt nlohmann_json::nlohmann_json)
else()
  message(STATUS "No nlohmann/json found: rt::profiler is left out")
endif()

# For the project's own targets only.
add_library(rt_warnings INTERFACE)
if(RT_DEVELOP)
  target_compile_options(rt_warnings INTERFACE
    -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror)
endif()

if(RT_CUDA)
  find_package(CUDAToolkit QUIET)
  if(CUDAToolkit_FOUND)
    add_subdirectory(src/gpu)
  else()
    message(STATUS "No CUDA Toolkit found: rt::cuda is left out")
  endif()
endif()

if(RT_DEVELOP)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(test)
  add_subdirectory(bench)
endif()
