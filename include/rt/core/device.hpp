#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace rt {

class Tensor;

/// Where a device keeps its tensors.
enum class MemorySpace : std::uint8_t {
  host,    ///< Ordinary memory. The device's work is finished when a call returns.
  device,  ///< Memory of its own, reached by copies. Work is queued, and runs in order.
};

/// One device of a context, with its type erased.
class AbstractDevice {
 public:
  AbstractDevice(const AbstractDevice&) = delete;
  AbstractDevice& operator=(const AbstractDevice&) = delete;
  virtual ~AbstractDevice() = default;

  /// "CPU", "GPU" or "SIM".
  [[nodiscard]] std::string_view type() const { return type_; }
  /// The type and an index, as in "CPU:0".
  [[nodiscard]] std::string name() const { return std::string(type_) + ":0"; }
  [[nodiscard]] MemorySpace space() const { return space_; }
  /// The hardware and how it is driven, for people to read.
  [[nodiscard]] virtual std::string description() const = 0;

  friend bool operator==(const AbstractDevice& a, const AbstractDevice& b) { return &a == &b; }

 protected:
  AbstractDevice(std::string_view type, MemorySpace space) : type_(type), space_(space) {}

 private:
  std::string_view type_;
  MemorySpace space_;
};

/// What a placement policy knows when it chooses a device for an op.
struct PlacementRequest {
  std::string_view op;
  std::span<const AbstractDevice* const> devices;  ///< Those present, by priority.
  const AbstractDevice* first_input;               ///< Null if the op has no tensor input.
};

/// A placement policy, with its type erased.
struct PlacementRules {
  const AbstractDevice& (*choose)(const PlacementRequest&) = nullptr;
  bool (*may_copy)(const Tensor& input, const AbstractDevice& destination) = nullptr;
};

}  // namespace rt
