#pragma once

#include <span>

#include <rt/ops/attention.hpp>
#include <rt/ops/dropout.hpp>
#include <rt/ops/normalization.hpp>

/// What the rows of own_composites.hpp hold for the ops of neural networks.
namespace rt::detail::saved::own {

inline const Composite& dropout(const Runtime& /*runtime*/) { return network::dropout_op(); }
inline const Composite& masked_softmax(const Runtime& /*runtime*/) {
  return network::masked_softmax_op();
}
inline const Composite& rms_norm(const Runtime& /*runtime*/) {
  return network::norm_op<network::Origin::zero>();
}
inline const Composite& standardize(const Runtime& /*runtime*/) {
  return network::norm_op<network::Origin::mean>();
}

/// Whether `operand` suits the arithmetic on the floats `x`, and leaves their shape alone.
inline bool goes_with(const Tensor& x, const Tensor& operand) {
  return is_floating(x.dtype()) && operand.dtype() == widened(x.dtype()) &&
         network::broadcasts_to(operand.shape(), x.shape());
}
inline bool is_number_for(const Tensor& x, const Tensor& number) {
  return number.rank() == 0 && goes_with(x, number);
}

inline bool a_key_and_a_rate(const Operation& /*op*/, std::span<const Tensor> x) {
  return x[1].spec() == Spec{uint64, {}} && x[2].spec() == Spec{float32, {}} &&
         is_number_for(x[0], x[3]);
}
inline bool scores_and_a_mask(const Operation& op, std::span<const Tensor> x) {
  const bool keeps = x[2].dtype() == bool_ && network::broadcasts_to(x[2].shape(), x[0].shape());
  const bool has_first_query =
      op.ints.rank() == 2 && op.ints[1] >= 0 && op.ints[1] <= INT64_MAX / 4;
  return (op.ints.rank() == 1 || has_first_query) && x[0].rank() >= 2 &&
         x[0].dtype() == x[1].dtype() && is_number_for(x[0], x[1]) &&
         (keeps || goes_with(x[0], x[2]));
}
inline bool axes_and_a_scale(const Operation& op, std::span<const Tensor> x) {
  return Over(op.ints).of(op.name(), x[0].shape()) == op.ints && is_number_for(x[0], x[1]) &&
         goes_with(x[0], x[2]) && goes_with(x[0], x[3]);
}

}  // namespace rt::detail::saved::own
