# Never built here: it puts the targets in the compilation database. `./dev fuzz` builds them.
add_library(rt_fuzz_targets OBJECT EXCLUDE_FROM_ALL npy.cpp onnx.cpp safetensors.cpp saved_function.cpp)
target_link_libraries(rt_fuzz_targets PRIVATE rt_test_support rt::io rt::onnx rt::saved_function rt_warnings)
