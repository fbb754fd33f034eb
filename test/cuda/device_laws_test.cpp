#include <rt/device/cuda.hpp>
#include <rt/laws/device.hpp>

INSTANTIATE_TYPED_TEST_SUITE_P(Gpu, DeviceLaws, testing::Types<rt::Cuda<>>);
