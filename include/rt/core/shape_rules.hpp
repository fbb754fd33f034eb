#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include <rt/core/inline_vector.hpp>
#include <rt/core/layout.hpp>
#include <rt/core/primitive.hpp>
#include <rt/core/tensor.hpp>
#include <rt/core/variable.hpp>

/// The dtype and shape of each primitive's result. Eager and traced ops are checked here alike,
/// so that nothing after this point meets a malformed op.
namespace rt::detail {

constexpr bool is_in(Domain domain, DType dtype) {
  switch (domain) {
    case Domain::numeric: return dtype != bool_;
    case Domain::floating: return is_floating(dtype);
    case Domain::integer: return is_integer(dtype);
    case Domain::bitwise: return !is_floating(dtype);
    default: return true;
  }
}

inline void check_domain(Op op, DType dtype) {
  const Domain domain = primitive(op).domain;
  if (is_in(domain, dtype)) return;
  constexpr std::array wanted{"any", "a numeric", "a floating", "an integer", "a bool or integer"};
  fail(Code::invalid_argument, op, ": needs ", wanted.at(static_cast<std::size_t>(domain)),
       " dtype, and got ", dtype, "; convert it with astype");
}

inline void check_dtype(Op op, DType dtype, DType expected) {
  if (dtype != expected)
    fail(Code::invalid_argument, op, ": needs ", expected, ", and got ", dtype);
}

/// For what is accumulated: 32 bits or more.
inline void check_wide(Op op, DType dtype) { check_dtype(op, dtype, widened(dtype)); }

inline void check_attribute_count(const Operation& operation, int count) {
  if (operation.ints.rank() != count) {
    fail(Code::invalid_argument, operation.op, ": needs ", count, " integer attributes, and got ",
         operation.ints);
  }
}

/// The axis that `ints` begins with. Primitives take no negative axes.
inline int axis_attribute(const Operation& operation, const Shape& shape) {
  const std::int64_t axis = operation.ints[0];
  return checked_axis(operation.name(), axis < 0 ? shape.rank() : axis, shape);
}

inline DType elementwise_dtype(const Operation& operation, std::span<const DType> inputs) {
  const Op op = operation.op;
  const DType dtype = inputs.back();
  check_domain(op, dtype);
  for (std::size_t i = 0; i + 1 < inputs.size(); ++i) {
    check_dtype(op, inputs[i], op == Op::where && i == 0 ? bool_ : dtype);
  }
  if (op == Op::threefry) check_dtype(op, dtype, uint64);
  if (op == Op::bitcast &&
      (size_of(dtype) != size_of(operation.dtype) || operation.dtype == bool_)) {
    fail(Code::invalid_argument, "bitcast: ", dtype, " and ", operation.dtype,
         " are not numeric dtypes of one size");
  }
  if (op == Op::cast || op == Op::bitcast) return operation.dtype;
  return is_comparison(op) ? bool_ : dtype;
}

inline Spec elementwise_spec(const Operation& operation, Inputs inputs) {
  std::array<DType, 3> dtypes{};
  for (std::size_t i = 0; i < inputs.size(); ++i) dtypes.at(i) = inputs[i]->dtype();
  Spec spec{elementwise_dtype(operation, {dtypes.data(), inputs.size()}), inputs[0]->shape()};
  for (const Tensor* input : inputs.subspan(1)) {
    spec.shape = broadcast_shapes(operation.name(), spec.shape, input->shape());
  }
  return spec;
}

inline Spec reduction_spec(const Operation& operation, const Shape& input) {
  check_wide(operation.op, operation.dtype);
  const AxisSet axes = checked_axes(operation.name(), operation.ints, input);
  Spec spec{operation.dtype, input};
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (!contains(axes, axis)) continue;
    if (input[axis] == 0) {
      fail(Code::invalid_argument, operation.op, ": axis ", axis, " of the shape ", input,
           " is empty");
    }
    spec.shape[axis] = 1;
  }
  return spec;
}

