#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <rt/core/tree.hpp>
#include <rt/mpi/buckets.hpp>
#include <rt/mpi/communicator.hpp>
#include <rt/mpi/exchange.hpp>

/// Every rank issues the same collectives in the same order, on one dtype and shape. A result is on
/// the device of its input. Gradients are those of the sum of all the ranks' targets.
namespace rt::mpi {
namespace detail {

/// Checks a collective, and runs it on a device whose memory a transport can reach.
inline Tensor issue(const Collective& collective, const Tensor& x, const Communicator& ranks) {
  const std::string_view op = collective.name();
  if (collective.reduce == Reduce::mean) {
    rt::detail::require_floating(rt::detail::join(op, " by mean"), x.dtype());
  }
  if (collective.root < 0 || collective.root >= ranks.size()) {
    fail(Code::invalid_argument, op, ": the root is ", collective.root, ", and the ranks are 0 to ",
         ranks.size() - 1);
  }
  const AbstractDevice& device = ranks.channel().device_for(op, x);
  const Scope scope = x.context().on(device);
  return exchange({collective, &ranks.channel(), &device}, x.to(device)).to(x.device());
}

/// The same along any axis.
inline Tensor issue_along(std::int64_t axis, const Collective& collective, const Tensor& x,
                          const Communicator& ranks) {
  const int index = rt::detail::checked_axis(collective.name(), axis, x.shape());
  if (collective.kind == Kind::reduce_scatter && x.size(index) % ranks.size() != 0) {
    fail(Code::invalid_argument, "reduce_scatter: axis ", axis, " of ", x.shape(),
         " does not split evenly between ", ranks.size(), " ranks; pad it");
  }
  if (index == 0) return issue(collective, x, ranks);
  const Axes swapped = rt::detail::all_axes(x.rank()).with(0, index).with(index, 0);
  return permute_dims(issue(collective, permute_dims(x, swapped), ranks), swapped);
}

/// A vector, map, tuple or adapted struct of tensors.
template <class T>
concept Collection = !std::convertible_to<const T&, Tensor>;

template <class Tree>
Tree issue_in_buckets(const Collective& collective, Tree tree, const Communicator& ranks) {
  const auto check_leaf = []<class Leaf>(Leaf& /*leaf*/) {
    static_assert(std::is_same_v<Leaf, Tensor> || std::is_const_v<Leaf>,
                  "only tensors travel: use ctx.scalar for a number, and read a variable");
  };
  rt::detail::walk(tree, check_leaf, [](std::size_t /*length*/) {});
  const std::vector<Tensor> results =
      in_buckets(rt::detail::tensors_of(tree), ranks.channel().options().bucket_bytes,
                 [&](const Tensor& x) { return issue(collective, x, ranks); });
  return rt::detail::with_tensors(std::move(tree), results);
}

}  // namespace detail

/// The ranks' tensors, combined element by element. The result keeps the dtype.
inline Tensor all_reduce(const Tensor& x, const Communicator& ranks, Reduce reduce = Reduce::sum) {
  return detail::issue({detail::Kind::all_reduce, reduce}, x, ranks);
}

/// The same for each tensor of a collection, such as a model's gradients. Small ones travel
/// together.
template <detail::Collection Tree = std::vector<Tensor>>
Tree all_reduce(Tree tensors, const Communicator& ranks, Reduce reduce = Reduce::sum) {
  return detail::issue_in_buckets({detail::Kind::all_reduce, reduce}, std::move(tensors), ranks);
}

/// The ranks' tensors, joined in order along `axis`. Scalars give a vector.
inline Tensor all_gather(const Tensor& x, const Communicator& ranks, std::int64_t axis = 0) {
  return detail::issue_along(axis, {detail::Kind::all_gather}, x.rank() > 0 ? x : reshape(x, {1}),
                             ranks);
}

/// This rank's part of `all_reduce(x)`, cut evenly along `axis`.
inline Tensor reduce_scatter(const Tensor& x, const Communicator& ranks,
                             Reduce reduce = Reduce::sum, std::int64_t axis = 0) {
  return detail::issue_along(axis, {detail::Kind::reduce_scatter, reduce}, x, ranks);
}

/// The tensor of the rank `root`. Of the others' tensors, only the dtype and the shape matter.
inline Tensor broadcast(const Tensor& x, const Communicator& ranks, int root = 0) {
  return detail::issue({.kind = detail::Kind::broadcast, .root = root}, x, ranks);
}

/// The same for each tensor of a collection. Small ones travel together.
template <detail::Collection Tree = std::vector<Tensor>>
Tree broadcast(Tree tensors, const Communicator& ranks, int root = 0) {
  return detail::issue_in_buckets({.kind = detail::Kind::broadcast, .root = root},
                                  std::move(tensors), ranks);
}

}  // namespace rt::mpi
