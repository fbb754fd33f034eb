#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <rt/ops/contraction.hpp>

/// Sums of products. Operands are promoted to one dtype, which the result has; 16-bit floats
/// compute in float32.
namespace rt {
namespace detail {

/// The labels of the axes of an einsum's operands and result. Those under an ellipsis get digits.
class EinsumLabels {
 public:
  EinsumLabels(std::string_view equation, std::span<const Tensor> operands) : equation_(equation) {
    std::string text(equation);
    std::erase(text, ' ');
    const std::size_t arrow = text.find("->");
    const std::string_view terms = std::string_view(text).substr(0, arrow);
    const auto count = static_cast<std::size_t>(std::ranges::count(terms, ',')) + 1;
    if (count != operands.size())
      refuse(join("has ", count, " operands, and got ", operands.size()));
    for (std::size_t start = 0; const Tensor& operand : operands) {
      const std::string_view term = terms.substr(start, terms.find(',', start) - start);
      add_operand(term, operand.shape());
      start += term.size() + 1;
    }
    arrow == std::string::npos ? choose_output() : set_output(text.substr(arrow + 2));
  }

  [[nodiscard]] const std::string& of_operand(std::size_t index) const { return operands_[index]; }
  [[nodiscard]] const std::string& of_output() const { return output_; }

 private:
  static constexpr std::string_view ellipsis = "...";
  static constexpr std::string_view digits = "01234567";
  static constexpr std::string_view letters =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  static_assert(digits.size() == max_rank);

  [[noreturn]] void refuse(std::string_view reason) const {
    fail(Code::invalid_argument, "einsum: \"", equation_, "\" ", reason);
  }

  /// `term` with the last `axes` digits for its ellipsis, if it has one.
  [[nodiscard]] std::string expanded(std::string_view term, std::size_t axes) const {
    std::string labels(term);
    const std::size_t place = labels.find(ellipsis);
    if (place != std::string::npos) labels.erase(place, ellipsis.size());
    if (labels.find_first_not_of(letters) != std::string::npos) {
      refuse(join(R"(may have only letters and one "..." in ")", term, '"'));
    }
    if (place != std::string::npos) labels.insert(place, digits.substr(digits.size() - axes));
    return labels;
  }

  void add_operand(std::string_view term, const Shape& shape) {
    const auto rank = static_cast<std::size_t>(shape.rank());
    const std::size_t unnamed = rank - std::min(expanded(term, 0).size(), rank);
    operands_.push_back(expanded(term, unnamed));
    if (operands_.back().size() != rank) {
      refuse(join("has \"", term, "\" for an operand of the shape ", shape));
    }
    most_unnamed_ = std::max(most_unnamed_, unnamed);
    all_ += operands_.back();
  }

  void choose_output() {
    output_ = expanded(ellipsis, most_unnamed_);
    for (const char letter : letters) {
      if (std::ranges::count(all_, letter) == 1) output_ += letter;
    }
  }

  void set_output(std::string_view term) {
    output_ = expanded(term, most_unnamed_);
    for (const char label : output_) {
      if (std::ranges::count(output_, label) > 1) refuse(join("repeats ", label, " in its output"));
      if (!all_.contains(label)) refuse(join("has ", label, " only in its output"));
    }
  }

  std::string_view equation_;
  std::vector<std::string> operands_;
  std::string all_;
  std::string output_;
  std::size_t most_unnamed_ = 0;
};

}  // namespace detail

/// Einstein summation, as in `einsum("bij,bjk->bik", a, b)`. Without `->`, the output has the axes
/// of `...` and then the letters that occur once, in ASCII order. A letter that repeats within an
/// operand takes its diagonal, and axes of size 1 broadcast.
inline Tensor einsum(std::string_view equation, std::span<const Tensor> operands) {
  const detail::EinsumLabels labels(equation, operands);
  detail::Contraction contraction("einsum");
  for (std::size_t i = 0; i < operands.size(); ++i)
    contraction.add(operands[i], labels.of_operand(i));
  return std::move(contraction).result(labels.of_output());
}
template <std::convertible_to<Tensor>... Rest>
Tensor einsum(std::string_view equation, const Tensor& first, const Rest&... rest) {
  return einsum(equation, std::array{first, Tensor(rest)...});
}

/// Sums the products over each of `a_axes` paired with its partner in `b_axes`. The result has the
/// other axes of `a`, and then those of `b`.
inline Tensor tensordot(const Tensor& a, const Tensor& b, const Axes& a_axes, const Axes& b_axes) {
  constexpr std::string_view op = "tensordot";
  detail::checked_axes(op, a_axes, a.shape());
  detail::checked_axes(op, b_axes, b.shape());
  const auto sizes = [](const Tensor& x, Axes axes) {
    for (std::int64_t& axis : axes) axis = x.size(axis);
    return axes;
  };
  if (sizes(a, a_axes) != sizes(b, b_axes)) {
    fail(Code::invalid_argument, op, ": the axes ", a_axes, " of ", a.shape(), " and ", b_axes,
         " of ", b.shape(), " differ in number or size");
  }
  const std::string left("abcdefgh", static_cast<std::size_t>(a.rank()));
  std::string right("ABCDEFGH", static_cast<std::size_t>(b.rank()));
  std::string output = left + right;
  for (int i = 0; i < a_axes.rank(); ++i) {
    const char label = left.begin()[detail::checked_axis(op, a_axes[i], a.shape())];
    char& partner = right.begin()[detail::checked_axis(op, b_axes[i], b.shape())];
    std::erase(output, label);
    std::erase(output, std::exchange(partner, label));
  }
  detail::Contraction contraction(op);
  contraction.add(a, left);
  contraction.add(b, right);
  return std::move(contraction).result(output);
}

/// The same over the last `count` axes of `a` and the first `count` of `b`.
inline Tensor tensordot(const Tensor& a, const Tensor& b, std::int64_t count = 2) {
  if (count < 0 || count > std::min(a.rank(), b.rank())) {
    fail(Code::invalid_argument, "tensordot: ", a.shape(), " and ", b.shape(), " do not both have ",
         count, " axes");
  }
  const auto paired = static_cast<int>(count);
  return tensordot(a, b, detail::all_axes(a.rank()).range(a.rank() - paired, a.rank()),
                   detail::all_axes(paired));
}

/// The dot products of the vectors along `axis` of each operand. The other axes broadcast.
inline Tensor vecdot(const Tensor& a, const Tensor& b, std::int64_t axis = -1) {
  constexpr std::string_view op = "vecdot";
  if (a.size(detail::checked_axis(op, axis, a.shape())) !=
      b.size(detail::checked_axis(op, axis, b.shape()))) {
    fail(Code::invalid_argument, op, ": ", a.shape(), " and ", b.shape(), " differ on axis ", axis);
  }
  const std::array vectors{moveaxis(a, axis, -1), moveaxis(b, axis, -1)};
  detail::broadcast_shapes(op, vectors[0].shape(), vectors[1].shape());
  return einsum("...i,...i", vectors);
}

}  // namespace rt
