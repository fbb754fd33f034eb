#include <gtest/gtest.h>

#include <rt/laws/placement.hpp>

#include "custom_placement.hpp"

// Outside `rt`, as a user's tests are.
namespace application {
namespace {

using Policies = testing::Types<rt::placement::Silent, rt::placement::Warn,
                                rt::placement::SilentForInt32, rt::placement::Explicit>;

INSTANTIATE_TYPED_TEST_SUITE_P(Builtin, PlacementLaws, Policies);
INSTANTIATE_TYPED_TEST_SUITE_P(Offload, PlacementLaws, testing::Types<Offload>);

}  // namespace
}  // namespace application
