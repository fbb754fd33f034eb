#pragma once

#include <string>
#include <vector>

namespace rt {

/// The workers whose devices `Remote<>` stands for. See docs/remote.md.
struct RemoteOptions {
  /// Each is "host:port". Worker N has the devices "/job:worker/task:N/device:...".
  std::vector<std::string> workers{};
  std::string token{};
  /// The certificates that vouch for the workers, as PEM text. With none, a loopback address is
  /// reached without TLS, and any other is checked against the system's.
  std::string trusted_certificates{};
  /// A worker that is killed, frozen or cut off gives an error within this time.
  double deadline_seconds = 10;
  /// A worker frees what this process holds, once it has not heard from it for so long. 0 is never.
  double lease_seconds = 60;
};

}  // namespace rt
