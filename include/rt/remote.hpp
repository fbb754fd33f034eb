#pragma once

/// The devices of other processes. Needs gRPC, OpenSSL, protozero and zlib; see docs/remote.md.

#include <cstddef>
#include <exception>
#include <memory>
#include <string_view>
#include <utility>

#include <rt/api.hpp>  // IWYU pragma: export
#include <rt/remote/device.hpp>

namespace rt {

/// In a device list, the devices of the workers that `Options::remote` names.
template <class = void>
struct Remote {
  static constexpr std::string_view type = detail::remote::device_type;

  static detail::List<detail::Box<detail::Target>> connect(const RemoteOptions& options) {
    using namespace detail::remote;
    detail::List<detail::Box<detail::Target>> devices;
    if (!options.workers.empty()) check(options);
    for (std::size_t number = 0; number < options.workers.size(); ++number) {
      const auto task = static_cast<int>(number);
      const auto link = std::make_shared<Link>(task, options.workers[number], options);
      for (std::size_t place = 0; place < link->epoch()->welcome().devices.size(); ++place) {
        const auto index = static_cast<int>(devices.size());
        devices.push_back(detail::Box(new RemoteDevice(link, task, place, index)));
      }
    }
    return devices;
  }

 private:
  static void check(const RemoteOptions& options) {
    detail::remote::check_token(options.token);
    const auto is_allowed = [](double seconds) { return seconds >= 0.1 && seconds <= 1e6; };
    if (is_allowed(options.deadline_seconds) &&
        (options.lease_seconds == 0 || is_allowed(options.lease_seconds))) {
      return;
    }
    fail(Code::invalid_argument, "deadline_seconds is ", options.deadline_seconds,
         " and lease_seconds is ", options.lease_seconds,
         "; each must be from 0.1 to 1000000, and the lease may be 0");
  }
};

/// Opens a new context on each worker that was lost, and throws the error of the first that cannot
/// be reached. Their old tensors stay lost; variables there need a new value.
inline void reconnect(AbstractContext& context) {
  std::exception_ptr first_failure;
  const detail::remote::Link* previous = nullptr;
  for (const AbstractDevice* each : context.devices()) {
    const auto* device = detail::remote::RemoteDevice::of(*each);
    if (device == nullptr || std::exchange(previous, &device->link()) == &device->link()) continue;
    try {
      device->link().reconnect();
    } catch (const Error&) {
      if (!first_failure) first_failure = std::current_exception();
    }
  }
  if (first_failure) std::rethrow_exception(first_failure);
}

}  // namespace rt
