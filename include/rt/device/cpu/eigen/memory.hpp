#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>

#include <rt/device/cpu/backend.hpp>
#include <rt/device/cpu/eigen/lanes.hpp>

/// Moves elements between memory and lanes. These touch exactly `count` elements of memory.
namespace rt::cpu::eigen {

/// A run of one stream's elements, and the lanes that go with it.
struct Traffic {
  std::byte* memory;
  std::int64_t step;  ///< In bytes.
  std::size_t count;
  void* lanes;
  // Only for gather and scatter_add:
  const void* indices;
  const Access* access;
  Fault* fault;
  Combine combine;

  [[nodiscard]] std::byte* element(std::size_t i) const {
    return detail::advance(memory, static_cast<std::int64_t>(i) * step);
  }

  /// The element that index `i` picks; null, with the fault noted, if there is none.
  [[nodiscard]] std::byte* indexed(std::size_t i, std::int64_t element_bytes) const {
    const std::optional<std::int64_t> place = fault->check(lane<std::int64_t>(indices, i), *access);
    return place ? element(i) + *place * element_bytes : nullptr;
  }
};

using TrafficFunction = void (*)(const Traffic&);

template <class T>
[[gnu::always_inline]] inline void set_lane(void* lanes, std::size_t index, T value) {
  std::memcpy(static_cast<std::byte*>(lanes) + index * sizeof(T), &value, sizeof(T));
}

/// Converts `count` adjacent elements.
template <class From, class To>
void convert_run(void* to, const void* from, std::size_t count) {
  if constexpr (sizeof(From) == sizeof(To)) {
    std::memcpy(to, from, count * sizeof(To));
  } else {
    const std::size_t whole = count / chunk * chunk;
    converter<From, To>(to, from, from, from, whole);
    for (std::size_t i = whole; i < count; ++i)
      set_lane(to, i, static_cast<To>(lane<From>(from, i)));
  }
}

template <class Stored, class Lane>
void load(const Traffic& run) {
  if (run.step == sizeof(Stored))
    return convert_run<Stored, Lane>(run.lanes, run.memory, run.count);
  for (std::size_t i = 0; i < run.count; ++i)
    set_lane<Lane>(run.lanes, i, lane<Stored>(run.element(i), 0));
}

template <class Stored, class Lane>
void store(const Traffic& run) {
  if (run.step == sizeof(Stored))
    return convert_run<Lane, Stored>(run.memory, run.lanes, run.count);
  for (std::size_t i = 0; i < run.count; ++i) {
    set_lane(run.element(i), 0, static_cast<Stored>(lane<Lane>(run.lanes, i)));
  }
}

template <class Stored, class Lane>
void gather(const Traffic& run) {
  for (std::size_t i = 0; i < run.count; ++i) {
    const std::byte* source = run.indexed(i, sizeof(Stored));
    set_lane<Lane>(run.lanes, i, source != nullptr ? lane<Stored>(source, 0) : Stored{});
  }
}

/// A gather whose index is the same along the row is a load from somewhere else.
template <class Stored, class Lane>
void gather_run(const Traffic& run) {
  Traffic moved = run;
  moved.memory = run.indexed(0, sizeof(Stored));
  if (moved.memory != nullptr) load<Stored, Lane>(moved);
}

template <class T>
[[gnu::always_inline]] inline T combined(Combine combine, T old, T update) {
  if (combine == Combine::add) [[likely]]
    return old + update;
  if (combine == Combine::multiply) return old * update;
  if (combine == Combine::replace) return update;
  return combine == Combine::max ? extreme<true>(old, update) : extreme<false>(old, update);
}

template <class T>
void scatter(const Traffic& run) {
  for (std::size_t i = 0; i < run.count; ++i) {
    std::byte* target = run.indexed(i, sizeof(T));
    if (target == nullptr) continue;
    set_lane(target, 0, combined(run.combine, lane<T>(target, 0), lane<T>(run.lanes, i)));
  }
}

template <class Lane>
void iota(const Traffic& run) {
  for (std::size_t i = 0; i < run.count; ++i) {
    set_lane(run.lanes, i, static_cast<Lane>(std::bit_cast<std::intptr_t>(run.element(i))));
  }
}

template <class Stored, class Lane>
TrafficFunction traffic_function(Op op, bool has_one_index) {
  if (op == Op::gather) return has_one_index ? gather_run<Stored, Lane> : gather<Stored, Lane>;
  return op == Op::load ? load<Stored, Lane> : store<Stored, Lane>;
}

/// The function for an instruction that touches a stream of dtype `stored`.
inline TrafficFunction traffic_function(const Instruction& step, DType stored, bool has_one_index) {
  using std::uint32_t;
  using std::uint64_t;
  const bool is_wide = lane_bytes(step.dtype) == 8;
  if (step.op == Op::iota) return is_wide ? iota<uint64_t> : iota<uint32_t>;
  if (step.op == Op::scatter_add) {
    if (is_floating(stored)) return is_wide ? scatter<double> : scatter<float>;
    // Only comparisons need the sign. Sums and products wrap without it.
    const bool compares = step.combine() == Combine::max || step.combine() == Combine::min;
    if (compares && is_signed_integer(stored))
      return is_wide ? scatter<std::int64_t> : scatter<std::int32_t>;
    return is_wide ? scatter<uint64_t> : scatter<uint32_t>;
  }
  switch (stored) {
    case int8: return traffic_function<std::int8_t, std::int32_t>(step.op, has_one_index);
    case int16: return traffic_function<std::int16_t, std::int32_t>(step.op, has_one_index);
    case uint8: return traffic_function<std::uint8_t, uint32_t>(step.op, has_one_index);
    case uint16: return traffic_function<std::uint16_t, uint32_t>(step.op, has_one_index);
    default:
      return is_wide ? traffic_function<uint64_t, uint64_t>(step.op, has_one_index)
                     : traffic_function<uint32_t, uint32_t>(step.op, has_one_index);
  }
}

}  // namespace rt::cpu::eigen
