// Every rank runs the same tests. The argument is MPI's thread level: multiple or funneled; or
// none, for a test that starts and ends MPI itself.
#include <string_view>

#include <gtest/gtest.h>
#include <mpi.h>

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const std::string_view level = argc > 1 ? argv[1] : "multiple";
  if (level == "none") return RUN_ALL_TESTS();
  int provided = 0;
  MPI_Init_thread(&argc, &argv, level == "funneled" ? MPI_THREAD_FUNNELED : MPI_THREAD_MULTIPLE,
                  &provided);
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
