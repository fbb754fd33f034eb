#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <rt/ops/linalg.hpp>
#include <rt/ops/reduction.hpp>
#include <rt/ops/views.hpp>

namespace rt::detail {

/// A sum of products of tensors whose axes are named by one ASCII character each.
class Contraction {
 public:
  /// `op` names the caller in errors.
  explicit Contraction(std::string_view op) : op_(op) { sizes_.fill(1); }

  /// `labels` has one for each axis. One that repeats takes the diagonal, and an axis of size 1
  /// broadcasts against those of other operands.
  void add(const Tensor& operand, std::string_view labels) {
    for (std::size_t i = 0; i < labels.size(); ++i) {
      const std::int64_t size = operand.size(static_cast<std::int64_t>(i));
      const std::int64_t first = operand.size(static_cast<std::int64_t>(labels.find(labels[i])));
      std::int64_t& known = sizes_.at(index_of(labels[i]));
      if (size != first || (size != 1 && known != 1 && size != known)) {
        fail(Code::invalid_argument, op_, ": axis ", i, " of operand ", factors_.size(), ", ",
             operand.shape(), ", is paired with an axis of size ", size != first ? first : known);
      }
      if (size != 1) known = size;
    }
    dtype_ = result_type(dtype_, operand.dtype());
    factors_.push_back({operand, Labels(labels)});
  }

  /// The product of the operands, summed over each label that `output` lacks.
  Tensor result(std::string_view output) && {
    if (dtype_ == bool_) fail(Code::invalid_argument, op_, ": needs a numeric dtype, and got bool");
    const Shape shape = shape_of(output);
    check_shape(op_, shape);
    for (Factor& factor : factors_) {
      factor.tensor = astype(astype(factor.tensor, dtype_), widened(dtype_));
      factor = with_distinct_axes(factor);
      count_uses(factor.labels, 1);
    }
    count_uses(output, 1);
    for (Factor& factor : factors_) sum_unshared_axes(factor);
    while (factors_.size() > 1) {
      const auto [first, second] = cheapest_pair();
      factors_[first] = product(factors_[first], factors_[second]);
      factors_.erase(factors_.begin() + static_cast<std::ptrdiff_t>(second));
    }
    const Factor& last = factors_[0];
    const Labels order = kept(output, [&](char label) { return last.has(label); });
    return astype(reshape(last.ordered(order), shape), dtype_);
  }

 private:
  using Labels = std::string;

  struct Factor {
    Tensor tensor;
    Labels labels;

    [[nodiscard]] bool has(char label) const { return labels.contains(label); }

    [[nodiscard]] Axes axes_of(std::string_view some) const {
      Axes axes;
      for (const char label : some) axes.push_back(static_cast<std::int64_t>(labels.find(label)));
      return axes;
    }
    [[nodiscard]] Tensor ordered(std::string_view all) const {
      return permute_dims(tensor, axes_of(all));
    }
  };

  /// The labels of two factors, by their parts in a batched matrix product.
  struct Roles {
    Labels batch;
    Labels rows;
    Labels inner;
    Labels columns;

    [[nodiscard]] Labels of_result() const { return batch + rows + columns; }
  };

  static std::size_t index_of(char label) { return static_cast<unsigned char>(label); }

  template <class Predicate>
  static Labels kept(std::string_view labels, const Predicate& keeps) {
    Labels some;
    for (const char label : labels) {
      if (keeps(label)) some += label;
    }
    return some;
  }

  [[nodiscard]] Shape shape_of(std::string_view labels) const {
    if (labels.size() > max_rank) {
      fail(Code::invalid_argument, op_, ": needs a result or a partial product of ", labels.size(),
           " axes, and a tensor has at most ", int{max_rank}, "; merge some axes with reshape");
    }
    Shape shape;
    for (const char label : labels) shape.push_back(sizes_.at(index_of(label)));
    return shape;
  }

  /// A float, since that of a bad choice may overflow.
  [[nodiscard]] double elements(std::string_view labels) const {
    double count = 1;
    for (const char label : labels) count *= static_cast<double>(sizes_.at(index_of(label)));
    return count;
  }

  void count_uses(std::string_view labels, int change) {
    for (const char label : labels) uses_.at(index_of(label)) += change;
  }
  [[nodiscard]] int uses(char label) const { return uses_.at(index_of(label)); }

