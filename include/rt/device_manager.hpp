#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include <boost/hana/count_if.hpp>
#include <boost/hana/tuple.hpp>
#include <boost/hana/type.hpp>
#include <boost/hana/unpack.hpp>

#include <rt/core/box.hpp>
#include <rt/device/cpu.hpp>
#include <rt/device/device.hpp>
#include <rt/exec/device_set.hpp>
#include <rt/exec/options.hpp>

namespace rt {
namespace detail {

/// Checks one member of a device list. For a constraint on the whole pack, GCC names neither the
/// type that is wrong nor what it lacks.
template <class D>
struct ListedDevice {
  static_assert(Device<D>, "a type in the device list is not an rt::Device");
  static constexpr std::string_view type{};
};

template <class D>
  requires Device<D> || Connects<D>
struct ListedDevice<D> {
  static constexpr std::string_view type = D::type;
};

}  // namespace detail

template <class DeviceList = Devices<Cpu<>>>
class DeviceManager;

/// Started devices, with their memory and threads, for contexts to share. Copies share them too,
/// and they last as long as any manager, context or tensor uses them.
template <class... Members>
class DeviceManager<Devices<Members...>> {
  static constexpr auto members = boost::hana::tuple_t<Members...>;

 public:
  /// How many members are of the same kind as `D`, whatever their allocators and back ends.
  template <class D>
  static constexpr std::size_t listed = decltype(boost::hana::count_if(members, [](auto member) {
    using Member = detail::ListedDevice<typename decltype(member)::type>;
    return boost::hana::bool_c<(Member::type == detail::ListedDevice<D>::type)>;
  }))::value;

  static_assert(sizeof...(Members) > 0, "a context needs a device");
  static_assert(((listed<Members> == 1) && ...), "the device list names one type of device twice");

  /// Reads the options that are marked "devices".
  explicit DeviceManager(const Options& options = {})
      : set_(detail::shared(new detail::DeviceSet(boost::hana::unpack(members, kinds), options))) {}

  // No move operations, so that a manager is never empty.
  DeviceManager(const DeviceManager&) = default;
  DeviceManager& operator=(const DeviceManager&) = default;
  ~DeviceManager() = default;

  /// As in `AbstractContext`.
  [[nodiscard]] std::span<const AbstractDevice* const> devices() const { return set_->all(); }
  [[nodiscard]] const AbstractDevice& device(std::string_view name) const {
    return set_->find(name);
  }

  [[nodiscard]] const std::shared_ptr<detail::DeviceSet>& state() const { return set_; }

 private:
  static constexpr auto kinds = [](auto... member) {
    if constexpr (((Device<Members> || Connects<Members>) && ...)) {
      return std::array{detail::DeviceSet::kind_of<typename decltype(member)::type>()...};
    } else {  // The mistake has been reported.
      return std::span<const detail::DeviceSet::Kind>();
    }
  };

  std::shared_ptr<detail::DeviceSet> set_;
};

}  // namespace rt
