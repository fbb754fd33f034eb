add_library(rt_remote_support STATIC contexts.cpp workers.cpp)
target_compile_definitions(rt_remote_support PRIVATE RT_WORKER="$<TARGET_FILE:rt-worker>")
target_link_libraries(rt_remote_support PUBLIC rt_test_support rt::remote PRIVATE rt_warnings)
add_dependencies(rt_remote_support rt-worker)

rt_add_test(rt_remote_tests devices_test.cpp failures_test.cpp guards_test.cpp
  LIBRARIES rt_remote_support rt::io LABELS remote)

add_executable(rt_remote_programs in_place_of_cpu.cpp)
target_link_libraries(rt_remote_programs PRIVATE
  rt_random_cases rt_remote_support rt_warnings GTest::gtest_main)
add_test(NAME Remote.RandomPrograms COMMAND rt_remote_programs)
set_tests_properties(Remote.RandomPrograms PROPERTIES LABELS remote)
