#pragma once

#include <string>

namespace rt::gpu {

/// The GNU build ID, in hexadecimal, of the loaded library that holds `address`. It names the code
/// that runs, even if the file has been replaced since. Empty if the library has none.
std::string build_id_at(const void* address);

}  // namespace rt::gpu
