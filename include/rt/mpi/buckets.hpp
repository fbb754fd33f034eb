#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <rt/ops/manipulation.hpp>

namespace rt::mpi::detail {

/// Tensors of one dtype and device that travel together.
struct Bucket {
  std::vector<std::size_t> members;
  std::size_t bytes = 0;
};

/// Each tensor joins the first bucket that suits it and has room.
inline std::vector<Bucket> fill_buckets(std::span<const Tensor> tensors, std::size_t capacity) {
  std::vector<Bucket> buckets;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& x = tensors[i];
    auto bucket = std::ranges::find_if(buckets, [&](const Bucket& each) {
      const Tensor& first = tensors[each.members[0]];
      return first.dtype() == x.dtype() && first.device() == x.device() &&
             each.bytes + x.spec().bytes() <= capacity;
    });
    if (bucket == buckets.end()) bucket = buckets.emplace(bucket);
    bucket->members.push_back(i);
    bucket->bytes += x.spec().bytes();
  }
  return buckets;
}

/// `send(x)` for each tensor, with one call for a bucket. `send` works element by element.
template <class Send>
std::vector<Tensor> in_buckets(std::span<const Tensor> tensors, std::size_t capacity,
                               const Send& send) {
  std::vector<Tensor> results(tensors.size());
  for (const Bucket& bucket : fill_buckets(tensors, capacity)) {
    const Tensor& first = tensors[bucket.members[0]];
    if (bucket.members.size() == 1) {
      results[bucket.members[0]] = send(first);
      continue;
    }
    const Scope scope = first.context().on(first.device());
    std::vector<Tensor> parts;
    parts.reserve(bucket.members.size());
    for (const std::size_t i : bucket.members) {
      parts.push_back(reshape(tensors[i], {tensors[i].size()}));
    }
    const Tensor received = send(concat(parts));
    std::int64_t start = 0;
    for (const std::size_t i : bucket.members) {
      const std::int64_t stop = start + tensors[i].size();
      results[i] = reshape(slice(received, 0, start, stop), tensors[i].shape());
      start = stop;
    }
  }
  return results;
}

}  // namespace rt::mpi::detail
