#pragma once

#include <rt/rt.hpp>

#ifdef RT_EXAMPLE_CUDA
#include <rt/device/cuda.hpp>
using Devices = rt::Devices<rt::Cuda<>, rt::Cpu<>>;  // Without a GPU, the CPU takes over.
#else
using Devices = rt::Devices<rt::Cpu<>>;
#endif
