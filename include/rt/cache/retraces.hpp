#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include <rt/core/abstract_function.hpp>
#include <rt/core/monitor.hpp>

namespace rt::detail {

/// Works out why a function is traced again, from how the call differs from the one traced last.
class Retraces {
 public:
  /// `scope` stands for the device and the policy that were asked for.
  [[gnu::cold]] void note(const FlatArguments& call, std::uint64_t scope, bool follows_data,
                          std::string_view name, Monitor& monitor) {
    Summary next{{}, call.tensors.size(), call.constants, scope};
    for (const Tensor* tensor : call.tensors) {
      next.arguments.push_back({tensor->spec(), &tensor->device()});
    }
    for (const auto [position, variable] : call.variables) {
      const VariableState& state = variable->state();
      next.arguments.push_back(state.is_initialized() ? Argument{state.spec, state.device}
                                                      : Argument{});
    }
    const std::scoped_lock lock(mutex_);
    const std::size_t constants = stats_.retraces.constant;
    if (stats_.traces++ > 0) stats_.last_retrace = explain(next, follows_data);
    last_ = std::move(next);
    if (constants == warning_count || stats_.retraces.constant != warning_count) return;
    monitor.log(LogTopic::warning, name, ": was traced again ", warning_count,
                " times because a constant argument changed; pass a number that varies as a "
                "tensor, such as ctx.scalar(x)");
  }

  [[nodiscard]] JitStats stats() const {
    const std::scoped_lock lock(mutex_);
    return stats_;
  }

 private:
  static constexpr std::size_t warning_count = 8;

  struct Argument {
    Spec spec;
    const AbstractDevice* device = nullptr;
  };

  struct Summary {
    List<Argument> arguments;  ///< The tensors, and then the variables.
    std::size_t tensors = 0;
    decltype(FlatArguments::constants) constants;
    std::uint64_t scope = 0;
  };

  static std::string text_of(const Argument& argument) {
    return argument.device != nullptr ? join(argument.spec, " on ", argument.device->name())
                                      : "no value";
  }

  std::string explain(const Summary& next, bool follows_data) {
    JitStats::Retraces& counts = stats_.retraces;
    if (next.arguments.size() != last_.arguments.size() || next.tensors != last_.tensors) {
      ++counts.other;
      return "the number of tensors or variables changed";
    }
    for (std::size_t i = 0; i < next.arguments.size(); ++i) {
      const Argument& before = last_.arguments[i];
      const Argument& after = next.arguments[i];
      if (before.spec == after.spec && before.device == after.device) continue;
      if (before.device != after.device) {
        ++(before.device != nullptr && after.device != nullptr ? counts.device : counts.other);
      } else {
        ++(before.spec.dtype != after.spec.dtype ? counts.dtype : counts.shape);
      }
      return join(i < next.tensors ? "tensor " : "variable ",
                  i < next.tensors ? i : i - next.tensors, " changed from ", text_of(before),
                  " to ", text_of(after));
    }
    if (!std::ranges::equal(next.constants, last_.constants)) {
      ++counts.constant;
      return "a constant argument changed";
    }
    if (next.scope != last_.scope) {
      ++counts.device;
      return "the device or the placement policy of the scope changed";
    }
    ++(follows_data ? counts.shape : counts.other);
    return follows_data ? "a size that depends on data changed, or became known"
                        : "an argument is shared in a new way, a captured variable got its first "
                          "value, or the signature was evicted";
  }

  mutable std::mutex mutex_;
  JitStats stats_;
  Summary last_;
};

}  // namespace rt::detail
