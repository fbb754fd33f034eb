#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include <rt/cache/disk_store_options.hpp>
#include <rt/core/log.hpp>
#include <rt/core/workers.hpp>
#include <rt/device/options.hpp>
#include <rt/device/remote_options.hpp>

namespace rt {

class Tensor;
template <class Value>
class BasicRendezvous;
using Rendezvous = BasicRendezvous<Tensor>;

/// The settings of a context. Those marked "devices" belong to its `DeviceManager`.
struct Options {
  /// Devices: the most threads that one CPU op uses, the caller's included. 0 means as many as the
  /// process's affinity and CPU quota allow, and 1 starts no thread.
  int threads = 0;
  /// Where the random sequence starts.
  std::uint64_t seed = 0;

  /// Ops return pending tensors at once, and run in order on another thread.
  bool async = false;
  /// The most async ops that are queued; further ones wait for room.
  std::size_t queue_length = 1024;

  /// A request for a device that is absent, or has no kernel for an op, is ignored and no error.
  bool soft_placement = false;
  /// An op on small int32 or int64 tensors that are on the CPU stays there.
  bool pins_small_ops = true;
  /// The most kernels that the cache keeps, and the most shapes of eager composites.
  std::size_t kernel_cache_size = 1024;

  /// Devices: the application's own threads, in place of rt's. See `borrow_threads`.
  std::shared_ptr<Workers> workers{};
  /// Devices: by default there is one of each type, and every GPU.
  std::vector<DeviceCount> device_count{};
  /// Devices: each takes the last entry that matches it.
  std::vector<DeviceOptions> devices{};

  /// What jitted calls pass values between devices through. By default each call has its own.
  std::shared_ptr<Rendezvous> rendezvous{};

  /// Devices: keeps compiled GPU kernels between runs. The CPU makes no use of it.
  DiskStoreOptions disk_store{};
  LogOptions log{};
  /// Devices: the host memory that GPUs copy through. With no limit given, a quarter of the RAM.
  MemoryOptions pinned_memory{};
  /// Devices: the workers of `Remote<>`.
  RemoteOptions remote{};
};

namespace detail {

/// Throws if any of them is a device manager's.
inline void refuse_device_options(const Options& options) {
  const MemoryOptions& pinned = options.pinned_memory;
  if (options.threads != 0 || !options.device_count.empty() || !options.devices.empty() ||
      options.workers || pinned.limit != no_limit || !pinned.grows || pinned.source ||
      options.disk_store != DiskStoreOptions{} || !options.remote.workers.empty()) {
    fail(Code::invalid_argument,
         "a context that shares its devices cannot set threads, workers, device_count, devices, "
         "disk_store, pinned_memory or remote; give those to the DeviceManager");
  }
}

}  // namespace detail
}  // namespace rt
