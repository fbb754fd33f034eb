#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include <rt/core/context.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/core/monitor.hpp>
#include <rt/core/shape_rules.hpp>
#include <rt/core/thread_state.hpp>
#include <rt/exec/device_set.hpp>

namespace rt::detail {

/// Chooses the device for each op of one context, and checks that its inputs may go there.
class Placer {
 public:
  /// The calling thread's overrides, and else the context's defaults.
  struct Settings {
    DeviceRequest request;
    PlacementRules placement;
  };

  Placer(Runtime& runtime, const DeviceSet& devices, Monitor& monitor, PlacementRules placement,
         const Options& options)
      : runtime_(runtime),
        devices_(devices),
        monitor_(monitor),
        placement_(placement),
        only_(options.log.placement ? nullptr : only_local(devices.all())),
        is_soft_(options.soft_placement),
        pins_small_ops_(options.pins_small_ops) {}

  /// What `on(name)` asks for.
  [[nodiscard]] DeviceRequest request(std::string_view name) const {
    const AbstractDevice* device = devices_.match(name);
    if (device != nullptr && (name == device->name() || name == device->type())) return {device};
    DeviceName wanted = DeviceName::parse(name);
    const bool names_device = !wanted.type.empty() || wanted.index;
    if (device != nullptr) {
      return names_device || device->space() == MemorySpace::remote
                 ? DeviceRequest{device}
                 : DeviceRequest{nullptr, DeviceRequest::any};
    }
    wanted.type.clear();
    wanted.index.reset();
    const AbstractDevice* neighbour = devices_.match(to_string(wanted));
    if (!is_soft_ || neighbour == nullptr) devices_.refuse(name, Code::invalid_argument);
    if (neighbour->space() == MemorySpace::remote) return {neighbour};
    return {nullptr, DeviceRequest::softened};
  }

  [[nodiscard]] Settings settings() const {
    const Frame* top = this_thread.top;
    const Frame* device =
        find_frame(top, runtime_, [](const Frame& f) { return f.request.is_set(); });
    const Frame* policy =
        find_frame(top, runtime_, [](const Frame& f) { return f.placement.choose != nullptr; });
    return {device != nullptr ? device->request : DeviceRequest{},
            policy != nullptr ? policy->placement : placement_};
  }

  /// Null unless there is just one, in this process, and no choice to log.
  [[nodiscard]] const Target* only_device() const { return only_; }

  /// See `Runtime::place`.
  const Target& place(const Operation& operation, Inputs inputs,
                      bool* is_requested = nullptr) const {
    if (only_ != nullptr && operation.device == nullptr && runs_anywhere(operation)) return *only_;
    return Target::of(place_among(operation, inputs, is_requested));
  }

 private:
  static constexpr std::int64_t largest_small_op = 64;

  struct Choice {
    const AbstractDevice* device = nullptr;
    const char* reason = nullptr;
    bool is_requested = false;
  };

  static const Target* only_local(std::span<const AbstractDevice* const> all) {
    return all.size() == 1 && all[0]->space() != MemorySpace::remote ? &Target::of(*all[0])
                                                                     : nullptr;
  }

  static bool runs_anywhere(const Operation& operation) {
    return operation.composite == nullptr || operation.composite->decompose != nullptr ||
           operation.composite->kernels.empty();
  }

  static bool runs_on(const Operation& operation, const AbstractDevice& device) {
    return runs_anywhere(operation) || operation.kernel_for(device) != nullptr;
  }

  [[gnu::noinline]] const AbstractDevice& place_among(const Operation& operation, Inputs inputs,
                                                      bool* is_requested) const {
    const auto [request, policy] = settings();
    Choice choice = requested(operation, request);
    bool is_softened = request.kind == DeviceRequest::softened && choice.device == nullptr;
    if (choice.device != nullptr && !runs_on(operation, *choice.device)) {
      check_soft(operation, *choice.device);
      is_softened = true;
      choice = {};
    }
    if (choice.device == nullptr) choice = by_inputs(operation, inputs);
    if (choice.device == nullptr) choice = by_policy(operation, inputs, policy);

    if (monitor_.logs_placement() && request.kind != DeviceRequest::composite) {
      monitor_.log(LogTopic::placement, operation.name(), " runs on ", choice.device->name(), ": ",
                   is_softened ? "soft placement set the request aside, and " : "", choice.reason);
    }
    check_inputs(operation, inputs, *choice.device, policy);
    if (is_requested != nullptr) *is_requested = choice.is_requested;
    return *choice.device;
  }

