#pragma once

#include <algorithm>
#include <cstddef>
#include <new>
#include <vector>

#include <rt/graph/graph.hpp>

namespace rt::detail {

/// A composite's body follows from its operation and inputs, and so is left out.
inline bool same_node(const Node& a, const Node& b) {
  return a.operation == b.operation && a.spec == b.spec && a.payload == b.payload &&
         a.is_requested == b.is_requested && std::ranges::equal(a.inputs, b.inputs);
}

inline std::vector<std::byte> bytes_of(const Tensor& tensor) {
  std::vector<std::byte> bytes;
  try {
    bytes.resize(tensor.spec().bytes());
  } catch (const std::bad_alloc&) {
    fail(Code::resource_exhausted, "no host memory to compare the captured ", tensor.spec());
  }
  tensor.state().runtime->download(tensor, bytes.data());
  return bytes;
}

/// By bits, so 0.0 and -0.0 differ and a NaN equals itself.
inline bool same_capture(const Tensor& a, const Tensor& b) {
  return &a.state() == &b.state() || (a.spec() == b.spec() && bytes_of(a) == bytes_of(b));
}

/// Variables that are local to a call have no identity: the nodes say all about them.
inline bool same_variable(const Variable& a, const Variable& b) {
  return &a.state() == &b.state() || (a.state().trace != 0 && b.state().trace != 0);
}

/// Whether two functions have the same ops in the same order, on the same variables and on equal
/// captures. May wait for a device, to read those.
inline bool same_definition(const Function& a, const Function& b) {
  return a.graph.outputs == b.graph.outputs &&
         std::ranges::equal(a.graph.nodes, b.graph.nodes, same_node) &&
         std::ranges::equal(a.variables, b.variables, same_variable) &&
         std::ranges::equal(a.captures, b.captures, same_capture);
}

}  // namespace rt::detail
