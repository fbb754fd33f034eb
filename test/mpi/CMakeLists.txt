# The ranks talk through shared memory, and mpirun over loopback. These are Open MPI's options.
set(mpirun ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe --bind-to none
  --mca plm isolated --mca oob_tcp_if_include lo --mca pml ob1 --mca btl self,vader
  --mca mpi_yield_when_idle 1)

function(rt_add_mpi_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  # Open MPI leaks.
  set_tests_properties(${name} PROPERTIES LABELS remote PROCESSORS 2
    ENVIRONMENT_MODIFICATION ASAN_OPTIONS=string_append::detect_leaks=0)
endfunction()

add_library(rt_mpi_support OBJECT main.cpp ranks.cpp)
target_link_libraries(rt_mpi_support PUBLIC rt_test_support rt::mpi rt_warnings)

add_executable(rt_mpi_tests collectives_test.cpp communicator_test.cpp gradients_test.cpp)
target_link_libraries(rt_mpi_tests PRIVATE rt_mpi_support)

set(program $<TARGET_FILE:rt_mpi_tests>)
set(any_thread ${program} multiple --gtest_filter=-OneThread.*:WholeProcess.*)
rt_add_mpi_test(Mpi.TwoRanks ${mpirun} -n 2 ${any_thread})
rt_add_mpi_test(Mpi.ThreeRanks ${mpirun} -n 3 ${any_thread})
rt_add_mpi_test(Mpi.Funneled ${mpirun} -n 2 ${program} funneled --gtest_filter=OneThread.*)
rt_add_mpi_test(Mpi.WholeProcess ${mpirun} -n 2 ${program} none --gtest_filter=WholeProcess.*)
rt_add_mpi_test(example.data_parallel
  bash ${CMAKE_CURRENT_SOURCE_DIR}/check_example.sh $<TARGET_FILE:data_parallel> ${mpirun})

if(NOT TARGET rt::nccl)
  return()
endif()

add_library(rt_nccl_cases OBJECT nccl_test.cpp)
target_include_directories(rt_nccl_cases SYSTEM PUBLIC ${NCCL_INCLUDE_DIR})
target_link_libraries(rt_nccl_cases PUBLIC rt_mpi_support rt_gpu_contexts)

# It takes a GPU for each rank, and is skipped without them.
add_executable(rt_nccl_tests)
target_link_libraries(rt_nccl_tests PRIVATE rt_nccl_cases rt_mpi_support rt::nccl CUDA::cudart_static)
foreach(ranks 1 2)
  rt_add_mpi_test(Nccl.Gpus${ranks} ${mpirun} -n ${ranks} $<TARGET_FILE:rt_nccl_tests> multiple)
  set_tests_properties(Nccl.Gpus${ranks} PROPERTIES
    LABELS "remote;cuda" SKIP_REGULAR_EXPRESSION "a GPU for each rank"
    ENVIRONMENT "NCCL_SOCKET_IFNAME=lo;XDG_CACHE_HOME=/dev/null;CUDA_CACHE_DISABLE=1")
endforeach()

if(TARGET rt_emulated_cuda)
  add_executable(rt_emulated_nccl_tests nccl_stand_in.cpp)
  target_link_libraries(rt_emulated_nccl_tests PRIVATE rt_emulated_cuda rt_nccl_cases rt_mpi_support)
  rt_add_mpi_test(Nccl.Emulated ${mpirun} -n 2 $<TARGET_FILE:rt_emulated_nccl_tests> multiple)
  set_tests_properties(Nccl.Emulated PROPERTIES
    LABELS "remote;cuda;emulated" FAIL_REGULAR_EXPRESSION "a GPU for each rank"
    ENVIRONMENT XDG_CACHE_HOME=/dev/null)
endif()
