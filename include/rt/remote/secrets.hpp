#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <string>
#include <string_view>

#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include <rt/core/error.hpp>

namespace rt::detail::remote {

/// Takes a time that says nothing of how far the two agree, or whether their lengths do.
inline bool is_same_secret(std::string_view given, std::string_view expected) {
  const auto digest = [](std::string_view text) {
    std::array<unsigned char, SHA256_DIGEST_LENGTH> bytes{};
    SHA256(std::bit_cast<const unsigned char*>(text.data()), text.size(), bytes.data());
    return bytes;
  };
  return CRYPTO_memcmp(digest(given).data(), digest(expected).data(), SHA256_DIGEST_LENGTH) == 0;
}

/// 128 bits that nobody can guess, as text.
inline std::string random_name() {
  std::array<unsigned char, 16> bytes{};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1) fail(Code::internal, "OpenSSL has no entropy");
  const auto [high, low] = std::bit_cast<std::array<std::size_t, 2>>(bytes);
  return join(high, '-', low);
}

inline void check_token(std::string_view token) {
  constexpr std::size_t shortest = 16;
  constexpr std::size_t longest = 1024;
  if (token.size() >= shortest && token.size() <= longest) return;
  fail(Code::invalid_argument, "workers and their clients need a token of ", shortest, " to ",
       longest, " bytes; make one with `openssl rand -hex 32`");
}

}  // namespace rt::detail::remote
