#pragma once

#include <string>
#include <string_view>

#include "form.hpp"
#include "schedule.hpp"

// CUDA source that needs `prelude` before it.
namespace rt::gpu {

/// The name of the one kernel in each module.
constexpr const char* entry_name = "rt_kernel";

/// A device function that does a thread's share of a kernel, given the prelude's `Arguments`.
std::string function_source(const Form& form, const Variant& variant, std::string_view name);

/// The same as a kernel.
std::string kernel_source(const Form& form, const Variant& variant,
                          std::string_view name = entry_name);

/// The head of a kernel whose argument is `a`.
std::string kernel_head(std::string_view name, unsigned threads, std::string_view argument_type);

}  // namespace rt::gpu
