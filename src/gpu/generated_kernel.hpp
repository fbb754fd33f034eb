#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "form.hpp"
#include "module.hpp"
#include "schedule.hpp"

namespace rt::gpu {

/// A kernel, with the modules of those variants that launches have needed. Any thread may use it.
class GeneratedKernel {
 public:
  explicit GeneratedKernel(const Kernel& kernel) : form_(kernel) {}

  [[nodiscard]] const Form& form() const { return form_; }

  /// Null if it has none yet.
  const Module* find(const Variant& variant);
  const Module& keep(const Variant& variant, const std::shared_ptr<const Module>& module);
  const Module& module_for(const Variant& variant, Modules& modules);

  /// Only for a `reduce` kernel.
  GeneratedKernel& second_pass();

 private:
  Form form_;
  std::mutex mutex_;
  std::map<Variant, std::shared_ptr<const Module>> modules_;
  std::unique_ptr<GeneratedKernel> second_pass_;
};

/// The kernel that combines the partial results of a `reduce` kernel.
Kernel second_pass_of(const Kernel& reduction);

}  // namespace rt::gpu
