#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <rt/control/subset.hpp>
#include <rt/ops/indexing.hpp>
#include <rt/ops/reduction.hpp>
#include <rt/transforms/batch_rules.hpp>

namespace rt::detail {

/// Tensors, some of which are batched.
struct Batch {
  TensorList values;
  List<bool> is_batched;

  static Batch of(Tensors batched) {
    Batch all;
    for (const Tensor& value : batched) all.add(value, true);
    return all;
  }

  /// The members of `batched` are so, and no others.
  static Batch of(Tensors values, const Subset& batched) {
    Batch all;
    for (const Tensor& value : values) all.add(value, batched.has(all.values.size()));
    return all;
  }

  void add(Tensor value, bool batched) {
    values.push_back(std::move(value));
    is_batched.push_back(batched);
  }

  [[nodiscard]] Batch part(std::size_t first, std::size_t count) const {
    Batch some;
    for (std::size_t i = first; i < first + count; ++i) some.add(values[i], is_batched[i]);
    return some;
  }

  /// All of them, batched.
  [[nodiscard]] TensorList whole(std::int64_t size) const {
    TensorList all;
    for (const Tensor& value : values)
      all.push_back(is_batched[all.size()] ? value : repeated(value, size));
    return all;
  }

  /// All of them, with just the members of `batched` so. That takes in any that are already.
  [[nodiscard]] TensorList conformed(Subset& batched, std::int64_t size) const {
    batched.require([&](std::size_t i) { return i < values.size() && is_batched[i]; });
    TensorList all = values;
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (batched.has(i) && !is_batched[i]) all[i] = repeated(all[i], size);
    }
    return all;
  }
};

/// `chosen` where the batched bool `mask` holds, and else `other`.
inline Tensor select(const Tensor& mask, const Tensor& chosen, const Tensor& other) {
  return where(aligned(mask, chosen.rank() - 1), chosen, other);
}

/// Gives the elements that a body is not meant for the values of one that it is meant for, so that
/// they cannot fail, loop for ever or spoil a gradient.
inline Batch with_stand_ins(Batch batch, const Tensor& mask) {
  const Tensor active = reshape(argmax(astype(mask, int32)), {1});
  for (std::size_t i = 0; i < batch.values.size(); ++i) {
    Tensor& value = batch.values[i];
    if (batch.is_batched[i]) value = select(mask, value, take(stop_gradient(value), active));
  }
  return batch;
}

/// Of a mask that is not empty.

}  // namespace rt::detail
