#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include <rt/api.hpp>
#include <rt/control/closure.hpp>
#include <rt/io/own_network_composites.hpp>
#include <rt/io/printable.hpp>
#include <rt/ops/convolution_parts.hpp>
#include <rt/ops/cumulative.hpp>
#include <rt/ops/key_sort.hpp>
#include <rt/ops/pooling.hpp>
#include <rt/ops/searching.hpp>
#include <rt/transforms/custom_gradient.hpp>

/// rt's own composites in a saved function: their names, and what they may be given.
namespace rt::detail::saved {

/// A decomposition trusts the function that issues its op, so `accepts` checks what that would.
struct OwnComposite {
  std::string_view name;
  const Composite& (*get)(const Runtime&);
  std::size_t inputs;
  bool (*accepts)(const Operation&, Tensors);
};

namespace own {

template <Builtin Which>
const Composite& built_in(const Runtime& runtime) {
  return runtime.composite(Which);
}

inline const Composite& read_of(const Runtime& /*runtime*/) { return read_of_op; }
template <const Composite& (*Get)()>
const Composite& named_by(const Runtime& /*runtime*/) {
  return Get();
}

inline bool anything(const Operation& /*op*/, Tensors /*x*/) { return true; }
inline bool floats(const Operation& /*op*/, Tensors x) { return is_floating(x[0].dtype()); }
inline bool an_axis(const Operation& op, Tensors x) {
  return op.ints.rank() == 1 && op.ints[0] >= 0 && op.ints[0] < x[0].rank();
}
inline bool floats_and_an_axis(const Operation& op, Tensors x) {
  return floats(op, x) && an_axis(op, x);
}
inline bool a_key(const Operation& op, Tensors x) {
  check_shape(op.name(), op.ints);
  return is_floating(op.dtype) && x[0].spec() == Spec{uint64, {}};
}
inline bool matrices(const Operation& /*op*/, Tensors x) {
  return x[0].dtype() == x[1].dtype() && x[0].dtype() != bool_ && x[0].rank() >= 2 &&
         x[1].rank() >= 2 && x[0].size(-1) == x[1].size(-2);
}
inline bool a_mask(const Operation& op, Tensors x) {
  check_shape(op.name(), op.ints);
  return op.ints.rank() == 1 && x[0].dtype() == bool_ && x[0].rank() == 1;
}
inline bool keys_and_a_count(const Operation& op, Tensors x) {
  return x[0].rank() > 0 &&
         (x[0].dtype() == uint64 || (x[0].dtype() == uint32 && x[0].size(-1) <= UINT32_MAX)) &&
         op.ints.rank() == 1 && op.ints[0] >= 0 && op.ints[0] <= x[0].size(-1);
}
inline bool totals_and_an_axis(const Operation& op, Tensors x) {
  return (x[0].dtype() == float32 || size_of(x[0].dtype()) == 8) && op.ints.rank() == 1 &&
         op.ints[0] < 0 && op.ints[0] >= -x[0].rank();
}
inline bool a_vector_and_a_side(const Operation& op, Tensors x) {
  return x[0].rank() == 1 && x[0].dtype() == x[1].dtype() && size_of(x[0].dtype()) >= 4 &&
         (op.ints == Dims{0} || op.ints == Dims{1});
}
inline bool one_spec(const Operation& /*op*/, Tensors x) { return x[0].spec() == x[1].spec(); }
inline bool a_sweep(const Operation& op, Tensors x) {
  return x[0].dtype() != bool_ && Sweep::unpacked(op.ints).is_fitted_to(x[0].shape());
}
template <bool IsTransposed>
bool filters(const Operation& op, Tensors x) {
  const Sweep sweep = Sweep::unpacked(op.ints);
  return x[0].dtype() == x[1].dtype() && x[0].dtype() == widened(x[0].dtype()) &&
         sweep.is_well_formed(x[0].rank()) && spatial_part(x[1].shape()) == sweep.window() &&
         filters_suit(x[0].shape(), x[1].shape(), sweep.groups, IsTransposed) &&
         sweep.is_fitted_to(IsTransposed ? sweep.image(x[0].shape()) : x[0].shape());
}

/// Files hold these names, so they never change.
[[gnu::visibility("hidden")]] inline constexpr auto composites = std::to_array<OwnComposite>({
    {"argmax", built_in<Builtin::argmax>, 1, an_axis},
    {"argmin", built_in<Builtin::argmin>, 1, an_axis},
    {"conv", named_by<conv_op>, 2, filters<false>},
    {"conv_transpose", named_by<conv_transpose_op>, 2, filters<true>},
    {"cumulative_prod", named_by<cumulative_op<Op::multiply>>, 1, totals_and_an_axis},
    {"cumulative_sum", named_by<cumulative_op<Op::add>>, 1, totals_and_an_axis},
    {"dropout", dropout, 4, a_key_and_a_rate},
    {"log_softmax", built_in<Builtin::log_softmax>, 1, floats_and_an_axis},
    {"masked_softmax", masked_softmax, 3, scores_and_a_mask},
    {"matmul_by_sum", built_in<Builtin::matmul>, 2, matrices},
    {"max_pool", named_by<max_pool_op>, 1, a_sweep},
    {"nonzero", named_by<places_op>, 1, a_mask},
    {"normal", built_in<Builtin::normal>, 1, a_key},
    {"read_of", read_of, 2, one_spec},
    {"relu", built_in<Builtin::relu>, 1, anything},
    {"rms_norm", rms_norm, 4, axes_and_a_scale},
    {"searchsorted", named_by<bisect_op>, 2, a_vector_and_a_side},
    {"sigmoid", built_in<Builtin::sigmoid>, 1, floats},
    {"softmax", built_in<Builtin::softmax>, 1, floats_and_an_axis},
    {"sort_keys", named_by<sort_keys_op>, 1, keys_and_a_count},
    {"standardize", standardize, 4, axes_and_a_scale},
    {"sum_pool", named_by<sum_pool_op>, 1, a_sweep},
    {"uniform", built_in<Builtin::uniform>, 1, a_key},
});

}  // namespace own

/// Stands in for a gradient rule that was C++ in the program that saved the function.
struct LostRule {
  std::string op;  ///< Empty for a `custom_gradient`.

  [[noreturn]] TensorList operator()(Tensors /*arguments*/, Tensors /*results*/,
                                     Tensors /*gradients*/) const {
    fail(Code::failed_precondition, op.empty() ? "custom_gradient" : printable(op),
         ": its gradient rule is C++, and was not saved with the function; ",
         op.empty() ? "save a function that computes the gradient, or make it a registered op"
                    : "give the op and its rule to register_op before loading the original file");
  }
};

}  // namespace rt::detail::saved
