#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <rt/core/error.hpp>
#include <rt/core/memory.hpp>

namespace rt {

/// Where a device keeps its tensors.
enum class MemorySpace : std::uint8_t {
  host,    ///< Ordinary memory. The device's work is finished when a call returns.
  device,  ///< Memory of its own, reached by copies. Work is queued, and runs in order.
  remote,  ///< Memory of another process, which has no address in this one.
};

/// One device of a context, with its type erased.
class AbstractDevice {
 public:
  AbstractDevice(const AbstractDevice&) = delete;
  AbstractDevice& operator=(const AbstractDevice&) = delete;
  virtual ~AbstractDevice() = default;

  /// "CPU", "GPU", "SIM" or "REMOTE".
  [[nodiscard]] std::string_view type() const { return type_; }
  /// Its number among the devices of its type.
  [[nodiscard]] int index() const { return index_; }
  /// As in "CPU:0", or "/job:worker/task:1/device:CPU:0".
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] virtual std::string full_name() const {
    return "/job:localhost/replica:0/task:0/device:" + name_;
  }
  [[nodiscard]] MemorySpace space() const { return space_; }
  /// The hardware and how it is driven, for people to read.
  [[nodiscard]] virtual std::string description() const = 0;

  /// The statistics of the allocator that serves these attributes.
  [[nodiscard]] MemoryStats memory(AllocatorAttributes attributes = {}) const {
    return home(attributes).memory_stats(attributes);
  }
  /// Gives back the memory that it keeps for reuse.
  virtual void trim() const = 0;

  /// The CPU beside it; null if the device list has none.
  [[nodiscard]] const AbstractDevice* cpu() const { return cpu_; }
  /// The device that holds what this one allocates with these attributes: itself, or the CPU.
  [[nodiscard]] const AbstractDevice& home(AllocatorAttributes attributes) const {
    if (!attributes.on_host || space_ == MemorySpace::host) return *this;
    if (cpu_ == nullptr) fail(Code::not_found, "memory on the host needs Cpu<> in the device list");
    return *cpu_;
  }

  friend bool operator==(const AbstractDevice& a, const AbstractDevice& b) { return &a == &b; }

 protected:
  AbstractDevice(std::string_view type, int index, MemorySpace space)
      : type_(type), name_(detail::join(type, ':', index)), index_(index), space_(space) {}

  void set_name(std::string_view name) { name_ = name; }
  void set_cpu(const AbstractDevice* cpu) { cpu_ = cpu; }

 private:
  [[nodiscard]] virtual MemoryStats memory_stats(AllocatorAttributes) const = 0;

  std::string_view type_;
  std::string name_;
  int index_;
  MemorySpace space_;
  const AbstractDevice* cpu_ = nullptr;
};

namespace detail {

inline void check_addressable(std::string_view op, const AbstractDevice& device) {
  if (device.space() != MemorySpace::remote) return;
  fail(Code::invalid_argument, op, ": the memory of ", device.name(),
       " is in another process; use a local device, and copy with to()");
}

}  // namespace detail
}  // namespace rt
