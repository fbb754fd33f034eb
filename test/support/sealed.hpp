#pragma once

#include <iomanip>
#include <sstream>
#include <string>

#include <rt/cache/checksum.hpp>

namespace rt::test {

/// `body` with the checksum that an entry of a `DiskStore` ends in.
inline std::string sealed(const std::string& body) {
  std::ostringstream entry;
  entry << body << std::hex << std::setw(16) << std::setfill('0') << detail::checksum(body);
  return entry.str();
}

}  // namespace rt::test
