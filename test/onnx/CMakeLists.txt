set(RT_MODELS ${PROJECT_SOURCE_DIR}/build/models/data CACHE PATH "What models/prepare.py wrote")

add_library(rt_onnx_loader STATIC load.cpp)
target_link_libraries(rt_onnx_loader PUBLIC rt::onnx PRIVATE rt_test_support rt_warnings)

rt_add_test(rt_onnx_tests loading_test.cpp model_test.cpp LIBRARIES rt_onnx_loader)
target_compile_definitions(rt_onnx_tests PRIVATE RT_ONNX_PAGE="${PROJECT_SOURCE_DIR}/docs/onnx.md")

add_executable(rt_onnx_cases cases_test.cpp)
target_link_libraries(rt_onnx_cases PRIVATE rt_onnx_loader rt_test_support rt_warnings GTest::gtest_main)
target_compile_definitions(rt_onnx_cases PRIVATE
  RT_ONNX_CASES="${RT_ONNX_CASES}" RT_MODELS="${RT_MODELS}")
add_dependencies(rt_test_programs rt_onnx_cases)
gtest_discover_tests(rt_onnx_cases TEST_FILTER "Conformance.*")
gtest_discover_tests(rt_onnx_cases TEST_FILTER "Models.*" PROPERTIES LABELS models)
