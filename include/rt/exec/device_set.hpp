#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <rt/compile/target.hpp>
#include <rt/core/context.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/exec/thread_state.hpp>

namespace rt::detail {

/// A context's devices by priority, and the choice among them.
class DeviceSet {
 public:
  /// The calling thread's overrides, and else the context's defaults.
  struct Settings {
    const AbstractDevice* device = nullptr;  ///< Null if the policy chooses.
    PlacementRules placement;
  };

  DeviceSet(Runtime& runtime, PlacementRules placement)
      : runtime_(runtime), placement_(placement) {}

  void add(std::unique_ptr<Target> device) {
    owned_.push_back(std::move(device));
    devices_.push_back(owned_.back().get());
  }

  /// Remembers why a listed device could not start.
  void add_missing(std::string_view type, std::string reason) {
    missing_.push_back({type, std::move(reason)});
  }

  void require_any() const {
    if (devices_.empty()) static_cast<void>(find(missing_[0].first));
  }

  [[nodiscard]] std::span<const AbstractDevice* const> all() const { return devices_; }

  [[nodiscard]] const AbstractDevice& find(std::string_view name) const {
    std::string present;
    for (const AbstractDevice* device : devices_) {
      if (name == device->type() || name == device->name()) return *device;
      present += join(present.empty() ? "" : ", ", device->name());
    }
    for (const auto& [type, reason] : missing_) {
      if (name.substr(0, name.find(':')) != type) continue;
      fail(Code::unavailable, "the device ", name, " is unavailable: ", reason);
    }
    fail(Code::not_found, "no device is named \"", name, "\"; this context has ", present);
  }

  [[nodiscard]] Settings settings() const {
    const Frame* top = this_thread.top;
    const Frame* device =
        find_frame(top, runtime_, [](const Frame& f) { return f.device != nullptr; });
    const Frame* policy =
        find_frame(top, runtime_, [](const Frame& f) { return f.placement.choose != nullptr; });
    return {device != nullptr ? device->device : nullptr,
            policy != nullptr ? policy->placement : placement_};
  }

  /// See `Runtime::place`.
  [[nodiscard]] const Target& place(const Operation& operation, Inputs inputs) const {
    const bool has_no_choice = devices_.size() == 1 && operation.device == nullptr;
    return Target::of(has_no_choice ? *devices_[0] : choose(operation, inputs));
  }

 private:
  [[nodiscard, gnu::noinline]] const AbstractDevice& choose(const Operation& operation,
                                                            Inputs inputs) const {
    auto [device, policy] = settings();
    if (operation.device != nullptr) device = &runtime_.eager().own(*operation.device);
    if (device == nullptr) {
      PlacementRequest request{operation.name(), devices_, nullptr};
      for (const Tensor* input : inputs) {
        if (request.first_input == nullptr) request.first_input = input->state().device;
      }
      device = &policy.choose(request);
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Tensor& input = *inputs[i];
      if (input.is_literal() || input.device() == *device || policy.may_copy(input, *device))
        continue;
      fail(Code::invalid_argument, operation.name(), ": runs on ", device->name(), ", but input ",
           i, " is on ", input.device().name(),
           " and the placement policy does not copy; move it with .to(\"", device->name(), "\")");
    }
    return *device;
  }

  Runtime& runtime_;
  PlacementRules placement_;
  List<std::unique_ptr<Target>> owned_;
  List<const AbstractDevice*> devices_;
  List<std::pair<std::string_view, std::string>> missing_;
};

}  // namespace rt::detail
