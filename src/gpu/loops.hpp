#pragma once

#include <rt/compile/step.hpp>

namespace rt::gpu {

using detail::Address;
using detail::Product;
using Addresses = detail::List<Address>;

/// A launch whose data is known only by its place in some buffers.
struct Loops {
  static Loops of(const detail::Step& step) {
    const Address* first = step.addresses.data();
    return {step.sizes, step.serial, step.accesses, {first, first + step.accesses.size()}};
  }

  [[nodiscard]] Launch launch() const { return {sizes, serial, accesses, {}}; }
  void coalesce() { serial = detail::coalesce(sizes, serial, accesses); }

  Shape sizes;
  detail::AxisSet serial = 0;
  detail::List<Access> accesses;
  Addresses addresses;
};

/// Where the matrices of a product `c = a * b` are.
struct Matrices {
  Address a;
  Address b;
  Address c;
};

}  // namespace rt::gpu
