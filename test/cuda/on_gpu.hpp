#pragma once

#include <utility>

#include <gtest/gtest.h>

#include "cuda/contexts.hpp"

namespace rt::test {

/// Skips the test where there is no GPU.
class OnGpu : public testing::Test {
 protected:
  explicit OnGpu(ContextPtr context = make_cuda()) : owner(std::move(context)) {}

  void SetUp() override {
    try {
      RecordProperty("device", ctx.device("GPU").description());
    } catch (const Error& error) {
      if (error.code() != Code::unavailable) throw;
      GTEST_SKIP() << error.what();
    }
  }

  ContextPtr owner;
  AbstractContext& ctx = *owner;
};

class OnUnpooledGpu : public OnGpu {
 protected:
  OnUnpooledGpu() : OnGpu(make_unpooled_cuda()) {}
};

}  // namespace rt::test
