#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <new>
#include <span>
#include <utility>
#include <vector>

#include <rt/ops/indexing.hpp>
#include <rt/ops/kernel_tasks.hpp>

/// Stable sorting of unsigned keys, which every dtype and order comes down to: by radix on the CPU,
/// and by a merging network on other devices.
namespace rt::detail {

/// Finds the smallest keys of one row after another.
template <class Key>
class RowSorter {
 public:
  /// Writes the places of the `order.size()` smallest keys, in order.
  void sort(std::span<const Key> keys, std::span<std::int64_t> order) {
    constexpr std::size_t longest_for_insertion = 40;
    constexpr std::size_t least_share_for_radix = 16;
    if (keys.size() > least_share_for_radix * order.size()) {
      select(keys, order.size());
    } else {
      load(keys);
      keys.size() <= longest_for_insertion ? sort_by_insertion() : sort_by_radix();
    }
    for (std::size_t i = 0; i < order.size(); ++i)
      order[i] = static_cast<std::int64_t>(items_[i].second);
  }

 private:
  using Item = std::pair<Key, Key>;  // A key and its place.

  void load(std::span<const Key> keys) {
    items_.resize(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i) items_[i] = {keys[i], static_cast<Key>(i)};
  }

  /// Keeps the `count` smallest so far in a heap, which most keys never enter.
  void select(std::span<const Key> keys, std::size_t count) {
    load(keys.first(count));
    std::ranges::make_heap(items_);
    for (std::size_t i = count; i < keys.size(); ++i) {
      if (keys[i] >= items_.front().first) continue;
      std::ranges::pop_heap(items_);
      items_.back() = {keys[i], static_cast<Key>(i)};
      std::ranges::push_heap(items_);
    }
    std::ranges::sort_heap(items_);
  }

  void sort_by_insertion() {
    for (std::size_t i = 1; i < items_.size(); ++i) {
      const Item item = items_[i];
      std::size_t hole = i;
      for (; hole > 0 && items_[hole - 1].first > item.first; --hole)
        items_[hole] = items_[hole - 1];
      items_[hole] = item;
    }
  }

  /// Sorts by the distance from the least key, one byte at a time from the lowest. Bytes that all
  /// distances share are skipped.
  void sort_by_radix() {
    Key least = items_[0].first;
    for (const Item& item : items_) least = std::min(least, item.first);
    Key varying = 0;
    for (Item& item : items_) varying |= item.first -= least;
    spare_.resize(items_.size());
    for (std::size_t shift = 0; shift < 8 * sizeof(Key); shift += 8) {
      if ((varying >> shift & 255) == 0) continue;
      std::array<std::size_t, 256> starts{};
      const auto start_of = [&](const Item& item) -> std::size_t& {
        return starts.data()[item.first >> shift & 255];
      };
      for (const Item& item : items_) ++start_of(item);
      for (std::size_t next = 0; std::size_t& start : starts) next += std::exchange(start, next);
      for (const Item& item : items_) spare_[start_of(item)++] = item;
      items_.swap(spare_);
    }
  }

  std::vector<Item> items_;
  std::vector<Item> spare_;
};

template <class Key>
void sort_rows(const KernelCall& call) {
  const std::span<const Key> keys = call.input<Key>(0);
  const std::span<std::int64_t> order = call.output<std::int64_t>(0);
  const Spec& spec = call.inputs[0].spec;
  const auto length = static_cast<std::size_t>(spec.shape.back());
  const auto count = static_cast<std::size_t>(call.operation.ints[0]);
  std::vector<RowSorter<Key>> sorters(call.workers.size());
  std::atomic<bool> lacks_memory = false;
  const auto sort_row = [&](std::size_t row, std::size_t worker) {
    try {
      sorters[worker].sort(keys.subspan(row * length, length), order.subspan(row * count, count));
    } catch (const std::bad_alloc&) {
      lacks_memory = true;
    }
  };
  for_each_item(call.workers, order.size() / count, length + 8 * count, sort_row);
  if (lacks_memory) fail(Code::resource_exhausted, "argsort: no host memory to sort ", spec);
}

inline void sort_keys_on_cpu(const KernelCall& call) {
  call.inputs[0].spec.dtype == uint32 ? sort_rows<std::uint32_t>(call)
                                      : sort_rows<std::uint64_t>(call);
}

/// Keys with the places that they came from, which break ties.
struct PlacedKeys {
  Tensor keys;
  Tensor places;

  /// Sees them as [blocks, length, runs], and orders each with its mirror image in the block.
  void exchange(std::int64_t length, std::int64_t runs) {
    keys = reshape(keys, {-1, length, runs});
    places = reshape(places, keys.shape());
    const Tensor other_keys = flip(keys, 1);
    const Tensor other_places = flip(places, 1);
    const Tensor is_larger = (keys > other_keys) | ((keys == other_keys) & (places > other_places));
    const Tensor stays = is_larger ^ (positions(keys, 1, places.dtype()) < length / 2);
    keys = where(stays, keys, other_keys);
    places = where(stays, places, other_places);
  }

  /// Sees them as [rows, length, runs], and drops all but the start of each run.
  void shorten(std::int64_t length, std::int64_t runs, std::int64_t kept) {
    for (Tensor* x : {&keys, &places}) *x = slice(reshape(*x, {-1, length, runs}), 1, 0, kept);
  }
};

/// Each row is a matrix whose columns are sorted runs. Doubling its height interleaves pairs of
/// runs, and one block of the balanced merging network sorts those.
inline void sort_keys_by_network(const Operation& op, Inputs inputs, std::span<Tensor> order) {
  const Tensor& keys = *inputs[0];
  AbstractContext& context = keys.context();
  const std::int64_t count = op.ints[0];
  const Shape shape = keys.shape().with(-1, count);
  if (shape.product() == 0) {
    order[0] = context.zeros(shape, int64);
    return;
  }
  const auto power_of_two = [](std::int64_t least) {
    return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(least)));
  };
  const std::int64_t width = power_of_two(keys.size(-1));
  const std::int64_t longest = power_of_two(count);
  const Tensor rows = reshape(keys, {-1, keys.size(-1)});
  const Scalar largest = keys.dtype() == uint32 ? UINT32_MAX : UINT64_MAX;
  const Tensor filler = context.full({rows.size(0), width - rows.size(1)}, largest, keys.dtype());
  PlacedKeys all{filler.size() == 0 ? rows : concat({rows, filler}, 1),
                 broadcast_to(context.arange(width, index_dtype(width)), {rows.size(0), width})};
  std::int64_t length = 1;
  for (std::int64_t runs = width / 2; runs > 0; runs /= 2) {
    for (std::int64_t block = 2 * length; block > 1; block /= 2) all.exchange(block, runs);
    if (length == longest) all.shorten(2 * length, runs, length);
    length = std::min(2 * length, longest);
  }
  all.shorten(length, 1, count);
  order[0] = astype(reshape(all.places, shape), int64);
}

/// [count] The int64 places of the smallest uint32 or uint64 keys along the last axis, in order.
/// The dtype of the keys must hold every place too.
inline const Composite& sort_keys_op() {
  static constexpr std::array kernels{CustomKernel{"CPU", sort_keys_on_cpu}};
  static constexpr Composite op{
      .name = "argsort",
      .decompose = sort_keys_by_network,
      .infer =
          [](const Operation& sort, std::span<const Spec> keys, std::span<Spec> order) {
            order[0] = {int64, keys[0].shape.with(-1, sort.ints[0])};
          },
      .kernels = kernels,
      .is_batchable = true};
  return op;
}

}  // namespace rt::detail
