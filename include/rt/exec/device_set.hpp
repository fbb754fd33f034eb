#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <rt/core/box.hpp>
#include <rt/core/device_name.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/core/processors.hpp>
#include <rt/device/erased.hpp>
#include <rt/exec/options.hpp>
#include <rt/exec/thread_pool.hpp>

namespace rt::detail {

/// Started devices by priority, with the threads and the pinned memory that they share.
class DeviceSet {
 public:
  /// All that is needed of a type of device.
  struct Kind {
    std::string_view type;
    MemorySpace space = MemorySpace::host;
    Target* (*start)(const DeviceEnvironment&) = nullptr;
    int (*count)() = nullptr;
    Heap* (*make_pinned)(const MemoryOptions&) = nullptr;
    List<Box<Target>> (*connect)(const RemoteOptions&) = nullptr;  ///< In place of the others.
  };

  template <Connects D>
  static Kind kind_of() {
    return {.type = D::type, .space = MemorySpace::remote, .connect = D::connect};
  }

  template <Device D>
  static Kind kind_of() {
    Kind kind{D::type, D::space, [](const DeviceEnvironment& environment) -> Target* {
                return new ErasedDevice<D>(environment);
              }};
    if constexpr (Countable<D>) kind.count = D::count;
    if constexpr (OverlapsCopies<D>) {
      kind.make_pinned = [](const MemoryOptions& options) -> Heap* {
        return new ErasedHeap<typename D::Pinned>(options);
      };
    }
    return kind;
  }

  [[gnu::cold]] DeviceSet(std::span<const Kind> kinds, const Options& options)
      : pool_(thread_count(options)), lent_workers_(options.workers) {
    check_options(kinds, options);
    for (const Kind& kind : kinds) {
      kind.connect != nullptr ? connect(kind, options.remote) : start(kind, options);
    }
    if (devices_.empty()) static_cast<void>(find(kinds[0].type));
    for (const Box<Target>& device : owned_) device->meet(cpu_, pinned_.get());
  }

  Workers& workers() { return lent_workers_ ? *lent_workers_ : pool_; }
  [[nodiscard]] std::span<const AbstractDevice* const> all() const { return devices_; }
  /// Null if the list has none.
  [[nodiscard]] const AbstractDevice* cpu() const { return cpu_; }

  /// The first device that the name matches, or null. Those of this process come first.
  [[nodiscard]] const AbstractDevice* match(std::string_view name) const {
    for (const AbstractDevice* device : devices_) {
      if (name == device->type() || name == device->name()) return device;
    }
    const DeviceName wanted = DeviceName::parse(name);
    const AbstractDevice* remote = nullptr;
    for (const AbstractDevice* device : devices_) {
      if (device->space() != MemorySpace::remote) {
        if (wanted.matches(local_name(device->type(), device->index()))) return device;
      } else if (remote == nullptr && wanted.matches(DeviceName::parse(device->full_name()))) {
        remote = device;
      }
    }
    return remote;
  }

  /// See `AbstractContext::device`.
  [[nodiscard]] const AbstractDevice& find(std::string_view name) const {
    const AbstractDevice* device = name.empty() && cpu_ != nullptr ? cpu_ : match(name);
    if (device == nullptr) refuse(name, Code::not_found);
    return *device;
  }

  /// Throws for a name that matches nothing, with `code` if a device of its type is present.
  [[noreturn, gnu::cold]] void refuse(std::string_view name, Code code) const {
    const DeviceName wanted = DeviceName::parse(name);
    for (const Missing& missing : missing_) {
      if (!wanted.matches(local_name(missing.type, missing.index)) &&
          (missing.index != 0 || wanted.type != missing.type)) {
        continue;
      }
      fail(Code::unavailable, "the device ", name, " is unavailable: ", missing.reason);
    }
    std::string present;
    bool has_type = wanted.type.empty();
    for (const AbstractDevice* device : devices_) {
      present += join(present.empty() ? "" : ", ", device->name());
      has_type |= device->type() == wanted.type;
    }
    fail(has_type ? code : Code::not_found, "no device is named \"", name, "\"; this context has ",
         present);
  }

 private:
  static constexpr int most_threads = 1024;
  static constexpr int most_of_a_type = 1024;

  struct Missing {
    std::string_view type;
    int index = 0;
    std::string reason;
  };

  static DeviceName local_name(std::string_view type, int index) {
    return {"localhost", 0, 0, std::string(type), index};
  }

