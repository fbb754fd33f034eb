#pragma once

#include <bit>
#include <cstdint>
#include <utility>

#include <rt/mpi/channel.hpp>

namespace rt::mpi::detail {

/// A collective with its channel and its device, which is what the attributes of its ops hold.
struct Request {
  Collective collective;
  Channel* channel = nullptr;
  const AbstractDevice* device = nullptr;

  /// Throws once the channel may be gone.
  static Request of(const Operation& operation) {
    require_running(operation.name());
    const Dims& ints = operation.ints;
    return {{static_cast<Collective::Kind>(ints[0]), static_cast<Reduce>(ints[1]),
             static_cast<int>(ints[2])},
            std::bit_cast<Channel*>(ints[3]),
            operation.device};
  }

  [[nodiscard]] Operation as(const Composite& op) const {
    return {.op = Op::composite,
            .composite = &op,
            .device = device,
            .ints = {std::to_underlying(collective.kind), std::to_underlying(collective.reduce),
                     collective.root, std::bit_cast<std::int64_t>(channel)}};
  }

  /// Another collective between the same ranks. One that reduces is a sum.
  [[nodiscard]] Request with(Collective::Kind kind) const { return {{kind}, channel, device}; }
};

}  // namespace rt::mpi::detail
