#include <cstdlib>

namespace rt::test {
namespace {

/// Keeps rt's default store and CUDA's own cache out of the home folder, also when the program is
/// run without ctest. No folder can be made below /dev/null.
[[gnu::constructor]] void keep_no_caches() {
  setenv("XDG_CACHE_HOME", "/dev/null", 1);  // NOLINT(concurrency-mt-unsafe)
  setenv("CUDA_CACHE_DISABLE", "1", 1);      // NOLINT(concurrency-mt-unsafe)
}

}  // namespace
}  // namespace rt::test