  /// Drops the axes of size 1, and takes the diagonal of those that share a label.
  static Factor with_distinct_axes(const Factor& given) {
    Axes units;
    Labels labels;
    for (int axis = 0; const char label : given.labels) {
      given.tensor.size(axis) == 1 ? units.push_back(axis) : labels.push_back(label);
      ++axis;
    }
    Tensor x = squeeze(given.tensor, units);
    for (std::size_t second = labels.size(); second-- > 0;) {
      const std::size_t first = labels.find(labels[second]);
      if (first == second) continue;
      x = diagonal(x, static_cast<int>(first), static_cast<int>(second));
      labels.erase(second, 1);
    }
    return {x, labels};
  }

  /// The diagonal takes the place of the axis `first`, which is the earlier one.
  static Tensor diagonal(const Tensor& x, int first, int second) {
    const Tensor squares = moveaxis(x, {first, second}, {-2, -1});
    const std::int64_t size = x.size(first);
    const Tensor flat =
        reshape(squares, squares.shape().range(0, x.rank() - 1).with(-1, size * size));
    return moveaxis(slice(flat, -1, 0, size * size, size + 1), -1, first);
  }

  void sum_unshared_axes(Factor& factor) const {
    const Labels unshared = kept(factor.labels, [&](char label) { return uses(label) == 1; });
    if (unshared.empty()) return;
    factor.tensor = summed(factor.tensor, factor.axes_of(unshared));
    std::erase_if(factor.labels, [&](char label) { return uses(label) == 1; });
  }

  static Tensor summed(const Tensor& x, const Axes& axes) {
    return reduce(Op::sum, x, axes, dropdims, x.dtype());
  }

  [[nodiscard]] Roles roles(const Factor& a, const Factor& b) const {
    return {kept(a.labels, [&](char label) { return b.has(label) && uses(label) > 2; }),
            kept(a.labels, [&](char label) { return !b.has(label); }),
            kept(a.labels, [&](char label) { return b.has(label) && uses(label) == 2; }),
            kept(b.labels, [&](char label) { return !a.has(label); })};
  }

  /// The two factors whose product frees the most memory, or takes the least; and of those, the two
  /// that take the least work.
  [[nodiscard]] std::pair<std::size_t, std::size_t> cheapest_pair() const {
    const auto cost = [&](const Factor& a, const Factor& b) {
      const Roles parts = roles(a, b);
      const Labels result = parts.of_result();
      const double growth = elements(result) - elements(a.labels) - elements(b.labels);
      return std::tuple(result.size() > max_rank, growth, elements(result + parts.inner));
    };
    std::pair<std::size_t, std::size_t> best{0, 1};
    for (std::size_t second = 2; second < factors_.size(); ++second) {
      for (std::size_t first = 0; first < second; ++first) {
        if (cost(factors_[first], factors_[second]) <
            cost(factors_[best.first], factors_[best.second])) {
          best = {first, second};
        }
      }
    }
    return best;
  }

  Factor product(const Factor& a, const Factor& b) {
    const Roles parts = roles(a, b);
    const Shape shape = shape_of(parts.of_result());
    const auto matrices = [&](const Factor& x, const Labels& rows, const Labels& columns) {
      return reshape(
          x.ordered(parts.batch + rows + columns),
          {shape_of(parts.batch).product(), shape_of(rows).product(), shape_of(columns).product()});
    };
    const Tensor left = matrices(a, parts.rows, parts.inner);
    const Tensor right = matrices(b, parts.inner, parts.columns);
    count_uses(parts.batch, -1);
    return {reshape(batched_product(left, right), shape), parts.of_result()};
  }

  /// Outer and dot products need no matrix product, which has a cost for each of the batch.
  static Tensor batched_product(const Tensor& left, const Tensor& right) {
    if (left.size(2) == 1) return left * right;
    if (left.size(1) != 1 || right.size(2) != 1) return matmul(left, right);
    static constexpr Composite dot{"dot", [](const Operation&, Inputs x, std::span<Tensor> y) {
                                     y[0] = summed(*x[0] * matrix_transpose(*x[1]), -1);
                                   }};
    return apply_op({.op = Op::composite, .composite = &dot}, left, right);
  }

  std::string_view op_;
  std::vector<Factor> factors_;
  DType dtype_ = bool_;
  // By label:
  std::array<std::int64_t, 128> sizes_{};
  std::array<int, 128> uses_{};  ///< How many factors have it, with the output as one.
};

}  // namespace rt::detail