  [[nodiscard]] Choice requested(const Operation& operation, const DeviceRequest& request) const {
    if (operation.device != nullptr) {
      return {&runtime_.eager().own(*operation.device),
              operation.op == Op::assign_variable ? "its variable lives there" : "the op names it",
              true};
    }
    return {request.device,
            request.kind == DeviceRequest::gradient ? "it is the gradient of what ran there"
                                                    : "a scope asks for it",
            true};
  }

  [[nodiscard]] Choice by_inputs(const Operation& operation, Inputs inputs) const {
    const AbstractDevice* cpu = devices_.cpu();
    bool has_tensor = false;
    bool is_small = pins_small_ops_ && cpu != nullptr && runs_on(operation, *cpu);
    for (const Tensor* input : inputs) {
      if (input->is_literal()) continue;
      if (input->state().is_variable && runs_on(operation, input->device())) {
        return {&input->device(), "its variable lives there", true};
      }
      has_tensor = true;
      is_small = is_small && input->device() == *cpu && input->size() <= largest_small_op &&
                 (input->dtype() == int32 || input->dtype() == int64);
    }
    // A compiled function gains nothing by being cut in two.
    if (!has_tensor || !is_small || runtime_.current_trace() != 0) return {};
    return {cpu, "its inputs are small integers that are there"};
  }

  [[nodiscard]] Choice by_policy(const Operation& operation, Inputs inputs,
                                 const PlacementRules& policy) const {
    InlineVector<const AbstractDevice*, 8> able;
    for (const AbstractDevice* device : devices_.all()) {
      if (runs_on(operation, *device)) able.push_back(device);
    }
    if (able.empty()) refuse_without_kernel(operation);
    PlacementRequest request{operation.name(), able, nullptr, inputs};
    for (const Tensor* input : inputs) {
      if (request.first_input == nullptr) request.first_input = input->state().device;
    }
    const AbstractDevice& chosen = runtime_.eager().own(policy.choose(request));
    if (!runs_on(operation, chosen)) return {able[0], "it is the first with a kernel for the op"};
    if (devices_.all().size() == 1) return {&chosen, "it is the only device"};
    if (able.size() == 1) return {&chosen, "it alone has a kernel for the op"};
    if (&chosen == able[0]) {
      return {&chosen,
              &chosen == request.first_input
                  ? "the policy chose it: it is the first by priority, and has the first input"
                  : "the policy chose the first device by priority"};
    }
    return {&chosen, &chosen == request.first_input ? "the policy followed the first input"
                                                    : "the policy chose it"};
  }

  [[noreturn, gnu::cold]] static void refuse_without_kernel(const Operation& operation) {
    fail(Code::not_found, operation.name(),
         ": has no decomposition, and no kernel for any device of this context");
  }

  [[gnu::cold]] void check_soft(const Operation& operation, const AbstractDevice& wanted) const {
    std::string able;
    for (const AbstractDevice* device : devices_.all()) {
      if (runs_on(operation, *device)) able += join(able.empty() ? "" : ", ", device->name());
    }
    if (able.empty()) refuse_without_kernel(operation);
    if (is_soft_) return;
    fail(Code::invalid_argument, operation.name(), ": has no kernel for ", wanted.name(),
         ", and runs only on ", able, "; ask for one of those, or turn on soft_placement");
  }

  void check_inputs(const Operation& operation, Inputs inputs, const AbstractDevice& device,
                    const PlacementRules& policy) const {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Tensor& input = *inputs[i];
      const AbstractDevice& home = home_of_input(operation, i, device);
      if (input.is_literal() || input.device() == home) continue;
      if (!policy.may_copy(input, home)) {
        fail(Code::invalid_argument, operation.name(), ": runs on ", device.name(), ", but input ",
             i, " is on ", input.device().name(),
             " and the placement policy does not copy; move it with .to(\"", home.name(), "\")");
      }
      if (!policy.warns) continue;
      monitor_.log(LogTopic::warning, operation.name(), ": input ", i, ", ", input.spec(),
                   ", is on ", input.device().name(), " and is copied to ", home.name());
    }
  }

  Runtime& runtime_;
  const DeviceSet& devices_;
  Monitor& monitor_;
  PlacementRules placement_;
  const Target* only_;
  bool is_soft_;
  bool pins_small_ops_;
};

}  // namespace rt::detail
