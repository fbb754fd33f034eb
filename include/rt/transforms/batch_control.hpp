#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>

#include <rt/control/while_loop.hpp>
#include <rt/transforms/batch.hpp>

namespace rt::detail {

/// Issues a branch or a loop for a batch. Only the values that vary get a batch axis.
class BatchedControl {
 public:
  /// Issues the ops of a body for these arguments and captures.
  using Issue = std::function<Batch(const Graph&, const Batch& arguments, const Batch& captures)>;

  BatchedControl(const Node& node, const Batch& inputs, std::int64_t size, Issue issue)
      : op_(dynamic_cast<const BodyControl&>(*node.control)),
        device_(*node.device()),
        inputs_(inputs),
        key_(inputs.values[0]),
        size_(size),
        issue_(std::move(issue)),
        batched_(op_.outputs) {}

  /// An output that is not `needed` may be left empty.
  Batch run(std::span<const bool> needed) && {
    const TensorList outputs = Subset::settle([&] {
      if (const auto* scan = dynamic_cast<const Scan*>(&op_)) return scanned(*scan, needed);
      if (const auto* loop = dynamic_cast<const WhileLoop*>(&op_)) return looped(*loop);
      return branched(dynamic_cast<const Branch&>(op_));
    });
    return Batch::of(outputs, batched_);
  }

 private:
  [[nodiscard]] Batch body(std::size_t index, const Batch& inputs, const Batch& arguments) const {
    const Function& function = *op_.bodies[index];
    return issue_(function.graph, arguments,
                  inputs.part(op_.first_capture(index), function.captures.size()));
  }

  void batch_all() {
    batched_.require([](std::size_t /*output*/) { return true; });
  }

  TensorList branched(const Branch& branch) {
    const auto plain = [&](std::size_t i) {
      return body(i, inputs_, {}).conformed(batched_, size_);
    };
    if (branch.bodies.size() == 1) {
      const std::array<BodyFunction, 1> only{[&](Tensors) { return plain(0); }};
      return Branch::apply_whole(key_, {}, only, device_);
    }
    if (!inputs_.is_batched[1]) return branch.apply_changed(inputs_.values, device_, plain);

    batch_all();
    const auto zeros = [&](Tensors) {
      TensorList all;
      for (const auto& [dtype, shape] : branch.results) {
        all.push_back(filled(runtime_of(key_), {dtype, with_leading(size_, shape)}, 0, &device_));
      }
      return all;
    };
    if (size_ == 0) return zeros({});
    const auto side = [&](std::size_t index, const Tensor& mask) {
      const std::array<BodyFunction, 2> either{
          [&](Tensors) { return body(index, with_stand_ins(inputs_, mask), {}).whole(size_); },
          zeros};
      return Branch::apply(key_, holds_anywhere(mask), either, device_);
    };
    const Tensor mask = reshape(inputs_.values[1], {size_});
    TensorList results = side(0, mask);
    const TensorList others = side(1, logical_not(mask));
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i] = select(mask, results[i], others[i]);
    return results;
  }

  TensorList scanned(const Scan& scan, std::span<const bool> needed) {
    const std::size_t carries = scan.carries;
    Batch xs = inputs_.part(1 + carries, scan.sequences);
    for (std::size_t i = 0; i < xs.values.size(); ++i) {
      if (xs.is_batched[i]) xs.values[i] = move_axis(xs.values[i], 0, 1);
    }
    const auto turn = [&](Tensors given) {
      Batch arguments = Batch::of(given.first(carries), batched_);
      for (std::size_t i = 0; i < scan.sequences; ++i)
        arguments.add(given[carries + i], xs.is_batched[i]);
      const TensorList all = body(0, inputs_, arguments).conformed(batched_, size_);
      TensorList kept;
      for (std::size_t i = 0; i < all.size(); ++i) {
        if (i < carries || needed[i]) kept.push_back(all[i]);
      }
      return kept;
    };
    const TensorList first = inputs_.part(1, carries).conformed(batched_, size_);
    const TensorList kept = Scan::apply(key_, turn, first, xs.values, scan.turns, device_);
    TensorList results(scan.outputs);
    for (std::size_t i = 0, next = 0; i < results.size(); ++i) {
      if (i >= carries && !needed[i]) continue;
      results[i] = move_axis(kept[next++], i >= carries && batched_.has(i) ? 1 : 0, 0);
    }
    return results;
  }

  TensorList looped(const WhileLoop& loop) {
    const TensorList first = inputs_.part(1, loop.carries).conformed(batched_, size_);
    if (has_varying_condition_) return looped_while_any(loop, first);
    const auto condition = [&](Tensors state) {
      const Batch flag = body(0, inputs_, Batch::of(state, batched_));
      has_varying_condition_ = flag.is_batched[0];
      if (has_varying_condition_) Subset::try_again();
      return flag.values;
    };
    const auto turn = [&](Tensors state) {
      return body(1, inputs_, Batch::of(state, batched_)).conformed(batched_, size_);
    };
    return WhileLoop::apply(key_, condition, turn, first, loop.bound, device_);
  }

  /// The last carry says which elements go on.
  TensorList looped_while_any(const WhileLoop& loop, TensorList state) {
    batch_all();
    if (size_ == 0) return state;
    const auto goes_on = [&](Tensors values) {
      return reshape(body(0, inputs_, Batch::of(values)).whole(size_)[0], {size_});
    };
    const auto turn = [&](Tensors given) {
      const Tensor& mask = given.back();
      const Tensors values = given.first(loop.carries);
      const Batch captures = with_stand_ins(inputs_, mask);
      TensorList next = body(1, captures, with_stand_ins(Batch::of(values), mask)).whole(size_);
      for (std::size_t i = 0; i < next.size(); ++i) next[i] = select(mask, next[i], values[i]);
      next.push_back(mask & goes_on(next));
      return next;
    };
    state.push_back(goes_on(state));
    const auto condition = [](Tensors given) { return tensors_of(holds_anywhere(given.back())); };
    state = WhileLoop::apply(key_, condition, turn, state, loop.bound, device_);
    state.pop_back();
    return state;
  }

  const BodyControl& op_;
  const AbstractDevice& device_;
  const Batch& inputs_;
  const Tensor& key_;
  std::int64_t size_;
  Issue issue_;
  Subset batched_;  ///< Of the outputs.
  bool has_varying_condition_ = false;
};

}  // namespace rt::detail
