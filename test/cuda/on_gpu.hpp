#pragma once

#include <gtest/gtest.h>

#include "cuda/contexts.hpp"

namespace rt::test {

/// Skips the test where there is no GPU.
class OnGpu : public testing::Test {
 protected:
  void SetUp() override {
    try {
      RecordProperty("device", ctx.device("GPU").description());
    } catch (const Error& error) {
      if (error.code() != Code::unavailable) throw;
      GTEST_SKIP() << error.what();
    }
  }

  ContextPtr owner = make_cuda();
  AbstractContext& ctx = *owner;
};

}  // namespace rt::test
