#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <rt/autodiff/rules.hpp>
#include <rt/core/inline_vector.hpp>

namespace rt::detail {

/// Adds up the gradient of one value. The gradients of its slices and of its gathers are held back
/// and joined at once, so that a loop over the parts of a tensor costs no more than their size.
class GradientSum {
 public:
  void add(Derivative part) { add_to(total_, std::move(part)); }

  /// Whether `add_part` takes the gradient of an op on a value with this shape.
  static bool is_part(const Operation& operation, const Shape& whole, const Shape& result) {
    if ((operation.op != Op::slice && operation.op != Op::gather) || result.product() == 0)
      return false;
    if (operation.op == Op::slice) return operation.ints[3] == 1;
    const int axis = static_cast<int>(operation.ints[0]);
    return result.with(axis, whole[axis]) == whole;
  }

  /// `range` has the op's attributes. `indices` are a gather's, and empty for a slice.
  [[gnu::noinline]] void add_part(const Dims& range, const Tensor& indices, const Shape& whole,
                                  Derivative part) {
    Piece piece{range, indices, std::move(part.value)};
    const bool repeats =
        parts_ != nullptr && !indices.has_value() && parts_->pieces.back().range == range;
    if (parts_ != nullptr && !repeats && !continues(piece)) join_parts();
    if (parts_ == nullptr) {
      parts_ = new Parts{whole, part.exists};
    } else {
      parts_->exists = either(parts_->exists, part.exists);
    }
    if (repeats) {
      parts_->pieces.back().gradient += piece.gradient;
    } else {
      parts_->pieces.push_back(std::move(piece));
    }
  }

  /// Empty if nothing was added.
  Derivative& total() {
    if (parts_ != nullptr) join_parts();
    return total_;
  }

  GradientSum() = default;
  GradientSum(const GradientSum&) = delete;
  GradientSum& operator=(const GradientSum&) = delete;
  ~GradientSum() { delete parts_; }

 private:
  struct Piece {
    Dims range;  ///< [axis, start, count, 1] for a slice, and [axis] for a gather.
    Tensor indices;
    Tensor gradient;
  };

  /// Slices that follow each other along an axis, or gathers along one.
  struct Parts {
    Shape whole;
    Tensor exists;
    List<Piece> pieces{};
  };

  [[nodiscard]] int axis() const { return static_cast<int>(parts_->pieces[0].range[0]); }

  [[nodiscard]] bool is_falling() const {
    return parts_->pieces[0].range[1] > parts_->pieces.back().range[1];
  }

  [[nodiscard]] bool continues(const Piece& next) const {
    const Dims& last = parts_->pieces.back().range;
    const Tensor& indices = parts_->pieces.back().indices;
    const Dims& range = next.range;
    if (range.rank() != last.rank() || range[0] != last[0]) return false;
    if (indices.has_value()) {
      // Joining copies them, which a large part does not repay.
      return next.gradient.size() < parts_->whole.product() / 4 &&
             indices.dtype() == next.indices.dtype() &&
             indices.shape().with(axis(), 0) == next.indices.shape().with(axis(), 0);
    }
    const bool is_first = parts_->pieces.size() == 1;
    return ((is_first || is_falling()) && range[1] + range[2] <= last[1]) ||
           (!is_falling() && range[1] >= last[1] + last[2]);
  }

  [[nodiscard]] Tensor joined(const TensorList& parts) const {
    return parts.size() == 1 ? parts[0] : concat(parts, axis());
  }

  [[gnu::noinline]] void join_parts() {
    const Piece& first = parts_->pieces[0];
    const AbstractDevice& device = first.gradient.device();
    const Scope scope(*first.gradient.state().runtime,
                      {.request = {&device, DeviceRequest::gradient}});
    first.indices.has_value() ? join_gathers() : join_slices();
    delete std::exchange(parts_, nullptr);
  }

  void join_slices() {
    const List<Piece>& pieces = parts_->pieces;
    TensorList parts;
    std::int64_t end = 0;
    const auto fill_up_to = [&](std::int64_t start) {
      if (start <= end) return;
      parts.push_back(literal_zeros(pieces[0].gradient, parts_->whole.with(axis(), start - end)));
    };
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      const Piece& piece = pieces[is_falling() ? pieces.size() - 1 - i : i];
      fill_up_to(piece.range[1]);
      parts.push_back(piece.gradient);
      end = piece.range[1] + piece.range[2];
    }
    fill_up_to(parts_->whole[axis()]);
    add({joined(parts), parts_->exists});
  }

  void join_gathers() {
    TensorList indices;
    TensorList gradients;
    for (const Piece& piece : parts_->pieces) {
      indices.push_back(piece.indices);
      gradients.push_back(piece.gradient);
    }
    const Tensor start =
        total_.has_value() ? total_.value : literal_zeros(gradients[0], parts_->whole);
    total_ = {scatter_add(start, joined(indices), joined(gradients), axis()),
              total_.has_value() ? either(total_.exists, parts_->exists) : parts_->exists};
  }

  Derivative total_;
  Parts* parts_ = nullptr;
};

}  // namespace rt::detail
