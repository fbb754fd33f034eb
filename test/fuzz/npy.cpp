#include <rt/io/npy.hpp>

#include "fuzz/target.hpp"

void rt::fuzz::load(AbstractContext& context, std::span<const std::byte> input) {
  require(load_npy_from_bytes(context, input).spec().bytes() < input.size());
}
