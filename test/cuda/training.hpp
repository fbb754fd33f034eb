#pragma once

#include <vector>

#include <rt/core/context.hpp>

namespace rt::test {

/// Trains a small classifier on seeded random data, with a jitted step. Returns each step's loss.
std::vector<float> train_classifier(AbstractContext& context);

}  // namespace rt::test
