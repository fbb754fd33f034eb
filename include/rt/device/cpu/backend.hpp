#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <rt/compile/product.hpp>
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

/// Where one stream stands in a block. Steps are in bytes; `column_step` counts unless
/// the stride is zero or one.
struct Cursor {
  std::byte* data;
  std::int64_t row_step;
  std::int64_t column_step;
};

/// The cursor of a parameter at an index of its launch. There may be no row axis, which is -1.
inline Cursor cursor_at(std::byte* data, const Access& access, const Dims& index,
                        std::int64_t bytes, int row_axis, int column_axis) {
  std::int64_t offset = 0;
  for (int axis = 0; axis < index.rank(); ++axis) offset += index[axis] * access.stride(axis);
  return {detail::advance(data, offset * bytes), row_axis < 0 ? 0 : access.stride(row_axis) * bytes,
          access.stride(column_axis) * bytes};
}

/// The first index that a routine found outside its axis.
struct Fault {
  bool has_occurred = false;
  std::int64_t index = 0;
  std::int64_t size = 0;

  /// How many elements further an index lies; nothing, with the fault noted, if it is outside.
  std::optional<std::int64_t> check(std::int64_t given, const Access& access) {
    const std::int64_t count = access.indexed_size;
    if (given >= -count && given < count) [[likely]] {
      return (given < 0 ? given + count : given) * access.indexed_stride;
    }
    if (!has_occurred) *this = {true, given, count};
    return std::nullopt;
  }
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
  Routine(const Routine&) = delete;
  Routine& operator=(const Routine&) = delete;
  virtual ~Routine() = default;

  void run(Block& block) const noexcept { entry_(&block, this); }
  [[nodiscard]] virtual std::size_t scratch_bytes() const = 0;

 protected:
  /// Not virtual, so that a call goes straight into generated code.
  using Entry = void (*)(Block*, const Routine*) noexcept;

  explicit Routine(Entry entry) : entry_(entry) {}

 private:
  Entry entry_;
};

using detail::panel_bytes;
/// The rows of a matrix product are worked on in strips of at most this height.
constexpr std::int64_t strip_rows = 6;
constexpr std::int64_t deepest_strip = 384;

/// Some rows of a product, over whole panels and then perhaps a partial one. Steps are in bytes.
struct Strip {
  std::array<const std::byte*, strip_rows> a;
  std::int64_t a_depth_step;
  const std::int64_t* a_offsets;  ///< In place of that step, unless it is null.
  const std::byte* b;
  std::int64_t b_depth_step;
  std::int64_t b_panel_step;
  std::byte* c;
  std::int64_t c_row_step;
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t panels;
  std::int64_t edge;         ///< The columns of the partial panel.
  std::int64_t accumulates;  ///< Whether to add to `c`, or replace it.
  /// What to prefetch, from the start of each panel, and how far to go with each step in depth.
  std::int64_t ahead;
  std::int64_t ahead_step;
  // What the tile may do to its sums before it stores them; see `Finish`.
  const std::byte* bias;
  std::uint64_t cap;
  std::uint8_t finish;  ///< The tile's own through the last of the depth, and until then 0.
  bool is_padded;       ///< Whether the partial panel of `b` may be read whole.
};

/// What all the strips have in common that one function is given.
struct Tile {
  DType dtype = float32;
  std::uint8_t rows = strip_rows;
  std::uint8_t edge = 0;    ///< That of the strips that have one.
  std::uint8_t chains = 1;  ///< The sums that take turns at the depth, where one would wait.
  bool is_listed = false;   ///< Whether `a` has offsets.
  bool is_padded = false;
  bool prefetches = false;
  std::uint8_t finish = 0;  ///< These bits:
  static constexpr std::uint8_t adds_bias = 1;
  static constexpr std::uint8_t rectifies = 2;
  static constexpr std::uint8_t caps = 4;

  friend bool operator==(const Tile&, const Tile&) = default;
};

using StripFunction = void (*)(const Strip*);

/// What makes the CPU's inner loops. Thread-safe.
template <class B>
concept Backend = std::default_initializable<B> && requires(B backend, const Program& program) {
  { backend.name() } -> std::convertible_to<std::string>;
  { backend.compile(program) } -> std::same_as<std::unique_ptr<Routine>>;
  { backend.strip_function(Tile{}) } -> std::same_as<StripFunction>;
};

}  // namespace rt::cpu
