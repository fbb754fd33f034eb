#pragma once

#include <string_view>

namespace rt::gpu {

/// The part of the prelude for `Variant::multiplies`.
std::string_view tile_source();

}  // namespace rt::gpu
