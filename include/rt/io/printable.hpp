#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace rt::detail {

/// The bytes of the UTF-8 character that `text` begins with; 0 if that is malformed or a control.
inline std::size_t printable_length(std::string_view text) {
  const auto lead = static_cast<std::uint8_t>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead < 0x7f ? 1 : 0;
  const std::size_t length = 2U + (lead >= 0xe0 ? 1U : 0U) + (lead >= 0xf0 ? 1U : 0U);
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  std::uint32_t code = lead & (0x7fU >> length);
  for (const char each : text.substr(1, length - 1)) {
    const auto byte = static_cast<std::uint8_t>(each);
    if ((byte & 0xc0U) != 0x80) return 0;
    code = code << 6 | (byte & 0x3fU);
  }
  const bool is_shortest = length == 2 || code >= (length == 3 ? 0x800U : 0x10000U);
  const bool is_character = (code < 0xd800 || code > 0xdfff) && (code & 0xfffeU) != 0xfffe;
  return is_shortest && is_character && code >= 0xa0 && code <= 0x10ffff ? length : 0;
}

/// A name that a user or a file chose, as one short line of UTF-8. Other bytes become `\xNN`.
inline std::string printable(std::string_view name) {
  constexpr std::size_t longest = 120;
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  while (!name.empty() && text.size() < longest) {
    const std::size_t length = printable_length(name);
    const auto byte = static_cast<std::uint8_t>(name[0]);
    text += length > 0 ? std::string(name.substr(0, length))
                       : std::string{'\\', 'x', digits[byte / 16U], digits[byte % 16U]};
    name.remove_prefix(length > 0 ? length : 1);
  }
  return name.empty() ? text : text + "...";
}

}  // namespace rt::detail
