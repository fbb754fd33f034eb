#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>

#include <rt/core/error.hpp>
#include <rt/core/hash.hpp>

namespace rt {

/// Names one channel of a rendezvous. As text:
/// `source;incarnation;destination;name;frame:iteration`, with the incarnation in 16 hexadecimal
/// digits.
struct RendezvousKey {
  std::string source{};
  std::uint64_t incarnation = 0;  ///< Tells the restarts of the source apart.
  std::string destination{};
  std::string name{};
  std::uint64_t frame = 0;  ///< Tells runs apart.
  std::uint64_t iteration = 0;

  static RendezvousKey parse(std::string_view text) {
    std::string_view rest = text;
    bool is_valid = true;
    const auto field = [&](char separator) {
      const std::size_t end = rest.find(separator);
      is_valid = is_valid && end != 0 && end != std::string_view::npos;
      const std::string_view found = rest.substr(0, end);
      if (is_valid) rest.remove_prefix(end + 1);
      return found;
    };
    const auto number = [&](std::string_view digits, int base) {
      std::uint64_t value = 0;
      const char* end = digits.data() + digits.size();
      // NOLINTNEXTLINE(*-stringview-data-usage): it is given the end
      const std::from_chars_result result = std::from_chars(digits.data(), end, value, base);
      is_valid = is_valid && result.ec == std::errc() && result.ptr == end;
      return value;
    };
    RendezvousKey key{std::string(field(';')), number(field(';'), 16), std::string(field(';')),
                      std::string(field(';')), number(field(':'), 10), number(rest, 10)};
    if (is_valid) return key;
    fail(Code::invalid_argument, "the rendezvous key \"", text,
         "\" is not of the form source;incarnation;destination;name;frame:iteration");
  }

  [[nodiscard]] std::uint64_t hash() const {
    std::uint64_t hash = detail::hash_step(detail::hash_step(incarnation, frame), iteration);
    for (const std::string* text : {&source, &destination, &name}) {
      for (const char each : std::string_view(*text))
        hash = hash * 31 + static_cast<unsigned char>(each);
    }
    return detail::hash_step(0, hash);
  }

  friend bool operator==(const RendezvousKey&, const RendezvousKey&) = default;

  friend std::string to_string(const RendezvousKey& key) {
    std::string digits;
    for (int shift = 60; shift >= 0; shift -= 4) {
      digits += "0123456789abcdef"[key.incarnation >> shift & 15];
    }
    return detail::join(key.source, ';', digits, ';', key.destination, ';', key.name, ';',
                        key.frame, ':', key.iteration);
  }
};

}  // namespace rt
