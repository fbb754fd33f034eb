#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include <rt/core/platform.hpp>

namespace rt {

/// See docs/remote.md.
struct WorkerOptions {
  /// "host:port", where port 0 takes a free one. Any host but loopback needs a certificate.
  std::string address = "127.0.0.1:0";
  /// What clients must know, and what this worker shows its peers.
  std::string token{};
  /// PEM text, for TLS.
  std::string certificate{};
  std::string private_key{};

  /// The workers that this one may pull tensors from, as their clients write their addresses. It
  /// connects to nothing else; other copies go through the client.
  std::vector<std::string> peers{};
  /// For those, as in `RemoteOptions`.
  std::string trusted_certificates{};

  /// The bytes of tensors, functions and scratch memory that all clients together may take.
  std::size_t memory_limit = detail::physical_memory() / 2;
  std::size_t most_clients = 64;
};

}  // namespace rt
