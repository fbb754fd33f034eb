#include "random_programs/program.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace rt::test {
namespace {

constexpr int largest_small_number = 3;

}  // namespace

DType Features::any_dtype(Random& random) const {
  if (!random.one_in(is_differentiated ? 8 : 2)) return real();
  return is_differentiated ? int32 : random.pick(dtypes_of(Domain::numeric));
}

Array Features::small_numbers(Random& random, DType dtype, const Shape& shape) const {
  const auto rarity = random.pick<std::int64_t>({1, 3, 10, 2 * shape.product() + 1});
  const std::vector<Number> specials =
      has_infinities ? std::vector<Number>{-0.0L, 0, infinity, -infinity, not_a_number}
                     : std::vector<Number>{-0.0L, 0};
  return generate(dtype, shape, [&](const Dims&) -> Number {
    if (is_floating(dtype) && random.one_in(rarity + 1)) return random.pick(specials);
    const std::int64_t number = random.below(2 * largest_small_number + 1) - largest_small_number;
    return is_unsigned_integer(dtype) ? std::abs(number) : number;
  });
}

Program::Program(std::uint64_t seed, const Features& features, Variables variables,
                 const Tensors& inputs)
    : random_(seed), features_(features), variables_(std::move(variables)) {
  for (const Tensor& input : inputs) values_.push_back({input, largest_small_number});
}

Tensors Program::run() {
  Tensors outputs;
  for (std::int64_t left = random_.below(random_.one_in(50) ? 60 : 6); left > 0; --left) {
    const Value result = step();
    if (random_.one_in(3)) outputs.push_back(result.tensor);
  }
  outputs.push_back(step().tensor);
  if (random_.one_in(4)) outputs.push_back(random_.pick(values_).tensor);
  return outputs;
}

Program::Value Program::step() {
  static const std::vector op_steps{
      &Program::unary,   &Program::binary,  &Program::binary,   &Program::binary, &Program::select,
      &Program::view,    &Program::view,    &Program::reshaped, &Program::joined, &Program::reduce,
      &Program::rowwise, &Program::inexact, &Program::product,  &Program::index,  &Program::source,
      &Program::source,  &Program::effect,  &Program::effect};
  static const std::vector control_steps{&Program::branch, &Program::loop, &Program::scanned,
                                         &Program::checkpointed};
  const bool may_nest = features_.has_control_flow && depth_ < deepest_nesting;
  auto chosen = random_.pick(may_nest && random_.one_in(3 + 3 * depth_) ? control_steps : op_steps);
  if (features_.compresses && depth_ == 0 && random_.one_in(4)) chosen = &Program::compressed;
  const Value result = (this->*chosen)(recent());
  values_.push_back(result.bound > largest_value ? shrunk(result) : result);
  return values_.back();
}

Program::Value Program::recent() {
  if (random_.one_in(3)) return random_.pick(values_);
  return *(values_.end() - 1 - random_.below(2));
}

/// An earlier value that broadcasts with `x`, in its dtype.
Program::Value Program::partner(const Value& x) {
  for (int attempt = 0; attempt < 8; ++attempt) {
    const Value other = random_.pick(values_);
    if (fit_together(x.tensor.shape(), other.tensor.shape())) {
      return converted(other, x.tensor.dtype());
    }
  }
  return x;
}

/// The remainder of a division, which unlike a clip keeps wrong values visible. Zeros and
/// infinities stay as they are, and so do integers, which wrap in the same way in any order.
Program::Value Program::shrunk(const Value& x) {
  constexpr double divisor = 8;
  if (!is_floating(x.tensor.dtype())) return {x.tensor, divisor};
  const Tensor multiple = trunc(x.tensor / divisor) * divisor;
  return {x.tensor - where(abs(multiple) < HUGE_VAL, multiple, 0), divisor};
}

Program::Value Program::converted(const Value& x, DType dtype) {
  const Value result{astype(x.tensor, dtype), x.bound};
  return is_floating(x.tensor.dtype()) ? result : shrunk(result);
}

/// The elements of `x`, repeated or cut off to fill `spec`.
Tensor Program::conformed(const Value& x, const Spec& spec) {
  Tensor source = converted(x, spec.dtype).tensor;
  const std::int64_t size = spec.shape.product();
  if (source.shape() == spec.shape) return source;
  if (source.size() == 0) return broadcast_to(astype(sum(source), spec.dtype), spec.shape);
  Tensor flat = reshape(source, {source.size()});
  if (flat.size() < size) {
    flat = reshape(broadcast_to(flat, {size / flat.size() + 1, flat.size()}), {-1});
  }
  return reshape(slice(flat, 0, 0, size), spec.shape);
}

bool Program::fit_together(const Shape& a, const Shape& b) {
  for (int back = 1; back <= std::min(a.rank(), b.rank()); ++back) {
    const std::int64_t left = a[a.rank() - back];
    const std::int64_t right = b[b.rank() - back];
    if (left != right && left != 1 && right != 1) return false;
  }
  return broadcast(a, b).product() <= most_elements;
}

}  // namespace rt::test
