#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include <rt/compile/fusion.hpp>
#include <rt/compile/tasks.hpp>
#include <rt/core/index_map.hpp>

namespace rt::detail {

/// A large sum that does not fuse with its users would make its terms go through memory, if
/// anything else reads them. This gives it copies of the cheap ops that lead to them from what is
/// in memory anyway, so that the statistics of a batch only read it.
class OwnTerms {
 public:
  explicit OwnTerms(List<Task>& tasks) : tasks_(tasks) {}

  /// For a task that is about to be appended.
  [[gnu::noinline]] void give_to(Task& sum) {
    if (sum.domain().product() <= longest_fused_row || Nest::of(sum).kind != Kernel::Kind::reduce)
      return;
    View& terms = sum.inputs[0];
    if (!is_whole(terms) || !is_cheap(tasks_[terms.task])) return mark_summed(terms.task);
    if (copy_chain(terms, most_ops)) return;
    // A product of two tensors, as in a variance or a gradient.
    Task product = tasks_[terms.task];
    bool has_copies = false;
    for (View& factor : product.inputs) {
      has_copies |=
          product.op() == Op::multiply && is_large(factor, product) && copy_chain(factor, most_ops);
    }
    has_copies ? append(std::move(product), terms) : mark_summed(terms.task);
  }

 private:
  static constexpr int most_ops = 4;

  static bool is_cheap(const Task& task) {
    const Op op = task.op();
    return op == Op::add || op == Op::subtract || op == Op::multiply || op == Op::cast;
  }

  [[nodiscard]] bool is_whole(const View& view) const {
    return view.layout.shape == tasks_[view.task].spec.shape && view.layout.is_dense();
  }
  [[nodiscard]] bool is_large(const View& input, const Task& reader) const {
    return !tasks_[input.task].is_literal() &&
           8 * tasks_[input.task].spec.shape.product() > reader.spec.shape.product();
  }

  void mark_summed(TaskId task) { summed_.set(task, 0); }
  void append(Task copy, View& view) {
    view.task = static_cast<TaskId>(tasks_.size());
    tasks_.push_back(std::move(copy));
  }

  /// Turns `view` to a copy of its task, if each op down to memory has one large input.
  bool copy_chain(View& view, int ops) {  // NOLINT(*-no-recursion): `most_ops` deep
    if (ops == 0 || !is_whole(view) || !is_cheap(tasks_[view.task]) || is_in_memory(view.task))
      return false;
    Task copy = tasks_[view.task];
    const auto is_source = [&](const View& input) { return is_large(input, copy); };
    if (std::ranges::count_if(copy.inputs, is_source) != 1) return false;
    View& source = *std::ranges::find_if(copy.inputs, is_source);
    if (!is_in_memory(source.task) && !copy_chain(source, ops - 1)) return false;
    append(std::move(copy), view);
    return true;
  }

  [[nodiscard]] bool is_in_memory(TaskId task) const {
    return !is_elementwise(tasks_[task].op()) || summed_.find(task) != IndexMap::absent;
  }

  List<Task>& tasks_;
  IndexMap summed_;  ///< Stored, if anything besides that sum reads them.
};

}  // namespace rt::detail
