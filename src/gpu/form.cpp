#include "form.hpp"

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

}  // namespace

Form::Form(const Kernel& original)
    : given(original.parameters.size()),
      kernel(ir::legalize(without_constants(original, numbers))) {
  for (const Instruction& step : kernel.code) {
    if (step.op == Op::gather || step.op == Op::scatter_add) indexed |= 1U << step.parameter;
  }
}

}  // namespace rt::gpu
