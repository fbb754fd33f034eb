#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include <rt/core/custom_kernel.hpp>
#include <rt/core/device.hpp>
#include <rt/core/dtype.hpp>
#include <rt/core/shape.hpp>

namespace rt {

class Tensor;

/// The primitives. Every op is one of them or a composition of them, and `primitive` describes
/// each. Brackets list what `Operation::ints` holds.
enum class Op : std::uint8_t {
  // Scalar primitives broadcast their inputs, which share one dtype.
  copy,     ///< A dense copy.
  cast,     ///< To `Operation::dtype`. Floats saturate into integers, with NaN as 0.
  bitcast,  ///< To `Operation::dtype`, of the same size.
  negative,
  abs,
  floor,
  ceil,
  round,  ///< Ties go to even.
  trunc,
  sqrt,
  exp,
  log,
  tanh,
  sin,
  cos,
  add,
  subtract,
  multiply,
  divide,   ///< Integers round down, and give 0 for a divisor of 0.
  fmod,     ///< The exact remainder, with the sign of the dividend.
  pow,      ///< Integers wrap. Their negative powers are 0, unless the base is 1 or -1.
  maximum,  ///< NaN if either is.
  minimum,
  bitwise_and,
  bitwise_or,
  bitwise_xor,
  shift_left,  ///< A count outside the dtype's width shifts every bit out.
  shift_right,
  threefry,  ///< (key, counter): 64 random bits from Threefry-2x32 with 20 rounds.
  equal,
  not_equal,
  less,
  less_equal,
  where,  ///< (bool condition, if true, if false)

  // Reductions [axes] accumulate in `Operation::dtype`, and keep each axis with size 1.
  sum,
  prod,
  max,
  min,

  // Views share their input's buffer.
  identity,
  stop_gradient,
  reshape,       ///< [shape] Copies if no strides can express it.
  broadcast_to,  ///< [shape]
  permute_dims,  ///< [axes]
  slice,         ///< [axis, start, count, step]
  window,        ///< [axis, size, step, dilation] Windows along the axis; a new last axis in each.

  iota,          ///< [size] 0, 1, 2 and so on, in int32 or int64.
  gather,        ///< [axis] (source, indices) The other axes broadcast.
  scatter_add,   ///< [axis] or [axis, Combine] (target, indices, updates) In index order.
  update_slice,  ///< [axis, start, count, step] (target, update)
  concat,        ///< [axis] Any number of inputs.
  matmul,        ///< The last two axes are the matrices; the others broadcast.
  transfer,      ///< [] To `Operation::device`; or [1], which leaves the copy as a mirror.
  random_key,    ///< The next key of the context's random sequence, as a number.
  composite,     ///< `Operation::composite`
  control,       ///< A branch, a loop or a custom gradient; see graph/control.hpp.

  // Only in graphs.
  parameter,
  capture,
  carried,
  constant,
  result,
  read_variable,
  assign_variable,

