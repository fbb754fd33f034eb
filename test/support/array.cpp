#include "support/array.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iomanip>
#include <sstream>

namespace rt::test {
namespace {

struct FloatFormat {
  int digits;
  int largest_exponent;
};

FloatFormat format_of(DType dtype) {
  switch (dtype) {
    case float16: return {11, 15};
    case bfloat16: return {8, 127};
    case float32: return {24, 127};
    default: return {53, 1023};
  }
}

bool takes(Domain domain, DType dtype) {
  switch (domain) {
    case Domain::numeric: return dtype != bool_;
    case Domain::floating: return is_floating(dtype);
    case Domain::integer: return is_integer(dtype);
    case Domain::bitwise: return !is_floating(dtype);
    default: return true;
  }
}

template <class T>
T to_element(Number value) {
  if constexpr (std::is_class_v<T>) {
    return T(static_cast<double>(value));
  } else {
    return static_cast<T>(value);
  }
}

bool matches(DType dtype, Number actual, Number exact, Number scale, Tolerance tolerance) {
  const Number nearest = fit(dtype, exact);
  if (std::isnan(nearest) || std::isnan(actual)) return std::isnan(nearest) && std::isnan(actual);
  if (actual == nearest) {
    return tolerance.ignores_sign_of_zero || std::signbit(actual) == std::signbit(nearest);
  }
  if (!is_floating(dtype) || std::isinf(exact)) return false;
  const Number slack = tolerance.ulps * ulp(widened(dtype), scale);
  if (dtype == widened(dtype)) return std::abs(actual - exact) <= slack;
  return fit(dtype, exact - slack) <= actual && actual <= fit(dtype, exact + slack);
}

}  // namespace

DTypes dtypes_of(Domain domain) {
  DTypes dtypes{bool_,  int8,   int16,   int32,    int64,   uint8,  uint16,
                uint32, uint64, float16, bfloat16, float32, float64};
  std::erase_if(dtypes, [&](DType dtype) { return !takes(domain, dtype); });
  return dtypes;
}

Number lowest(DType dtype) {
  if (is_floating(dtype)) return -highest(dtype);
  return is_signed_integer(dtype) ? -highest(dtype) - 1 : 0;
}

Number highest(DType dtype) {
  if (dtype == bool_) return 1;
  if (is_integer(dtype)) {
    return std::ldexp(1.0L, 8 * size_of(dtype) - (is_signed_integer(dtype) ? 1 : 0)) - 1;
  }
  const FloatFormat format = format_of(dtype);
  return std::ldexp(2 - std::ldexp(1.0L, 1 - format.digits), format.largest_exponent);
}

Number ulp(DType dtype, Number x) {
  const FloatFormat format = format_of(dtype);
  const int exponent =
      std::clamp(std::ilogb(x), 1 - format.largest_exponent, format.largest_exponent);
  return std::ldexp(1.0L, exponent + 1 - format.digits);
}

std::uint64_t to_word(Number whole) {
  return whole < 0 ? 0 - static_cast<std::uint64_t>(-whole) : static_cast<std::uint64_t>(whole);
}

Number from_word(DType dtype, std::uint64_t word) {
  const int unused = 64 - 8 * size_of(dtype);
  word <<= unused;
  return is_signed_integer(dtype) ? static_cast<Number>(static_cast<std::int64_t>(word) >> unused)
                                  : static_cast<Number>(word >> unused);
}

Number fit(DType dtype, Number x) {
  if (dtype == bool_) return x != 0 ? 1 : 0;
  if (is_integer(dtype)) return from_word(dtype, to_word(x));
  if (dtype == float64) return static_cast<double>(x);
  if (dtype == float32) return static_cast<float>(x);
  if (!std::isfinite(x)) return x;
  const Number gap = ulp(dtype, x);
  const Number rounded = std::rint(x / gap) * gap;
  return std::abs(rounded) > highest(dtype) ? std::copysign(infinity, x) : rounded;
}

std::size_t Array::position(const Dims& index) const {
  const int skipped = index.rank() - shape.rank();
  std::int64_t offset = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != 1) offset = offset * shape[axis] + index[skipped + axis];
  }
  return static_cast<std::size_t>(offset);
}

void for_each_index(const Shape& shape, const std::function<void(const Dims&)>& visit) {
  Dims index = Dims::filled(shape.rank(), 0);
  for (std::int64_t left = shape.product(); left > 0; --left) {
    visit(index);
    for (int axis = shape.rank() - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) {
      index[axis] = 0;
    }
  }
}

Array generate(DType dtype, const Shape& shape, const std::function<Number(const Dims&)>& element) {
  Array array{dtype, shape, {}};
  array.values.reserve(static_cast<std::size_t>(shape.product()));
  for_each_index(shape, [&](const Dims& index) { array.values.push_back(element(index)); });
  return array;
}

Shape broadcast(const Shape& a, const Shape& b) {
  const Shape& shorter = a.rank() < b.rank() ? a : b;
  Shape shape = a.rank() < b.rank() ? b : a;
  for (int back = 1; back <= shorter.rank(); ++back) {
    std::int64_t& size = shape[shape.rank() - back];
    if (size == 1) size = shorter[shorter.rank() - back];
  }
  return shape;
}

std::vector<std::byte> encode(const Array& array) {
  std::vector<std::byte> bytes(Spec{array.dtype, array.shape}.bytes());
  visit(array.dtype, [&]<class T>(T element) {
    for (std::size_t i = 0; i < array.values.size(); ++i) {
      element = to_element<T>(array.values[i]);
      std::memcpy(&bytes[i * sizeof element], &element, sizeof element);
    }
  });
  return bytes;
}

Array decode(const Spec& spec, const std::vector<std::byte>& bytes) {
  Array array{spec.dtype, spec.shape, {}};
  array.values.resize(static_cast<std::size_t>(spec.shape.product()));
  // A bool is read as its byte, so that any value but 0 and 1 shows.
  visit(spec.dtype == bool_ ? uint8 : spec.dtype, [&](auto element) {
    for (std::size_t i = 0; i < array.values.size(); ++i) {
      std::memcpy(static_cast<void*>(&element), &bytes[i * sizeof element], sizeof element);
      array.values[i] = static_cast<Number>(+element);
    }
  });
  return array;
}

Tensor upload(AbstractContext& context, const Array& array) {
  return context.runtime().upload(encode(array).data(), {array.dtype, array.shape}, {});
}

Array download(const Tensor& tensor) {
  std::vector<std::byte> bytes(tensor.spec().bytes());
  tensor.state().runtime->download(tensor, bytes.data());
  return decode(tensor.spec(), bytes);
}

std::string mismatch(const Array& actual, const Expected& expected, Tolerance tolerance) {
  const Array& exact = expected.exact;
  if (actual.dtype != exact.dtype || actual.shape != exact.shape) {
    return detail::join("got ", actual.dtype, actual.shape, ", expected ", exact.dtype,
                        exact.shape);
  }
  for (std::size_t i = 0; i < exact.values.size(); ++i) {
    const Number scale = expected.scale.empty() ? exact.values[i] : expected.scale[i];
    if (matches(exact.dtype, actual.values[i], exact.values[i], scale, tolerance)) continue;
    std::ostringstream text;
    text << std::setprecision(20) << "element " << i << " of " << exact.dtype << exact.shape
         << " is " << actual.values[i] << ", expected " << exact.values[i];
    return text.str();
  }
  return {};
}

}  // namespace rt::test
