# Never built: it gives the tests their flags, and puts the control in the compilation database.
add_library(rt_misuse OBJECT EXCLUDE_FROM_ALL misuse.cpp)
target_link_libraries(rt_misuse PRIVATE rt::rt)

# Xbyak is left out because it takes time to parse, and plays no part.
set(includes "$<FILTER:$<TARGET_PROPERTY:rt_misuse,INCLUDE_DIRECTORIES>,EXCLUDE,^/usr/include$>")
set(compile ${CMAKE_CXX_COMPILER} -std=c++23 -fsyntax-only -DRT_NO_XBYAK
  "-I$<JOIN:${includes},$<SEMICOLON>-I>" ${CMAKE_CURRENT_SOURCE_DIR}/misuse.cpp)

add_test(NAME MustCompile.Control COMMAND ${compile} COMMAND_EXPAND_LISTS)
set_tests_properties(MustCompile.Control PROPERTIES LABELS compile)

# must_not_compile(NAME MACRO WORDS...)
function(must_not_compile name macro)
  add_test(NAME MustNotCompile.${name}
    COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${ARGN} -- ${compile} -D${macro}
    COMMAND_EXPAND_LISTS)
  set_tests_properties(MustNotCompile.${name} PROPERTIES LABELS compile)
endfunction()

must_not_compile(NotADevice NOT_A_DEVICE "is not an rt::Device" Mine "device.synchronize()")
must_not_compile(NotAnAllocator NOT_AN_ALLOCATOR Allocator Mine deallocate)
must_not_compile(NotAPlacement NOT_A_PLACEMENT Placement Mine may_copy)
must_not_compile(NotAPlacementInAScope NOT_A_PLACEMENT_IN_A_SCOPE Placement Mine may_copy)
must_not_compile(DuplicateDevice DUPLICATE_DEVICE "names one type of device twice")
must_not_compile(NotAList NOT_A_LIST "wrap the devices in a list")
must_not_compile(NoDevice NO_DEVICE "a context needs a device")
must_not_compile(AbsentDevice ABSENT_DEVICE "device list has no such device" Simulated)
