#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <utility>
#include <vector>

#include <rt/core/abstract_tape.hpp>
#include <rt/core/context.hpp>

namespace rt {

/// Whether a tape gives gradients once, or as often as it is asked.
enum class Lifetime : std::uint8_t { once, persistent };
using Lifetime::persistent;

/// Records the ops of the calling thread for as long as it lives, to differentiate them. It follows
/// watched tensors and all floating variables. Tapes nest, and work inside `jit`. A tape is used
/// and destroyed on the thread that made it.
class Tape {
 public:
  explicit Tape(AbstractContext& context, Lifetime lifetime = Lifetime::once)
      : tape_(context.runtime().make_tape(lifetime == persistent)) {}

  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  /// Follows a floating tensor from now on.
  void watch(const Tensor& tensor) { tape_->watch(tensor); }

  /// Records nothing more. Gradients of what is recorded can still be asked for.
  void stop() { tape_->stop(); }

  /// The gradient of the sum of `target`, or of `target * seed`; zeros for a source that it does
  /// not depend on. Ends the tape unless that is persistent.
  Tensor gradient(const Tensor& target, Source source, const Tensor& seed = {}) {
    return std::move(of_one(target, {&source, 1}, seed)[0]);
  }
  std::vector<Tensor> gradient(const Tensor& target, std::initializer_list<Source> sources,
                               const Tensor& seed = {}) {
    return as_vector(of_one(target, sources, seed));
  }
  /// For a vector of tensors, of variables, or of `Source`s.
  template <class T>
  std::vector<Tensor> gradient(const Tensor& target, const std::vector<T>& sources,
                               const Tensor& seed = {}) {
    return as_vector(of_one(target, listed<T>(sources), seed));
  }

  /// For the transforms: see `AbstractTape::gradients`.
  detail::TensorList gradients(std::span<const Tensor> targets, std::span<const Tensor> seeds,
                               std::span<const Tensor> sources) {
    return tape_->gradients(targets, seeds, listed(sources));
  }

 private:
  template <class T>
  static detail::List<Source> listed(std::span<const T> sources) {
    detail::List<Source> list;
    for (const T& source : sources) list.push_back(source);
    return list;
  }

  static std::vector<Tensor> as_vector(const detail::TensorList& list) {
    return {list.begin(), list.end()};
  }

  detail::TensorList of_one(const Tensor& target, std::span<const Source> sources,
                            const Tensor& seed) {
    return tape_->gradients({&target, 1}, {&seed, seed.has_value() ? 1U : 0U}, sources);
  }

  detail::Box<detail::AbstractTape> tape_;
};

}  // namespace rt
