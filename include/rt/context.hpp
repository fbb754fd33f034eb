#pragma once

#include <rt/api.hpp>
#include <rt/device_manager.hpp>
#include <rt/exec/local_runtime.hpp>

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "rt keeps NaN and infinities: compile the file that constructs a Context without -ffast-math"
#endif

namespace rt {

template <class DeviceList = Devices<Cpu<>>, class Policy = placement::Silent>
class Context {
  static_assert(sizeof(DeviceList*) == 0, "wrap the devices in a list: Context<Devices<...>>");
};

/// Devices, with their memory, threads and caches. Any thread may use it. Tensors, variables, tapes
/// and jitted functions share its state, and go on working after it is destroyed.
template <class... Members, class Policy>
class Context<Devices<Members...>, Policy> final : public detail::ForwardingContext {
  // NOLINTNEXTLINE(*-sizeof-expression): checks each member here, where the message is shortest
  static_assert(((sizeof(detail::ListedDevice<Members>) > 0) && ...));
  using Manager = DeviceManager<Devices<Members...>>;

 public:
  /// Starts devices of its own.
  explicit Context(const Options& options = {})
      : Context(detail::LocalRuntime::make(Manager(options).state(), detail::rules_of<Policy>(),
                                           options)) {}

  /// Shares the devices of a manager, though not the tensors of its other contexts.
  explicit Context(const Manager& manager, const Options& options = {})
      : Context(detail::LocalRuntime::make(manager.state(), detail::rules_of<Policy>(), options)) {
    detail::refuse_device_options(options);
  }

  /// Finishes the queued work, and gives back all memory but that of the handles that remain.
  ~Context() override { state_.shut_down(); }

  using AbstractContext::on;

  /// Sends this thread's ops to the first device of the same kind as `D`.
  template <class D>
    requires Device<D> || Connects<D>
  Scope on() {
    static_assert(Manager::template listed<D> == 1,
                  "this context's device list has no such device");
    return on(D::type);
  }

 private:
  explicit Context(detail::LocalRuntime& state)
      : ForwardingContext(state), state_(state), owner_(state) {}

  detail::LocalRuntime& state_;
  detail::RuntimeRef owner_;
};

template <class DeviceList>
Context(const DeviceManager<DeviceList>&, const Options& = {}) -> Context<DeviceList>;

}  // namespace rt
