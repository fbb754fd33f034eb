#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <rt/cache/disk_store_options.hpp>
#include <rt/compile/kernel.hpp>
#include <rt/compile/launch.hpp>
#include <rt/core/device.hpp>
#include <rt/core/lanes.hpp>
#include <rt/core/workers.hpp>
#include <rt/device/allocator.hpp>
#include <rt/device/remote_options.hpp>

namespace rt {

/// What a device starts with. The workers outlive it.
struct DeviceEnvironment {
  Workers& workers;
  int index = 0;  ///< Among the devices of its type.
  MemoryOptions memory{};
  std::optional<Stream> stream{};  ///< The application's own.
  /// For a device that wants a `DiskStore`. It is off in an environment that no context made.
  DiskStoreOptions disk_store{.enabled = false};
  bool allows_tf32 = false;
};

/// A place that holds tensors and runs kernels. Every function may be called from many threads,
/// and the work that they ask for takes effect in the order of the calls.
///
/// - The constructor throws an Error with `Code::unavailable` if the hardware is missing. The
///   context goes on without the device, and repeats the message when it is asked for.
/// - `allocate` returns null if there is no room. Queued work may still use a block that is passed
///   to `deallocate`. No size is 0.
/// - `upload` has finished with the host's memory when it returns, and `download` has filled it.
/// - A compiled kernel is destroyed before its device, but perhaps while its launches are queued.
// One requirement to a clause, since a compiler quotes the whole of the clause that fails.
// clang-format off
template <class D>
concept Device = std::constructible_from<D, const DeviceEnvironment&> &&
    requires { { D::type } -> std::convertible_to<std::string_view>; } &&
    requires { { D::space } -> std::convertible_to<MemorySpace>; } &&
    requires(D device) { { device.description() } -> std::convertible_to<std::string>; } &&
    requires(D device, std::size_t bytes) { { device.allocate(bytes) } -> std::same_as<void*>; } &&
    requires(D device, std::byte* block, std::size_t bytes) {
      { device.deallocate(block, bytes) } noexcept; } &&
    requires(D device, std::byte* block, const void* host, std::size_t bytes) {
      device.upload(block, host, bytes); } &&
    requires(D device, void* host, const std::byte* block, std::size_t bytes) {
      device.download(host, block, bytes); } &&
    requires(D device, const Kernel& kernel) {
      { device.compile(kernel) } -> std::convertible_to<std::shared_ptr<CompiledKernel>>; } &&
    requires(D device, const Matmul& product, const std::byte* operand, std::byte* result) {
      device.matmul(product, operand, operand, result); } &&
    requires(D device) { device.synchronize(); };
// clang-format on

/// A device that knows how many of its type the machine has. Of any other type there is one, or as
/// many as `Options::device_count` asks for.
template <class D>
concept Countable = requires {
  { D::count() } -> std::same_as<int>;
};

/// A device that honours `DeviceEnvironment::memory`; see `ManagedAllocator`.
template <class D>
concept ManagesMemory = requires(D device) {
  { device.memory() } -> std::same_as<MemoryStats>;
  device.trim();
};

/// A device that copies while it computes, through host memory from the allocator `Pinned`. Its
/// kernels and the rest of its work are on the compute lane.
template <class D>
concept OverlapsCopies = Allocator<typename D::Pinned> && requires(D device) {
  { device.lanes() } -> std::convertible_to<Lanes&>;
};

/// An entry of the device list that stands for devices of other processes; see `Remote`.
template <class D>
concept Connects = requires(const RemoteOptions& options) {
  { D::type } -> std::convertible_to<std::string_view>;
  D::connect(options);
};

/// The devices of a context, by priority. Each is a `Device` or `Remote<>`, which the context
/// checks.
template <class... Members>
struct Devices {};

}  // namespace rt
