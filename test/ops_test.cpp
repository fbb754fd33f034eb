#include <gtest/gtest.h>

#include "support/contexts.hpp"
#include "support/op_table.hpp"

namespace rt::test {
namespace {

using Ops = testing::TestWithParam<OpCase>;

TEST_P(Ops, MatchTheReference) {
  for (const Target& target : targets()) {
    SCOPED_TRACE(target.name);
    const ContextPtr context = target.make({});
    check_case(GetParam(), *context, Mode::eager);
    check_case(GetParam(), *context, Mode::jit);
  }
}

INSTANTIATE_TEST_SUITE_P(Table, Ops, testing::ValuesIn(op_cases()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace rt::test