  // Only in kernels.
  load,
  store,
  fma,
  from_half,
  to_half,
};

enum class Family : std::uint8_t { scalar, comparison, reduction, view, other, internal };

/// The dtypes that a primitive takes.
enum class Domain : std::uint8_t { any, numeric, floating, integer, bitwise };

struct Primitive {
  Op op;
  std::string_view name;
  Family family;
  std::uint8_t arity;
  Domain domain = Domain::any;
};

namespace detail {

[[gnu::visibility("hidden")]] inline constexpr auto primitives = std::to_array<Primitive>({
    {Op::copy, "copy", Family::scalar, 1},
    {Op::cast, "cast", Family::scalar, 1},
    {Op::bitcast, "bitcast", Family::scalar, 1, Domain::numeric},
    {Op::negative, "negative", Family::scalar, 1, Domain::numeric},
    {Op::abs, "abs", Family::scalar, 1, Domain::numeric},
    {Op::floor, "floor", Family::scalar, 1, Domain::floating},
    {Op::ceil, "ceil", Family::scalar, 1, Domain::floating},
    {Op::round, "round", Family::scalar, 1, Domain::floating},
    {Op::trunc, "trunc", Family::scalar, 1, Domain::floating},
    {Op::sqrt, "sqrt", Family::scalar, 1, Domain::floating},
    {Op::exp, "exp", Family::scalar, 1, Domain::floating},
    {Op::log, "log", Family::scalar, 1, Domain::floating},
    {Op::tanh, "tanh", Family::scalar, 1, Domain::floating},
    {Op::sin, "sin", Family::scalar, 1, Domain::floating},
    {Op::cos, "cos", Family::scalar, 1, Domain::floating},
    {Op::add, "add", Family::scalar, 2, Domain::numeric},
    {Op::subtract, "subtract", Family::scalar, 2, Domain::numeric},
    {Op::multiply, "multiply", Family::scalar, 2, Domain::numeric},
    {Op::divide, "divide", Family::scalar, 2, Domain::numeric},
    {Op::fmod, "fmod", Family::scalar, 2, Domain::floating},
    {Op::pow, "pow", Family::scalar, 2, Domain::numeric},
    {Op::maximum, "maximum", Family::scalar, 2, Domain::numeric},
    {Op::minimum, "minimum", Family::scalar, 2, Domain::numeric},
    {Op::bitwise_and, "bitwise_and", Family::scalar, 2, Domain::bitwise},
    {Op::bitwise_or, "bitwise_or", Family::scalar, 2, Domain::bitwise},
    {Op::bitwise_xor, "bitwise_xor", Family::scalar, 2, Domain::bitwise},
    {Op::shift_left, "shift_left", Family::scalar, 2, Domain::integer},
    {Op::shift_right, "shift_right", Family::scalar, 2, Domain::integer},
    {Op::threefry, "threefry", Family::scalar, 2, Domain::integer},
    {Op::equal, "equal", Family::comparison, 2},
    {Op::not_equal, "not_equal", Family::comparison, 2},
    {Op::less, "less", Family::comparison, 2, Domain::numeric},
    {Op::less_equal, "less_equal", Family::comparison, 2, Domain::numeric},
    {Op::where, "where", Family::scalar, 3},
    {Op::sum, "sum", Family::reduction, 1},
    {Op::prod, "prod", Family::reduction, 1},
    {Op::max, "max", Family::reduction, 1},
    {Op::min, "min", Family::reduction, 1},
    {Op::identity, "identity", Family::view, 1},
    {Op::stop_gradient, "stop_gradient", Family::view, 1},
    {Op::reshape, "reshape", Family::view, 1},
    {Op::broadcast_to, "broadcast_to", Family::view, 1},
    {Op::permute_dims, "permute_dims", Family::view, 1},
    {Op::slice, "slice", Family::view, 1},
    {Op::window, "window", Family::view, 1},
    {Op::iota, "iota", Family::other, 0},
    {Op::gather, "gather", Family::other, 2},
    {Op::scatter_add, "scatter_add", Family::other, 3, Domain::numeric},
    {Op::update_slice, "update_slice", Family::other, 2},
    {Op::concat, "concat", Family::other, 0},
    {Op::matmul, "matmul", Family::other, 2, Domain::floating},
    {Op::transfer, "transfer", Family::other, 1},
    {Op::random_key, "random_key", Family::other, 0},
    {Op::composite, "composite", Family::other, 0},
    {Op::control, "control", Family::other, 0},
    {Op::parameter, "parameter", Family::internal, 0},
    {Op::capture, "capture", Family::internal, 0},
    {Op::carried, "carried", Family::internal, 0},
    {Op::constant, "constant", Family::internal, 0},
    {Op::result, "result", Family::internal, 1},
    {Op::read_variable, "read_variable", Family::internal, 0},
    {Op::assign_variable, "assign_variable", Family::internal, 1},
    {Op::load, "load", Family::internal, 0},
    {Op::store, "store", Family::internal, 1},
    {Op::fma, "fma", Family::internal, 3},
    {Op::from_half, "from_half", Family::internal, 1},
    {Op::to_half, "to_half", Family::internal, 1},
});

static_assert(
    [] {
      std::size_t index = 0;
      for (const Primitive& entry : primitives) {
        if (static_cast<std::size_t>(entry.op) != index++) return false;
      }
      return primitives.back().op == Op::to_half;
    }(),
    "the table follows the order of Op");

}  // namespace detail

constexpr const Primitive& primitive(Op op) {
  return detail::primitives.data()[static_cast<std::size_t>(op)];
}

constexpr bool is_elementwise(Op op) { return op <= Op::where; }
constexpr bool is_comparison(Op op) { return primitive(op).family == Family::comparison; }
constexpr bool is_reduction(Op op) { return primitive(op).family == Family::reduction; }
constexpr bool is_view(Op op) { return primitive(op).family == Family::view; }

inline std::string to_string(Op op) { return std::string(primitive(op).name); }

/// How a scatter joins an update to the element that is there. Saved functions hold these values.
enum class Combine : std::uint8_t { replace, add, multiply, max, min };

/// The inputs of an op, borrowed for the call.
using Inputs = std::span<const Tensor* const>;

struct Composite;

/// A primitive with its attributes.
struct Operation {
  Op op = Op::identity;
  DType dtype = float32;
  const Composite* composite = nullptr;
  const AbstractDevice* device = nullptr;  ///< If set, the op runs there whatever the scope.
  Dims ints{};

