#include "generated_kernel.hpp"

#include <array>

#include <rt/compile/single_op.hpp>

#include "source.hpp"

namespace rt::gpu {

Kernel second_pass_of(const Kernel& reduction) {
  const Instruction& step = reduction.code[reduction.code.back().args[0]];
  return make_kernel({.op = step.op, .input = step.dtype, .result = step.dtype});
}

const Module* GeneratedKernel::find(const Variant& variant) {
  const std::scoped_lock lock(mutex_);
  const auto known = modules_.find(variant);
  return known == modules_.end() ? nullptr : known->second.get();
}

const Module& GeneratedKernel::keep(const Variant& variant,
                                    const std::shared_ptr<const Module>& module) {
  const std::scoped_lock lock(mutex_);
  return *modules_.try_emplace(variant, module).first->second;
}

const Module& GeneratedKernel::module_for(const Variant& variant, Modules& modules) {
  if (const Module* known = find(variant)) return *known;
  return keep(variant, modules.get(std::array{kernel_source(form_, variant)})[0]);
}

GeneratedKernel& GeneratedKernel::second_pass() {
  const std::scoped_lock lock(mutex_);
  if (second_pass_ == nullptr) {
    second_pass_ = std::make_unique<GeneratedKernel>(second_pass_of(form_.kernel));
  }
  return *second_pass_;
}

}  // namespace rt::gpu
