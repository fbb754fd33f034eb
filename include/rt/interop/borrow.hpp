#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <ranges>
#include <utility>

#include <rt/core/context.hpp>
#include <rt/core/layout.hpp>
#include <rt/interop/streams.hpp>
#include <rt/io/bytes.hpp>

/// Tensors on the application's memory. See docs/interop.md.
namespace rt {

struct BorrowOptions {
  /// In elements, and perhaps zero or negative. Row-major if there are none.
  Strides strides{};
  /// Whose memory it is. The CPU if null.
  const AbstractDevice* device = nullptr;
  /// For a device's memory, the stream whose work so far writes it.
  std::optional<Stream> stream{};
  /// Runs exactly once, even if `borrow` throws: on any thread, after the last handle has gone and
  /// all work that reads the memory is done. It may drop tensors, but must not throw or run ops.
  std::function<void()> deleter{};
  /// Promises that the memory stays, unchanged, until the deleter runs. It can then be mirrored,
  /// kept by a variable and read by async ops, like rt's own.
  bool is_constant = false;
};

namespace detail {

/// The elements that a layout reaches, counted from its first.
struct Reach {
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
};

/// For a shape that is not empty.
inline Reach checked_reach(const Shape& shape, const Strides& strides) {
  constexpr std::int64_t farthest = std::int64_t{1} << 59;
  Reach reach;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    std::int64_t distance = 0;
    std::int64_t& end = strides[axis] < 0 ? reach.lowest : reach.highest;
    if (__builtin_mul_overflow(shape[axis] - 1, strides[axis], &distance) ||
        __builtin_add_overflow(end, distance, &end) || reach.lowest < -farthest ||
        reach.highest >= farthest + reach.lowest) {
      fail(Code::invalid_argument, "borrow: the shape ", shape, " with the strides ", strides,
           " overflows the limit of 2^59 elements");
    }
  }
  return reach;
}

/// An axis of size 1 gets its row-major stride, since producers leave anything there.
inline Layout checked_layout(const Shape& shape, const Strides& strides) {
  check_shape("borrow", shape);
  Layout layout = Layout::dense(shape);
  if (!strides.empty() && strides.rank() != shape.rank()) {
    fail(Code::invalid_argument, "borrow: the strides ", strides, " do not suit the shape ", shape,
         "; give one for each axis, or none");
  }
  for (int axis = 0; axis < strides.rank(); ++axis) {
    if (shape[axis] != 1) layout.strides[axis] = strides[axis];
  }
  return layout;
}

/// Runs a deleter when it goes. Null for none.
inline std::shared_ptr<const void> keeper_of(std::function<void()> deleter) {
  if (!deleter) return nullptr;
  static constexpr bool anything_but_null = true;
  return {&anything_but_null, [run = std::move(deleter)](const void*) { run(); }};
}

/// `keeper` stands for the options' deleter. `available` bounds the elements from `data` on.
inline Tensor borrow(AbstractContext& context, const void* data, const Spec& spec,
                     const BorrowOptions& options, std::shared_ptr<const void> keeper,
                     std::optional<std::size_t> available = {}) {
  const AbstractDevice& device =
      options.device != nullptr ? context.own(*options.device) : context.device("CPU");
  check_addressable("borrow", device);
  Layout layout = checked_layout(spec.shape, options.strides);
  const std::int64_t size = spec.shape.product();
  if (available && options.strides.empty() && std::cmp_not_equal(*available, size)) {
    fail(Code::invalid_argument, "borrow: ", *available, " values do not fill the shape ",
         spec.shape, ", which holds ", size);
  }
  Runtime& runtime = context.runtime();
  if (size == 0) return runtime.allocate(spec, device);

  const auto [lowest, highest] = checked_reach(layout.shape, layout.strides);
  if (available && (lowest < 0 || std::cmp_greater_equal(highest, *available))) {
    fail(Code::out_of_range, "borrow: the shape ", spec.shape, " with the strides ",
         options.strides, " reaches elements ", lowest, " to ", highest, " of ", *available);
  }
  if (data == nullptr || !is_aligned(data, spec.dtype)) {
    fail(Code::invalid_argument, "borrow: the address of ", spec,
         " is null, or not a multiple of the ", size_of(spec.dtype), " bytes of an element");
  }
  if (options.stream) device_waits_for(device, *options.stream);
  layout.offset = -lowest;
  const Buffer buffer{{spec.dtype, {highest - lowest + 1}},
                      std::bit_cast<std::byte*>(data) + lowest * size_of(spec.dtype)};
  Tensor tensor = runtime.adopt(buffer, layout, device, std::move(keeper));
  if (!options.is_constant) runtime.expose(tensor);
  return tensor;
}

template <class Range>
concept ElementRange = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
                       Element<std::ranges::range_value_t<Range>>;

template <ElementRange Range>
Tensor borrow_range(AbstractContext& context, Range& values, const Shape& shape,
                    const BorrowOptions& options, std::shared_ptr<const void> keeper) {
  return borrow(context, std::ranges::data(values),
                {dtype_of<std::ranges::range_value_t<Range>>(), shape}, options, std::move(keeper),
                std::ranges::size(values));
}

}  // namespace detail

/// A tensor on memory that rt neither copies nor writes; `data` is the element at index 0. The
/// application may write it between ops: each op sees the elements as they are when it is called.
[[nodiscard]] inline Tensor borrow(AbstractContext& context, const void* data, const Spec& spec,
                                   BorrowOptions options = {}) {
  return detail::borrow(context, data, spec, options,
                        detail::keeper_of(std::move(options.deleter)));
}

template <Element T>
[[nodiscard]] Tensor borrow(AbstractContext& context, const T* data, const Shape& shape,
                            BorrowOptions options = {}) {
  return borrow(context, data, Spec{dtype_of<T>(), shape}, std::move(options));
}

/// The same for a span, or a container that is no temporary, whose bounds are checked.
template <detail::ElementRange Range>
  requires std::ranges::borrowed_range<Range>
[[nodiscard]] Tensor borrow(AbstractContext& context, Range&& values, const Shape& shape,
                            BorrowOptions options = {}) {
  return detail::borrow_range(context, values, shape, options,
                              detail::keeper_of(std::move(options.deleter)));
}

/// A tensor that owns a container, such as a vector that is moved in.
template <detail::ElementRange Container>
  requires(!std::ranges::borrowed_range<Container>)
[[nodiscard]] Tensor adopt(AbstractContext& context, Container&& values, const Shape& shape) {
  const auto owned = std::make_shared<Container>(std::forward<Container>(values));
  return detail::borrow_range(context, *owned, shape, {.is_constant = true}, owned);
}

}  // namespace rt