inline Shape sliced_shape(const Operation& operation, const Shape& input) {
  check_attribute_count(operation, 4);
  const int axis = axis_attribute(operation, input);
  const std::int64_t size = input[axis];
  const std::int64_t start = operation.ints[1];
  const std::int64_t count = operation.ints[2];
  const std::int64_t step = operation.ints[3];
  const auto inside = [&] {
    if (count < 0 || step == 0 || start < 0 || start >= size) return false;
    return count - 1 <= (step > 0 ? (size - 1 - start) / step : -(start / step));
  };
  if (count != 0 && !inside()) {
    fail(Code::invalid_argument, operation.op, ": ", count, " elements from ", start,
         " in steps of ", step, " do not lie in axis ", axis, " of the shape ", input);
  }
  return input.with(axis, count);
}

inline Shape windowed_shape(const Operation& operation, const Shape& input) {
  check_attribute_count(operation, 4);
  const int axis = axis_attribute(operation, input);
  const Dims& ints = operation.ints;
  if (ints[1] < 1 || ints[2] < 1 || ints[3] < 1 || input[axis] == 0 ||
      ints[1] - 1 > (input[axis] - 1) / ints[3]) {
    fail(Code::invalid_argument, "sliding_window: the size, step and dilation ", ints.range(1, 4),
         " must be positive, and one window must fit in axis ", axis, " of the shape ", input);
  }
  return Layout::dense(input).windowed(ints).shape;
}

inline void check_broadcasts_to(Op op, const Shape& shape, const Shape& target) {
  if (broadcast_shapes(primitive(op).name, shape, target) != target) {
    fail(Code::invalid_argument, op, ": the shape ", shape, " does not broadcast to ", target);
  }
}

inline Shape view_shape(const Operation& operation, const Shape& input) {
  const Dims& ints = operation.ints;
  switch (operation.op) {
    case Op::reshape:
      check_shape("reshape", ints);
      if (ints.product() != input.product()) {
        fail(Code::invalid_argument, "reshape: the shape ", input, " has ", input.product(),
             " elements, and ", ints, " has ", ints.product());
      }
      return ints;
    case Op::broadcast_to:
      check_shape("broadcast_to", ints);
      check_broadcasts_to(operation.op, input, ints);
      return ints;
    case Op::permute_dims: {
      bool is_permutation = ints.rank() == input.rank();
      for (const std::int64_t axis : ints) is_permutation = is_permutation && axis >= 0;
      if (!is_permutation) {
        fail(Code::invalid_argument, "permute_dims: ", ints, " does not list each axis of ", input);
      }
      checked_axes("permute_dims", ints, input);
      return Layout::dense(input).permuted(ints).shape;
    }
    case Op::slice: return sliced_shape(operation, input);
    case Op::window: return windowed_shape(operation, input);
    default: return input;
  }
}

/// The shape that gather and scatter_add walk over.
inline Shape indexed_shape(const Operation& operation, const Shape& data, const Spec& indices) {
  const Dims& ints = operation.ints;
  const bool combines = operation.op == Op::scatter_add && ints.rank() > 1 && ints[1] >= 0 &&
                        ints[1] <= static_cast<std::int64_t>(Combine::min);
  check_attribute_count(operation, combines ? 2 : 1);
  if (!is_integer(indices.dtype)) {
    fail(Code::invalid_argument, operation.op, ": indices need an integer dtype, and got ",
         indices.dtype);
  }
  if (indices.shape.rank() != data.rank()) {
    fail(Code::invalid_argument, operation.op, ": the indices ", indices.shape, " and the data ",
         data, " differ in rank");
  }
  const int axis = axis_attribute(operation, data);
  return broadcast_shapes(operation.name(), data.with(axis, indices.shape[axis]), indices.shape);
}

inline Spec scatter_spec(const Operation& operation, Inputs inputs) {
  const Spec& target = inputs[0]->spec();
  check_wide(operation.op, target.dtype);
  check_dtype(operation.op, inputs[2]->dtype(), target.dtype);
  const Shape walked = indexed_shape(operation, target.shape, inputs[1]->spec());
  const int axis = axis_attribute(operation, target.shape);
  check_shape(operation.name(), walked);
  check_broadcasts_to(operation.op, walked.with(axis, 1), target.shape.with(axis, 1));
  check_broadcasts_to(operation.op, inputs[2]->shape(), walked);
  return target;
}

