#include "form.hpp"

#include <algorithm>

#include <rt/compile/builder.hpp>
#include <rt/compile/legalize.hpp>

namespace rt::gpu {
namespace {

Kernel without_constants(const Kernel& kernel, std::vector<std::uint64_t>& numbers) {
  return ir::rewrite(kernel, [&](ir::Pending& pending, std::size_t) {
    if (pending.step.op != Op::constant || numbers.size() == most_numbers) return pending.keep();
    numbers.push_back(pending.step.bits);
    return pending.builder.read(pending.step.dtype, Kernel::Role::literal);
  });
}

std::optional<Contraction> contraction_of(const Kernel& kernel) {
  const std::vector<Instruction>& code = kernel.code;
  const auto reduces = [](const Instruction& step) { return is_reduction(step.op); };
  if (kernel.kind != Kernel::Kind::rows || std::ranges::count_if(code, reduces) != 1) return {};
  const auto sum = std::ranges::find_if(code, reduces);
  const Instruction& product = code[sum->args[0]];
  if (sum->op != Op::sum || sum->dtype != float32 || product.op != Op::multiply) return {};
  for (const std::uint32_t factor : product.inputs()) {
    if (code[factor].op != Op::load) return {};
  }
  return Contraction{static_cast<std::uint32_t>(sum - code.begin()),
                     code[product.args[0]].parameter, code[product.args[1]].parameter};
}

}  // namespace

Form::Form(const Kernel& original)
    : given(original.parameters.size()),
      kernel(ir::legalize(without_constants(original, numbers))),
      contraction(contraction_of(kernel)) {
  for (const Instruction& step : kernel.code) {
    if (step.op == Op::gather || step.op == Op::scatter_add) indexed |= 1U << step.parameter;
  }
}

}  // namespace rt::gpu
