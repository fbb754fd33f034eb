#pragma once

#include <rt/compile/target.hpp>

/// Orders a device's kernels with a stream of the application's, by events. The host never waits.
namespace rt {
namespace detail {

inline Lanes& lanes_of(const AbstractDevice& device) {
  if (Lanes* lanes = Target::of(device).lanes()) return *lanes;
  fail(Code::invalid_argument, "a stream was given for ", device.name(), ", which has none");
}

}  // namespace detail

/// The device's later kernels wait for the work that is on `stream` so far.
inline void device_waits_for(const AbstractDevice& device, Stream stream) {
  detail::lanes_of(device).follow(stream);
}

/// Later work on `stream` waits for the device's kernels so far. Those include every op that was
/// called on borrowed or lent memory, even in async mode.
inline void stream_waits_for(Stream stream, const AbstractDevice& device) {
  detail::lanes_of(device).precede(stream);
}

}  // namespace rt
