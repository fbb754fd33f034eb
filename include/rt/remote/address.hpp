#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>

#include <arpa/inet.h>

#include <rt/core/error.hpp>
#include <rt/io/printable.hpp>

namespace rt::detail::remote {

/// A host and a port, and none of the other things that gRPC would take for an address.
struct Address {
  /// "name:port", "1.2.3.4:port" or "[::1]:port".
  static Address parse(std::string_view text) {
    const std::size_t colon = std::min(text.rfind(':'), text.size());
    Address address{std::string(text.substr(0, colon))};
    const std::string_view digits = text.substr(std::min(colon + 1, text.size()));
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), address.port);
    if (error == std::errc() && end == digits.end() && address.has_valid_host()) return address;
    fail(Code::invalid_argument, '"', printable(text),
         "\" is not an address; write host:port, as in 127.0.0.1:5200");
  }

  [[nodiscard]] bool is_loopback() const {
    in_addr numeric{};
    if (inet_pton(AF_INET, host.c_str(), &numeric) == 1) return host.starts_with("127.");
    return host == "localhost" || host == "[::1]";
  }

  /// For a connection without TLS, which no name server may send elsewhere.
  [[nodiscard]] Address numeric_loopback() const {
    return {host == "localhost" ? "127.0.0.1" : host, port};
  }

  std::string host;
  std::uint16_t port = 0;

 private:
  [[nodiscard]] bool has_valid_host() const {
    if (host.starts_with('[') && host.ends_with(']')) {
      in6_addr numeric{};
      return inet_pton(AF_INET6, host.substr(1, host.size() - 2).c_str(), &numeric) == 1;
    }
    const auto is_allowed = [](char c) {
      return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
             c == '.' || c == '-' || c == '_';
    };
    return !host.empty() && std::ranges::all_of(host, is_allowed);
  }
};

inline std::string to_string(const Address& address) {
  return join(address.host, ':', address.port);
}

}  // namespace rt::detail::remote
