#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <rt/compile/step.hpp>

namespace rt::detail {

/// `parameter` reads the product, and the map's last axis is its columns.
inline std::optional<Finish> as_finish(const Kernel& kernel, std::size_t parameter,
                                       const Shape& sizes, std::span<const Access> accesses) {
  const std::vector<Instruction>& code = kernel.code;
  const Instruction* step = &code[code.back().args[0]];
  // The bits of the constant that `op` takes the value with, if that comes next.
  const auto take_bound = [&](Op op, const auto& is_allowed) -> std::optional<std::uint64_t> {
    const Instruction& bound = code[step->args[1]];
    if (step->op != op || bound.op != Op::constant || !is_allowed(bound)) return std::nullopt;
    step = &code[step->args[0]];
    return bound.bits;
  };
  Finish finish;
  finish.cap = take_bound(Op::minimum, [](const Instruction& cap) {
    return Scalar::from_bits(cap.dtype, cap.bits).to_double() > 0;
  });
  finish.rectifies =
      take_bound(Op::maximum, [](const Instruction& low) { return low.bits == 0; }).has_value();
  if (step->op == Op::add) {
    const Instruction& bias = code[step->args[1]];
    const Access& walk = accesses[bias.parameter];
    if (bias.op != Op::load || walk.stride(sizes.rank() - 1) != 1 ||
        (sizes.rank() > 1 && walk.stride(0) != 0) || bias.parameter == parameter) {
      return std::nullopt;
    }
    finish.bias = bias.parameter;
    step = &code[step->args[0]];
  }
  const bool is_all = step->op == Op::load && step->parameter == parameter &&
                      accesses.size() == (finish.bias ? 3U : 2U) && sizes.rank() <= 2;
  return is_all ? std::optional(finish) : std::nullopt;
}

/// A smaller result is still in the first-level cache when the next kernel reads it.
inline bool gains_from_any_epilogue(const Product& product) {
  constexpr std::int64_t stays_close = 16 << 10;
  constexpr std::int64_t vector = 8;
  return product.m > 1 && product.n >= vector &&
         product.batch.product() * product.m * product.n * size_of(product.dtype) > stays_close;
}

/// Makes `map`, whose axes are not yet coalesced and whose `parameter` reads all of a product in
/// order, the epilogue of that. Says whether it did: the map has to walk the columns as a vector
/// can.
[[gnu::cold]] inline bool attach_product(Step& map, std::size_t parameter, const Step& product) {
  AxisSet columns = 0;
  std::int64_t width = 1;
  for (int axis = map.sizes.rank(); axis-- > 0 && width < product.product->n;) {
    columns |= 1U << axis;
    width *= map.sizes[axis];
  }
  Shape sizes = map.sizes;
  List<Access> accesses = map.accesses;
  coalesce(sizes, columns, accesses);
  bool fits = width == product.product->n && sizes.back() == width;
  for (const Access& access : accesses) {
    const std::int64_t stride = access.stride(sizes.rank() - 1);
    fits = fits && (stride == 0 || stride == 1);
  }
  if (!fits || width == 1) return false;
  map.finish = as_finish(map.kernel, parameter, sizes, accesses);
  if (!map.finish && !gains_from_any_epilogue(*product.product)) return false;
  map.sizes = sizes;
  map.accesses = accesses;
  map.product = product.product;
  map.product_parameter = parameter;
  map.addresses[parameter] = {Address::no_task};
  map.addresses.push_back(product.addresses[0]);
  map.addresses.push_back(product.addresses[1]);
  return true;
}

}  // namespace rt::detail