  static std::size_t thread_count(const Options& options) {
    if (options.threads < 0 || options.threads > most_threads) {
      fail(Code::invalid_argument, "threads is ", options.threads, ", and must be from 0 to ",
           most_threads);
    }
    if (!options.workers) {
      return options.threads == 0 ? usable_processors() : static_cast<std::size_t>(options.threads);
    }
    if (options.threads != 0 || options.workers->size() == 0) {
      fail(Code::invalid_argument, "give either threads, or workers with a size of at least 1");
    }
    return 1;
  }

  static const Kind& kind_named(std::string_view type, std::span<const Kind> kinds) {
    for (const Kind& kind : kinds) {
      if (kind.type == type && kind.connect == nullptr) return kind;
    }
    fail(Code::not_found, "the options name the device type \"", type,
         "\", which is no local device in the device list");
  }

  /// Refuses a setting that would be ignored.
  static void check_options(std::span<const Kind> kinds, const Options& options) {
    bool is_connected = options.remote.workers.empty();
    for (const Kind& kind : kinds) is_connected |= kind.connect != nullptr;
    if (!is_connected) {
      fail(Code::not_found, "the options name workers, and the device list lacks Remote<>");
    }
    for (const auto& [type, count] : options.device_count) {
      kind_named(type, kinds);
      if (count < 0 || count > most_of_a_type) {
        fail(Code::invalid_argument, "the count of ", type, " is ", count,
             ", and must be from 0 to ", most_of_a_type);
      }
      if (count == 0 && type == "CPU") fail(Code::not_found, "device_count leaves no CPU");
    }
    for (const DeviceOptions& entry : options.devices) {
      const DeviceName name = DeviceName::parse(entry.name);
      const Kind& kind = kind_named(name.type, kinds);
      const int index = name.index.value_or(0);
      if (!name.matches(local_name(kind.type, index)) ||
          (kind.count == nullptr && index >= std::max(1, count_of(kind, options)))) {
        fail(Code::not_found, "the options for \"", entry.name, "\" match no device");
      }
      if (entry.stream && kind.space == MemorySpace::host) {
        fail(Code::invalid_argument, "the options give ", entry.name, " a stream, and it has none");
      }
    }
  }

  static int count_of(const Kind& kind, const Options& options) {
    int wanted = kind.count != nullptr ? most_of_a_type : 1;
    for (const auto& [type, count] : options.device_count) {
      if (type == kind.type) wanted = count;
    }
    // With none present, the attempt to start one gives the reason.
    return kind.count != nullptr && wanted > 0 ? std::clamp(kind.count(), 1, wanted) : wanted;
  }

  void connect(const Kind& kind, const RemoteOptions& options) {
    if (options.workers.empty()) missing_.push_back({kind.type, 0, "the options name no worker"});
    for (Box<Target>& device : kind.connect(options)) {
      devices_.push_back(device.get());
      owned_.push_back(std::move(device));
    }
  }

  void start(const Kind& kind, const Options& options) {
    const int count = count_of(kind, options);
    if (count == 0) missing_.push_back({kind.type, 0, "device_count leaves it out"});
    for (int index = 0; index < count; ++index) {
      DeviceEnvironment environment{workers(), index};
      environment.disk_store = options.disk_store;
      for (const DeviceOptions& entry : options.devices) {
        if (!DeviceName::parse(entry.name).matches(local_name(kind.type, index))) continue;
        environment.memory = entry.memory;
        environment.stream = entry.stream;
        environment.allows_tf32 = entry.allows_tf32;
      }
      try {
        owned_.push_back(Box<Target>(kind.start(environment)));
      } catch (const Error& error) {
        if (error.code() != Code::unavailable) throw;
        missing_.push_back({kind.type, index, error.what()});
        continue;
      }
      devices_.push_back(owned_.back().get());
      if (cpu_ == nullptr && kind.type == "CPU") cpu_ = devices_.back();
      if (pinned_ || kind.make_pinned == nullptr) continue;
      MemoryOptions pinned = options.pinned_memory;
      if (pinned.limit == no_limit) pinned.limit = physical_memory() / 4;
      pinned_ = Box(kind.make_pinned(pinned));
    }
  }

  ThreadPool pool_;
  std::shared_ptr<Workers> lent_workers_;
  Box<Heap> pinned_;
  List<Box<Target>> owned_;
  List<const AbstractDevice*> devices_;
  List<Missing> missing_;
  const AbstractDevice* cpu_ = nullptr;
};

}  // namespace rt::detail