inline Shape matmul_shape(const Shape& a, const Shape& b) {
  if (a.rank() < 2 || b.rank() < 2) {
    fail(Code::invalid_argument, "matmul: ", a, " by ", b, ": an operand has too few axes");
  }
  if (a.back() != b[b.rank() - 2]) {
    fail(Code::invalid_argument, "matmul: ", a, " by ", b,
         ": the inner sizes differ; transpose one operand?");
  }
  if (a.back() == 0) fail(Code::invalid_argument, "matmul: the primitive needs an inner size");
  Shape shape = broadcast_shapes("matmul", a.range(0, a.rank() - 2), b.range(0, b.rank() - 2));
  shape.push_back(a[a.rank() - 2]);
  shape.push_back(b.back());
  return shape;
}

inline Spec concat_spec(const Operation& operation, Inputs inputs) {
  check_attribute_count(operation, 1);
  const Spec& first = inputs[0]->spec();
  const int axis = axis_attribute(operation, first.shape);
  Spec spec{first.dtype, first.shape.with(axis, 0)};
  for (const Tensor* input : inputs) {
    check_dtype(operation.op, input->dtype(), first.dtype);
    if (input->rank() != first.shape.rank() ||
        input->shape().with(axis, 0) != first.shape.with(axis, 0)) {
      fail(Code::invalid_argument, "concat: the shapes ", first.shape, " and ", input->shape(),
           " differ on another axis than ", axis);
    }
    spec.shape[axis] += input->shape()[axis];
    check_shape("concat", spec.shape);
  }
  return spec;
}

inline Spec other_spec(const Operation& operation, Inputs inputs) {
  const Op op = operation.op;
  if (op == Op::random_key) return {uint64, {}};
  if (op == Op::concat) return concat_spec(operation, inputs);
  if (op == Op::iota) {
    check_attribute_count(operation, 1);
    if (operation.dtype != int32) check_dtype(op, operation.dtype, int64);
    return {operation.dtype, operation.ints};
  }
  const Spec& first = inputs[0]->spec();
  check_domain(op, first.dtype);
  const bool is_placed = !inputs[0]->is_literal() && !inputs.back()->is_literal();
  if (!is_placed && op != Op::scatter_add && op != Op::update_slice) {
    fail(Code::invalid_argument, op, ": needs tensors, and got a C++ number");
  }
  switch (op) {
    case Op::gather: return {first.dtype, indexed_shape(operation, first.shape, inputs[1]->spec())};
    case Op::scatter_add: return scatter_spec(operation, inputs);
    case Op::update_slice:
      check_dtype(op, inputs[1]->dtype(), first.dtype);
      check_broadcasts_to(op, inputs[1]->shape(), sliced_shape(operation, first.shape));
      return first;
    case Op::matmul:
      check_wide(op, first.dtype);
      check_dtype(op, inputs[1]->dtype(), first.dtype);
      return {first.dtype, matmul_shape(first.shape, inputs[1]->shape())};
    default:
      if (operation.device == nullptr) fail(Code::invalid_argument, op, ": needs a device");
      return first;
  }
}

inline bool is_well_formed(const Operation& operation, std::size_t inputs, std::size_t outputs) {
  if (operation.op == Op::control) {
    return operation.composite != nullptr && operation.composite->decompose == nullptr &&
           operation.composite->infer == nullptr && outputs == operation.composite->outputs;
  }
  if (const Composite* composite = operation.composite) {
    bool is_defined =
        composite->kernels.empty() ? composite->decompose != nullptr : composite->infer != nullptr;
    for (const CustomKernel& kernel : composite->kernels) is_defined &= kernel.run != nullptr;
    return operation.op == Op::composite && is_defined && outputs > 0 &&
           outputs == composite->outputs;
  }
  const Primitive& entry = primitive(operation.op);
  return entry.family != Family::internal && operation.op != Op::composite &&
         (operation.op == Op::concat ? inputs > 0 : inputs == entry.arity) && outputs == 1;
}

