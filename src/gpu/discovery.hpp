#pragma once

#include <string>

/// What can be learnt about the GPUs without starting one.
namespace rt::gpu {

struct Properties {
  std::string description;
  int architecture = 0;
};

/// 0 if CUDA does not start.
int count_gpus() noexcept;

/// Throws `Code::unavailable`, saying why, if there is no such GPU to use.
Properties properties_of(int ordinal);

}  // namespace rt::gpu
