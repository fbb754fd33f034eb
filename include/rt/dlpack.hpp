#pragma once

/// Exchanges tensors with other frameworks, through DLPack 0.6 or later. See docs/interop.md.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include <dlpack/dlpack.h>

#include <rt/interop.hpp>  // IWYU pragma: export

namespace rt {
namespace detail::dlpack {

/// `kDLBool`, which the header of 0.6 lacks.
constexpr std::uint8_t bool_code = 6;

inline DLDataType encode(DType dtype) {
  std::uint8_t code = is_signed_integer(dtype) ? kDLInt : kDLUInt;
  if (is_floating(dtype)) code = dtype == bfloat16 ? kDLBfloat : kDLFloat;
  return {dtype == bool_ ? bool_code : code, static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

inline DType decode(DLDataType type) {
  for (int number = 0; number <= static_cast<int>(float64); ++number) {
    const auto dtype = static_cast<DType>(number);
    const auto [code, bits, lanes] = encode(dtype);
    if (type.code == code && type.bits == bits && type.lanes == lanes) return dtype;
  }
  fail(Code::unimplemented, "from_dlpack: rt lacks the ", type.code == kDLComplex ? "complex " : "",
       "dtype with code ", type.code, ", ", type.bits, " bits and ", type.lanes, " lanes");
}

/// A device that DLPack has no name for, such as a simulated one, is its extension device.
inline DLDevice encode(const AbstractDevice& device) {
  if (device.space() == MemorySpace::host) return {kDLCPU, 0};
  return {device.type() == "GPU" ? kDLCUDA : kDLExtDev, device.index()};
}

inline const AbstractDevice& decode(AbstractContext& context, DLDevice place) {
  if (place.device_type == kDLCPU || place.device_type == kDLCUDAHost) return context.device("CPU");
  if (place.device_type == kDLCUDA || place.device_type == kDLCUDAManaged) {
    return context.device(join("GPU:", place.device_id));
  }
  for (const AbstractDevice* device : context.devices()) {
    const auto [type, index] = encode(*device);
    if (type == place.device_type && index == place.device_id) return *device;
  }
  fail(Code::not_found, "from_dlpack: the context has no device ", place.device_id,
       " of DLPack's type ", static_cast<int>(place.device_type));
}

/// Calls the deleter of `managed` when it goes.
template <class Managed>
std::shared_ptr<const Managed> take_over(Managed* managed) {
  if (managed == nullptr) fail(Code::invalid_argument, "from_dlpack: the pointer is null");
  return {managed, [](Managed* owned) {
            if (owned->deleter != nullptr) owned->deleter(owned);
          }};
}

inline Tensor import_tensor(AbstractContext& context, const DLTensor& source,
                            std::optional<Stream> stream, std::shared_ptr<const void> keeper) {
  if (source.ndim < 0 || source.ndim > max_rank || (source.ndim > 0 && source.shape == nullptr)) {
    fail(Code::invalid_argument, "from_dlpack: needs a shape of at most ", max_rank,
         " dimensions, and ndim is ", source.ndim);
  }
  const auto dims_at = [&](const std::int64_t* first) {
    return first == nullptr ? Dims{} : Dims(std::span(first, first + source.ndim));
  };
  const auto* data = static_cast<const std::byte*>(source.data);
  return borrow(context, data == nullptr ? nullptr : data + source.byte_offset,
                {decode(source.dtype), dims_at(source.shape)},
                {dims_at(source.strides), &decode(context, source.device), stream},
                std::move(keeper));
}

template <class Managed>
Managed* export_tensor(const Tensor& x, std::optional<Stream> stream) {
  struct Owner {
    Loan loan;
    Managed managed{};
  };
  // PyTorch cannot take a negative stride.
  const Tensor value = concrete("to_dlpack", x);
  auto* owner = new Owner{lend(has_stride_below(0, value) ? dense_copy(value) : value, stream)};
  Loan& loan = owner->loan;
  owner->managed.dl_tensor = {.data = value.size() == 0 ? nullptr : loan.data,
                              .device = encode(value.device()),
                              .ndim = value.rank(),
                              .dtype = encode(value.dtype()),
                              .shape = loan.spec.shape.begin(),
                              .strides = loan.strides.begin(),
                              .byte_offset = 0};
  owner->managed.manager_ctx = owner;
  owner->managed.deleter = [](Managed* self) { delete static_cast<Owner*>(self->manager_ctx); };
  return &owner->managed;
}

}  // namespace detail::dlpack

/// Borrows the memory of `managed`, and calls its deleter exactly once, even if this throws.
/// `stream` is the one on which a device's memory is ready.
[[nodiscard]] inline Tensor from_dlpack(AbstractContext& context, DLManagedTensor* managed,
                                        std::optional<Stream> stream = {}) {
  const auto keeper = detail::dlpack::take_over(managed);
  return detail::dlpack::import_tensor(context, keeper->dl_tensor, stream, keeper);
}

/// Lends the memory of `x`, until the consumer calls the deleter; see `lend`. `stream` is the one
/// on which it will use a device's memory. Only a flipped view is copied.
[[nodiscard]] inline DLManagedTensor* to_dlpack(const Tensor& x,
                                                std::optional<Stream> stream = {}) {
  return detail::dlpack::export_tensor<DLManagedTensor>(x, stream);
}

#ifdef DLPACK_MAJOR_VERSION

[[nodiscard]] inline Tensor from_dlpack(AbstractContext& context, DLManagedTensorVersioned* managed,
                                        std::optional<Stream> stream = {}) {
  const auto keeper = detail::dlpack::take_over(managed);
  if (keeper->version.major != DLPACK_MAJOR_VERSION) {
    fail(Code::unimplemented, "from_dlpack: the tensor has version ", keeper->version.major,
         " of DLPack, and this program was built with version ", DLPACK_MAJOR_VERSION);
  }
  return detail::dlpack::import_tensor(context, keeper->dl_tensor, stream, keeper);
}

/// The form of DLPack 1.0 and later, marked as read-only.
[[nodiscard]] inline DLManagedTensorVersioned* to_dlpack_versioned(
    const Tensor& x, std::optional<Stream> stream = {}) {
  auto* managed = detail::dlpack::export_tensor<DLManagedTensorVersioned>(x, stream);
  managed->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  managed->flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  return managed;
}

#endif

}  // namespace rt