inline void check_arity(const Operation& operation, std::size_t inputs, std::size_t outputs) {
  if (is_well_formed(operation, inputs, outputs)) return;
  const Primitive& entry = primitive(operation.op);
  if (const Composite* composite = operation.composite) {
    fail(Code::invalid_argument, composite->name,
         ": needs Op::composite, a decomposition or kernels with `infer`, and places for its ",
         composite->outputs, " outputs; got ", operation.op, " and ", outputs);
  }
  if (entry.family == Family::internal || operation.op == Op::composite) {
    fail(Code::invalid_argument, operation.op, ": not an op that a context executes");
  }
  fail(Code::invalid_argument, operation.op, ": takes ", entry.arity,
       " inputs and has 1 output; got ", inputs, " and ", outputs);
}

/// The trace to check a value against, in one that can capture from the traces around it. Those are
/// older, and check what it captures in their turn.
constexpr std::uint64_t seen_from(std::uint64_t trace, std::uint64_t of_value) {
  return of_value < trace ? of_value : trace;
}

/// Whether a context of `runtime`, recording `trace` or running eagerly, can use a tensor.
inline bool is_usable(const TensorState& tensor, const Runtime& runtime, std::uint64_t trace) {
  return tensor.runtime == &runtime && (tensor.symbol.trace == 0 || tensor.symbol.trace == trace);
}

inline void check_usable(std::string_view op, const TensorState& tensor, const Runtime& runtime,
                         std::uint64_t trace) {
  if (is_usable(tensor, runtime, trace)) return;
  if (tensor.runtime != &runtime) {
    fail(Code::invalid_argument, op, ": the tensor ", tensor.spec,
         " belongs to another context; copy its elements over with to_vector");
  }
  fail(Code::failed_precondition, op, ": the tensor ", tensor.spec,
       " is traced, so it has no elements and exists only inside its jitted function; "
       "return it from that function, keep state in a Variable, and branch or loop on it with "
       "rt::cond or rt::while_loop");
}

/// The same for a variable.
inline void check_usable(const VariableState& variable, const Runtime& runtime,
                         std::uint64_t trace) {
  if (&*variable.runtime != &runtime) {
    fail(Code::invalid_argument, "the variable ", variable.spec, " belongs to another context");
  }
  if (variable.trace != 0 && variable.trace != trace) {
    fail(Code::failed_precondition, "the variable ", variable.spec,
         " was made while a function was traced, and exists only inside it; make it before the "
         "call");
  }
}

/// The results of an op's own kernels.
inline List<Spec> inferred_specs(const Operation& operation, Inputs inputs) {
  List<Spec> given;
  for (const Tensor* input : inputs) given.push_back(input->spec());
  List<Spec> results(operation.composite->outputs);
  operation.composite->infer(operation, given, results);
  for (const Spec& result : results) check_shape(operation.name(), result.shape);
  return results;
}

/// Where an op that runs on `device` needs an input to be.
inline const AbstractDevice& home_of_input(const Operation& operation, std::size_t input,
                                           const AbstractDevice& device) {
  const CustomKernel* kernel = operation.kernel_for(device);
  // NOLINTNEXTLINE(*-const-ref-from-parameter): a device is never a temporary
  return kernel != nullptr ? device.home(kernel->input(input)) : device;
}

/// The result of any primitive but a composite.
inline Spec result_spec(const Operation& operation, Inputs inputs) {
  Spec spec;
  switch (primitive(operation.op).family) {
    case Family::scalar:
    case Family::comparison: spec = elementwise_spec(operation, inputs); break;
    case Family::reduction: spec = reduction_spec(operation, inputs[0]->shape()); break;
    case Family::view:
      spec = {inputs[0]->dtype(), view_shape(operation, inputs[0]->shape())};
      break;
    default: spec = other_spec(operation, inputs); break;
  }
  check_shape(operation.name(), spec.shape);
  return spec;
}

}  // namespace rt::detail
