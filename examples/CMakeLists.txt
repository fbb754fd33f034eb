find_package(ZLIB REQUIRED)

add_executable(fit_line fit_line.cpp)
target_link_libraries(fit_line PRIVATE rt::rt rt_warnings)

add_executable(fashion_mnist fashion_mnist.cpp)
target_link_libraries(fashion_mnist PRIVATE rt::rt rt_warnings ZLIB::ZLIB)
if(TARGET rt::cuda)
  target_link_libraries(fashion_mnist PRIVATE rt::cuda)
  target_compile_definitions(fashion_mnist PRIVATE RT_EXAMPLE_CUDA)
endif()

add_test(NAME example.fit_line COMMAND fit_line)
set_tests_properties(example.fit_line PROPERTIES PASS_REGULAR_EXPRESSION "\\[ 3, -1\\]")

add_test(NAME example.fashion_mnist COMMAND fashion_mnist)
set_tests_properties(example.fashion_mnist PROPERTIES
  PASS_REGULAR_EXPRESSION "test accuracy (8[7-9]|9[0-9])\\.[0-9]%\n$")

add_test(NAME example.fashion_mnist.bad_data
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/check_bad_data.sh $<TARGET_FILE:fashion_mnist>)
