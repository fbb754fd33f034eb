#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include <rt/core/dtype.hpp>
#include <rt/core/hash.hpp>
#include <rt/core/primitive.hpp>
#include <rt/core/scalar.hpp>

namespace rt {

/// The most parameters that one kernel has.
constexpr std::size_t max_kernel_parameters = 24;

/// One step of a kernel, run for each element. Its position in `Kernel::code` names its value.
///
/// Besides the scalar primitives, `op` may be:
/// - `constant`: `bits`, zero-extended.
/// - `load` and `store(value)`: the current element of `parameter`.
/// - `iota`: the current element's offset into `parameter`, which has no memory behind it.
/// - `gather(index)` and `scatter_add(index, value)`: the element of `parameter` that lies an int64
///   `index` further along its indexed axis. A negative index counts from the end. The `bits` of a
///   `scatter_add` are the `Combine` that joins the value to that element.
/// - a reduction `(value)` over the launch's serial axes.
struct Instruction {
  Op op = Op::constant;
  DType dtype = float32;  ///< Of the result, or of the value that is stored.
  std::uint16_t parameter = 0;
  std::array<std::uint32_t, 3> args{};
  std::uint64_t bits = 0;

  [[nodiscard]] std::size_t arity() const {
    if (op == Op::gather) return 1;
    return op == Op::scatter_add ? 2 : primitive(op).arity;
  }
  std::span<std::uint32_t> inputs() { return {args.data(), arity()}; }
  [[nodiscard]] std::span<const std::uint32_t> inputs() const { return {args.data(), arity()}; }
  [[nodiscard]] bool writes() const { return op == Op::store || op == Op::scatter_add; }
  [[nodiscard]] Combine combine() const { return static_cast<Combine>(bits); }

  friend bool operator==(const Instruction&, const Instruction&) = default;
};

/// The unit of code generation: a loop body without its sizes and strides, which come with each
/// `Launch`. Every back end compiles the same kernels.
struct Kernel {
  enum class Kind : std::uint8_t {
    /// Independent elements; no axis is serial.
    map,
    /// Any number of reductions over the last axis, which alone is serial; the rest of the row may
    /// use their results. An output with stride 0 along the row takes one value for each row.
    rows,
    /// One reduction over any serial axes. The code ends with it and its store to the last
    /// parameter, which is dense and has stride 0 along those axes.
    reduce,
    /// Ends in a `scatter_add`. The one serial axis, if there is any, is walked in order.
    scatter,
  };

  enum class Role : std::uint8_t {
    input,
    literal,  ///< One element in host memory, valid only during the call to `launch`.
    counter,  ///< Read by `iota`. Its "address" is the first offset, and its elements are bytes.
    output,
  };

  struct Parameter {
    DType dtype = float32;
    Role role = Role::input;

    friend bool operator==(const Parameter&, const Parameter&) = default;
  };

  Kind kind = Kind::map;
  std::vector<Parameter> parameters;
  std::vector<Instruction> code;

  /// Whether it has indices to check.
  [[nodiscard]] bool is_indexed() const {
    bool indexed = false;
    for (const Instruction& step : code)
      indexed |= step.op == Op::gather || step.op == Op::scatter_add;
    return indexed;
  }

  friend bool operator==(const Kernel&, const Kernel&) = default;
};

/// The scalar primitive that a reduction repeats.
constexpr Op combiner_of(Op reduction) {
  switch (reduction) {
    case Op::sum: return Op::add;
    case Op::prod: return Op::multiply;
    case Op::max: return Op::maximum;
    default: return Op::minimum;
  }
}

/// The scalar primitive that a scatter applies to an element and its update, unless it replaces.
constexpr Op combiner_of(Combine combine) {
  switch (combine) {
    case Combine::add: return Op::add;
    case Combine::multiply: return Op::multiply;
    case Combine::max: return Op::maximum;
    default: return Op::minimum;
  }
}

/// The bits of the value that a reduction starts from.
inline std::uint64_t identity_of(Op reduction, DType dtype) {
  if (reduction == Op::sum || reduction == Op::prod) {
    return Scalar(reduction == Op::sum ? 0 : 1).to_bits(dtype);
  }
  if (is_floating(dtype)) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    return Scalar(reduction == Op::max ? -infinity : infinity).to_bits(dtype);
  }
  const std::uint64_t ones = ~std::uint64_t{} >> (64 - 8 * size_of(dtype));
  const std::uint64_t largest = is_signed_integer(dtype) ? ones >> 1 : ones;
  return reduction == Op::min ? largest : ones ^ largest;
}

namespace detail {

struct KernelHash {
  std::size_t operator()(const Instruction& step) const noexcept {
    std::uint64_t hash = hash_step(step.bits, step.parameter);
    hash = hash_step(
        hash, static_cast<std::uint64_t>(step.op) << 8 | static_cast<std::uint64_t>(step.dtype));
    for (const std::uint32_t arg : step.args) hash = hash_step(hash, arg);
    return hash;
  }

  std::size_t operator()(const Kernel& kernel) const noexcept {
    std::uint64_t hash = 0;
    for (const Instruction& step : kernel.code) hash = hash_step(hash, (*this)(step));
    return hash;
  }
};

}  // namespace detail
}  // namespace rt
