#include <gtest/gtest.h>

#include <rt/device/cpu.hpp>
#include <rt/device/simulated.hpp>
#include <rt/laws/device.hpp>

#include "custom_device.hpp"

// Outside `rt`, as a user's tests are.
namespace application {
namespace {

using EigenCpu = rt::Cpu<rt::HostBlocks, rt::EigenBackend>;

INSTANTIATE_TYPED_TEST_SUITE_P(Cpu, DeviceLaws, testing::Types<rt::Cpu<>>);
INSTANTIATE_TYPED_TEST_SUITE_P(EigenCpu, DeviceLaws, testing::Types<EigenCpu>);
INSTANTIATE_TYPED_TEST_SUITE_P(Simulated, DeviceLaws, testing::Types<rt::Simulated<>>);
INSTANTIATE_TYPED_TEST_SUITE_P(Board, DeviceLaws, testing::Types<Board>);

}  // namespace
}  // namespace application
