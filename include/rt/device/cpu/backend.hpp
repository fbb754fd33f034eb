#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include <rt/compile/launch.hpp>
#include <rt/device/cpu/program.hpp>

namespace rt::cpu {

/// Untyped memory as elements, or elements as bytes.
template <class T>
T* as(void* memory) {
  return static_cast<T*>(memory);
}
template <class T>
const T* as(const void* memory) {
  return static_cast<const T*>(memory);
}

/// Where one stream stands in a block. Steps are in bytes; `column_step` counts for
/// `Stride::other`.
struct Cursor {
  std::byte* data;
  std::int64_t row_step;
  std::int64_t column_step;
};

/// The first index that a routine found outside its axis.
struct Fault {
  bool has_occurred = false;
  std::int64_t index = 0;
  std::int64_t size = 0;
};

/// Rows and columns of a launch, for one thread. Neither count is 0. A routine uses it up.
struct Block {
  std::int64_t rows;
  std::int64_t columns;
  std::byte* scratch;      ///< Aligned to 64 bytes.
  const Access* accesses;  ///< For indexed axes.
  Fault* fault;
  std::array<Cursor, max_streams> cursors;
};

/// A program that is ready to run.
class Routine {
 public:
  Routine() = default;
  Routine(const Routine&) = delete;
  Routine& operator=(const Routine&) = delete;
  virtual ~Routine() = default;

  virtual void run(Block& block) const noexcept = 0;
  [[nodiscard]] virtual std::size_t scratch_bytes() const = 0;
};

/// The columns of a matrix product are worked on in panels of this width.
constexpr std::int64_t panel_bytes = 64;
/// And its rows in strips of this height.
constexpr std::int64_t strip_rows = 6;

/// Up to `strip_rows` rows of a product, over `panels` panels. Steps are in bytes.
struct Strip {
  const std::byte* a;
  std::int64_t a_row_step;
  std::int64_t a_depth_step;
  const std::byte* b;
  std::int64_t b_depth_step;
  std::int64_t b_panel_step;
  std::byte* c;
  std::int64_t c_row_step;
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t panels;
  std::int64_t accumulates;  ///< Whether to add to `c`, or replace it.
};

using StripFunction = void (*)(const Strip*);

/// What makes the CPU's inner loops. Thread-safe.
template <class B>
concept Backend = std::default_initializable<B> && requires(B backend, const Program& program) {
  { backend.name() } -> std::convertible_to<std::string>;
  { backend.compile(program) } -> std::same_as<std::unique_ptr<Routine>>;
  { backend.strip_function(float32, strip_rows) } -> std::same_as<StripFunction>;
};

}  // namespace rt::cpu
