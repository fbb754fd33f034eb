#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include <boost/hana/count_if.hpp>
#include <boost/hana/for_each.hpp>
#include <boost/hana/tuple.hpp>
#include <boost/hana/type.hpp>

#include <rt/api.hpp>
#include <rt/device/cpu.hpp>
#include <rt/device/device.hpp>
#include <rt/device/erased.hpp>
#include <rt/device/placement.hpp>
#include <rt/exec/local_runtime.hpp>

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "rt keeps NaN and infinities: compile the file that constructs a Context without -ffast-math"
#endif

namespace rt {

struct Options {
  /// The most threads that one CPU op uses, the caller's included. 0 means one for each processor
  /// that the process may run on, and 1 starts no thread.
  int threads = 0;
  /// Where the random sequence starts.
  std::uint64_t seed = 0;
};

template <class DeviceList = Devices<Cpu<>>, Placement Policy = placement::Silent>
class Context;

/// Devices, with their memory, threads and caches. Any thread may use it. Tensors, variables, tapes
/// and jitted functions share its state, and go on working after it is destroyed.
template <Device... Members, Placement Policy>
class Context<Devices<Members...>, Policy> final : public detail::ForwardingContext {
  static constexpr auto members = boost::hana::tuple_t<Members...>;

  /// How many members are of the same kind as `D`, whatever their allocators and back ends.
  template <Device D>
  static constexpr std::size_t listed = decltype(boost::hana::count_if(members, [](auto member) {
    return boost::hana::bool_c < std::string_view(decltype(member)::type::type) == D::type > ;
  }))::value;

  static_assert(sizeof...(Members) > 0, "a context needs a device");
  static_assert(((listed<Members> == 1) && ...), "the device list names one type of device twice");

 public:
  explicit Context(const Options& options = {})
      : Context(*new detail::LocalRuntime(thread_count(options), options.seed,
                                          detail::rules_of<Policy>())) {}

  [[nodiscard]] Kind kind() const override { return Kind::eager; }

  using AbstractContext::on;

  /// Sends this thread's ops to the device of the same kind as `D`.
  template <Device D>
  Scope on() {
    static_assert(listed<D> == 1, "this context's device list has no such device");
    return on(D::type);
  }

  /// Replaces the placement policy on this thread.
  template <Placement Other>
  Scope with_placement(Other /*policy*/) {
    return {runtime(), {.placement = detail::rules_of<Other>()}};
  }

 private:
  explicit Context(detail::LocalRuntime& state) : ForwardingContext(state), owner_(state) {
    boost::hana::for_each(members, [&](auto member) {
      using D = typename decltype(member)::type;
      try {
        state.device_set().add(
            std::make_unique<detail::ErasedDevice<D>>(DeviceEnvironment{state.workers()}));
      } catch (const Error& error) {
        if (error.code() != Code::unavailable) throw;
        state.device_set().add_missing(D::type, error.what());
      }
    });
    state.device_set().require_any();
  }

  static std::size_t thread_count(const Options& options) {
    constexpr int most_threads = 1024;
    if (options.threads < 0 || options.threads > most_threads) {
      fail(Code::invalid_argument, "threads is ", options.threads, ", and must be from 0 to ",
           most_threads);
    }
    return options.threads == 0 ? detail::usable_processors()
                                : static_cast<std::size_t>(options.threads);
  }

  detail::RuntimeRef owner_;
};

}  // namespace rt