  [[nodiscard]] std::string_view name() const;
  /// The op's own kernel for a device, if it has one.
  [[nodiscard]] const CustomKernel* kernel_for(const AbstractDevice& runner) const;
  [[nodiscard]] bool has_effect() const;
  /// Of a `scatter_add`.
  [[nodiscard]] Combine combine() const {
    return ints.rank() > 1 ? static_cast<Combine>(ints[1]) : Combine::add;
  }

  friend bool operator==(const Operation&, const Operation&) = default;
};

/// What a gradient rule sees of one executed op.
struct Backward {
  const Operation& operation;
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;
  std::span<const Tensor> output_gradients;
};

/// An op beyond the primitives: a decomposition into other ops, kernels of its own for some types
/// of device, or both. It stays one named node on a tape and in a graph. A decomposition runs as
/// fused kernels, eagerly too. It must outlive the contexts that use it.
struct Composite {
  std::string_view name;
  /// Computes the outputs from the inputs alone: no captured tensors, variables or random draws.
  void (*decompose)(const Operation&, Inputs, std::span<Tensor> outputs) = nullptr;
  /// The gradient for one input, or an empty Tensor for zero. Without this rule, the
  /// decomposition is differentiated.
  Tensor (*gradient)(const Backward&, std::size_t input) = nullptr;
  std::size_t outputs = 1;
  /// Gives the dtypes and shapes that the kernels write, and throws for inputs that they refuse.
  void (*infer)(const Operation&, std::span<const Spec> inputs, std::span<Spec> outputs) = nullptr;
  /// A device that has one of these runs it, and any other the decomposition.
  std::span<const CustomKernel> kernels{};
  /// Whether the same operation works on a whole batch, given as one more first axis of each input
  /// and output. If so, `vmap` keeps the op, with its kernels and its rule.
  bool is_batchable = false;
  /// Whether it has one output, each element of which depends only on the same element of the
  /// inputs, which broadcast. `vmap` then applies the op itself to a batch, so it keeps its rule.
  bool is_elementwise = false;
  /// Whether its kernels do more than write their outputs, as a collective does. They then run
  /// once for each use, even an unused or empty one, in program order and on the calling thread or
  /// the async queue.
  bool has_effect = false;
};

namespace detail {

/// rt's own composites. Ops name them so, and only the context compiles ops/composites.hpp.
enum class Builtin : std::uint8_t {
  argmax,
  argmin,
  log_softmax,
  matmul,
  normal,
  relu,
  sigmoid,
  softmax,
  uniform
};

}  // namespace detail

inline std::string_view Operation::name() const {
  return composite != nullptr ? composite->name : primitive(op).name;
}

inline bool Operation::has_effect() const { return composite != nullptr && composite->has_effect; }

inline const CustomKernel* Operation::kernel_for(const AbstractDevice& runner) const {
  if (composite == nullptr) return nullptr;
  for (const CustomKernel& kernel : composite->kernels) {
    if (kernel.device_type == runner.type()) return &kernel;
  }
  return nullptr;
}

}  // namespace rt
