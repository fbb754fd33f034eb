#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <rt/autodiff/rules.hpp>
#include <rt/core/inline_vector.hpp>

namespace rt::detail {

/// Adds up the gradient of one value. The gradients of slices that follow each other along an axis
/// are joined once, so that a loop over the slices of a tensor costs no more than its size.
class GradientSum {
 public:
  void add(Derivative part) { add_to(total_, std::move(part)); }

  /// `range` is [axis, start, count, 1], of a value with this shape.
  [[gnu::noinline]] void add_slice(const Dims& range, const Shape& whole, Derivative part) {
    const bool repeats = slices_ != nullptr && slices_->pieces.back().range == range;
    if (slices_ != nullptr && !repeats && !continues(range)) join_slices();
    if (slices_ == nullptr) {
      slices_ = new Slices{whole, part.exists};
    } else {
      slices_->exists = either(slices_->exists, part.exists);
    }
    if (repeats) {
      slices_->pieces.back().gradient += part.value;
    } else {
      slices_->pieces.push_back({range, std::move(part.value)});
    }
  }

  /// Empty if nothing was added.
  Derivative& total() {
    if (slices_ != nullptr) join_slices();
    return total_;
  }

  GradientSum() = default;
  GradientSum(const GradientSum&) = delete;
  GradientSum& operator=(const GradientSum&) = delete;
  ~GradientSum() { delete slices_; }

 private:
  struct Piece {
    Dims range;
    Tensor gradient;
  };

  struct Slices {
    Shape whole;
    Tensor exists;
    List<Piece> pieces{};
  };

  [[nodiscard]] bool is_falling() const {
    return slices_->pieces[0].range[1] > slices_->pieces.back().range[1];
  }

  [[nodiscard]] bool continues(const Dims& range) const {
    const Dims& last = slices_->pieces.back().range;
    const bool is_first = slices_->pieces.size() == 1;
    return range[0] == last[0] && (((is_first || is_falling()) && range[1] + range[2] <= last[1]) ||
                                   (!is_falling() && range[1] >= last[1] + last[2]));
  }

  [[gnu::noinline]] void join_slices() {
    const List<Piece>& pieces = slices_->pieces;
    const Tensor& like = pieces[0].gradient;
    const int axis = static_cast<int>(pieces[0].range[0]);
    TensorList parts;
    std::int64_t end = 0;
    const auto fill_up_to = [&](std::int64_t start) {
      if (start > end) parts.push_back(literal_zeros(like, slices_->whole.with(axis, start - end)));
    };
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      const auto& [range, gradient] = pieces[is_falling() ? pieces.size() - 1 - i : i];
      fill_up_to(range[1]);
      parts.push_back(gradient);
      end = range[1] + range[2];
    }
    fill_up_to(slices_->whole[axis]);
    const Scope scope(*like.state().runtime,
                      {.request = {&like.device(), DeviceRequest::gradient}});
    add({parts.size() == 1 ? parts[0] : concat(parts, axis), slices_->exists});
    delete std::exchange(slices_, nullptr);
  }

  Derivative total_;
  Slices* slices_ = nullptr;
};

}  // namespace rt::detail
