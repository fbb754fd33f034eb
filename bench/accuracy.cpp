// Measures the largest error of each transcendental function, in units in the last place, against
// the C library's long double functions. Prints the rows of the table in docs/math.md.
//
//   rt_accuracy [stride [samples [function]]]
//
// Functions of one float32 meet every stride-th bit pattern, so a stride of 1 tries all 2^32. The
// others meet that many seeded samples.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iomanip>
#include <iostream>
#include <limits>
#include <numbers>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <rt/api.hpp>
#include <rt/ops/math.hpp>

#include "context.hpp"

namespace {

using Exact = long double;
using In = const rt::Tensor&;

struct Function {
  std::string_view name;
  int arity;
  rt::Tensor (*run)(In, In);
  Exact (*exact)(Exact, Exact);
  /// Whether the result is a sum that may cancel, whose error counts at the size of its terms.
  bool cancels = false;
};

template <rt::Tensor (*Run)(In), Exact (*Reference)(Exact)>
constexpr Function unary(std::string_view name) {
  return {name, 1, [](In x, In) { return Run(x); }, [](Exact x, Exact) { return Reference(x); }};
}

template <auto Run>
constexpr Function binary(std::string_view name, Exact (*exact)(Exact, Exact),
                          bool cancels = false) {
  return {name, 2, [](In a, In b) { return Run(a, b); }, exact, cancels};
}

Exact sigmoid(Exact x) { return 1 / (1 + std::exp(-x)); }
Exact softplus(Exact x) { return std::max(x, 0.0L) + std::log1p(std::exp(-std::abs(x))); }
Exact log_sigmoid(Exact x) { return -softplus(-x); }
Exact logaddexp(Exact a, Exact b) { return std::max(a, b) + softplus(-std::abs(a - b)); }
Exact silu(Exact x) { return x * sigmoid(x); }
Exact mish(Exact x) { return x * std::tanh(softplus(x)); }
Exact elu(Exact x) { return x > 0 ? x : std::expm1(x); }
Exact selu(Exact x) {
  return 1.05070098735548049342L * (x > 0 ? x : 1.67326324235437728482L * elu(x));
}
Exact gelu(Exact x) { return x * std::erfc(-x / std::numbers::sqrt2_v<Exact>) / 2; }
Exact gelu_tanh(Exact x) {
  return x * sigmoid(std::sqrt(8 / std::numbers::pi_v<Exact>) * (x + 0.044715L * x * x * x));
}
Exact gelu_tanh_clipped(Exact x) { return gelu_tanh(std::max(x, -1.0L)); }

rt::Tensor run_elu(In x) { return rt::elu(x); }
rt::Tensor run_gelu(In x) { return rt::gelu(x); }
rt::Tensor run_gelu_tanh(In x) { return rt::gelu(x, rt::Gelu::tanh); }
rt::Tensor run_gelu_tanh_clipped(In x) { return run_gelu_tanh(rt::maximum(x, -1)); }

constexpr std::array functions{
    unary<rt::exp, expl>("exp"),
    unary<rt::expm1, expm1l>("expm1"),
    unary<rt::log, logl>("log"),
    unary<rt::log1p, log1pl>("log1p"),
    unary<rt::log2, log2l>("log2"),
    unary<rt::log10, log10l>("log10"),
    binary<rt::logaddexp>("logaddexp", logaddexp, true),
    binary<rt::pow>("pow", powl),
    binary<rt::hypot>("hypot", hypotl),
    unary<rt::sin, sinl>("sin"),
    unary<rt::cos, cosl>("cos"),
    unary<rt::tan, tanl>("tan"),
    unary<rt::asin, asinl>("asin"),
    unary<rt::acos, acosl>("acos"),
    unary<rt::atan, atanl>("atan"),
    binary<rt::atan2>("atan2", atan2l),
    unary<rt::sinh, sinhl>("sinh"),
    unary<rt::cosh, coshl>("cosh"),
    unary<rt::tanh, tanhl>("tanh"),
    unary<rt::asinh, asinhl>("asinh"),
    unary<rt::acosh, acoshl>("acosh"),
    unary<rt::atanh, atanhl>("atanh"),
    unary<rt::erf, erfl>("erf"),
    unary<rt::erfc, erfcl>("erfc"),
    unary<rt::sigmoid, sigmoid>("sigmoid"),
    unary<rt::log_sigmoid, log_sigmoid>("log_sigmoid"),
    unary<rt::softplus, softplus>("softplus"),
    unary<rt::silu, silu>("silu"),
    unary<rt::mish, mish>("mish"),
    unary<run_elu, elu>("elu"),
    unary<rt::selu, selu>("selu"),
    unary<run_gelu, gelu>("gelu"),
    unary<run_gelu_tanh_clipped, gelu_tanh_clipped>("gelu_tanh from -1"),
    unary<run_gelu_tanh, gelu_tanh>("gelu_tanh"),
};

/// Infinite for a wrong NaN or a zero of the wrong sign. An infinity counts as the next power of
/// two after the largest number, and so does any exact result beyond that.
template <class T>
double ulps(T actual, Exact exact, Exact least_scale) {
  using Limits = std::numeric_limits<T>;
  constexpr double wrong = std::numeric_limits<double>::infinity();
  if (std::isnan(actual) || std::isnan(exact)) {
    return std::isnan(actual) && std::isnan(exact) ? 0 : wrong;
  }
  if (actual == exact) return std::signbit(actual) == std::signbit(exact) ? 0 : wrong;
  constexpr Exact top = Limits::max() / (1 - Exact{Limits::epsilon()} / 2);
  const Exact error = std::abs(std::clamp<Exact>(actual, -top, top) - std::clamp(exact, -top, top));
  const int exponent = std::clamp(std::ilogb(std::max(std::abs(exact), least_scale)),
                                  Limits::min_exponent - 1, Limits::max_exponent - 1);
  return static_cast<double>(std::ldexp(error, Limits::digits - 1 - exponent));
}

/// A quarter of the samples spread evenly over all exponents, subnormals too, and a quarter lie
/// ever closer to 1. The rest are from 2^-6 to 2^10, where the functions bend. Signs are random.
template <class T>
T sample(std::mt19937_64& random) {
  using Limits = std::numeric_limits<T>;
  const auto between = [&](int low, int high) {
    return low + static_cast<int>(random() % static_cast<std::uint64_t>(high - low));
  };
  const T fraction = static_cast<T>(random() >> (65 - Limits::digits)) * Limits::epsilon();
  const T digits = between(0, 2) == 0 ? 1 + fraction : -1 - fraction;
  switch (between(0, 4)) {
    case 0:
      return std::ldexp(digits,
                        between(Limits::min_exponent - Limits::digits, Limits::max_exponent));
    case 1: {
      const T near_one = 1 + std::ldexp(digits, between(-Limits::digits, 0));
      return between(0, 2) == 0 ? near_one : -near_one;
    }
    default: return std::ldexp(digits, between(-6, 10));
  }
}

struct Effort {
  std::uint64_t stride = 1021;
  std::uint64_t samples = 1'000'000;
};

using Contexts = std::array<rt::AbstractContext*, 2>;

/// The largest error in each context.
template <class T>
std::array<double, 2> measure(const Function& f, const Contexts& contexts, Effort effort) {
  constexpr std::uint64_t batch = 1 << 15;
  const bool sweeps = sizeof(T) == 4 && f.arity == 1;
  const std::uint64_t count = sweeps ? UINT32_MAX / effort.stride + 1 : effort.samples;
  std::mt19937_64 random(1);
  std::array<double, 2> worst{};
  for (std::uint64_t first = 0; first < count; first += batch) {
    const std::size_t size = std::min(batch, count - first);
    std::vector<T> a(size);
    std::vector<T> b(size);
    std::vector<Exact> exact(size);
    for (std::size_t i = 0; i < size; ++i) {
      const auto pattern = static_cast<std::uint32_t>((first + i) * effort.stride);
      a[i] = sweeps ? std::bit_cast<float>(pattern) : sample<T>(random);
      if (f.arity == 2) b[i] = sample<T>(random);
      // The x87 unit takes a hundred times longer over a NaN.
      exact[i] = std::isnan(a[i]) ? a[i] : f.exact(a[i], b[i]);
    }
    for (std::size_t which = 0; which < contexts.size(); ++which) {
      rt::AbstractContext& ctx = *contexts.at(which);
      const auto y = f.run(ctx.tensor(a, {size}), ctx.tensor(b, {size})).template to_vector<T>();
      for (std::size_t i = 0; i < size; ++i) {
        const Exact least_scale = f.cancels ? std::abs(std::max(a[i], b[i])) : 0;
        worst.at(which) = std::max(worst.at(which), ulps(y[i], exact[i], least_scale));
      }
    }
  }
  return worst;
}

/// Errors are rounded up.
void print_row(const Function& f, const Contexts& contexts, Effort effort) {
  std::cout << "| " << f.name << std::fixed << std::setprecision(1);
  for (const auto errors :
       {measure<float>(f, contexts, effort), measure<double>(f, contexts, effort)}) {
    for (const double error : errors) std::cout << " | " << std::ceil(error * 10) / 10;
  }
  std::cout << " |\n" << std::flush;
}

}  // namespace

int main(int argc, char** argv) {
  const std::span arguments(argv, static_cast<std::size_t>(argc));
  Effort effort;
  if (argc > 1) effort.stride = std::max(std::stoull(arguments[1]), 1ULL);
  if (argc > 2) effort.samples = std::stoull(arguments[2]);
  std::cout << "| Function | float32 | float32, Eigen | float64 | float64, Eigen |\n"
               "|---|---|---|---|---|\n";
  bench::with_new_context([&](rt::AbstractContext& usual) {
    bench::with_eigen_context([&](rt::AbstractContext& portable) {
      for (const Function& f : functions) {
        if (argc <= 3 || f.name == arguments[3]) print_row(f, {&usual, &portable}, effort);
      }
    });
  });
}
