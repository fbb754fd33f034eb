#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include <rt/compile/kernel.hpp>
#include <rt/compile/tasks.hpp>
#include <rt/core/inline_vector.hpp>

namespace rt::detail {

/// The longest row whose reductions fuse with their users. It stays in cache between passes.
constexpr std::int64_t longest_fused_row = 16384;

/// `layout` broadcast to `domain`, without the axes of size 1. Fusion compares everything this way.
inline Layout over_domain(const Layout& layout, const Shape& domain) {
  const Layout full = layout.broadcast(domain);
  Layout squeezed{{}, {}, layout.offset};
  for (int axis = 0; axis < domain.rank(); ++axis) {
    if (domain[axis] == 1) continue;
    squeezed.shape.push_back(domain[axis]);
    squeezed.strides.push_back(full.strides[axis]);
  }
  return squeezed;
}

/// The loops of one kernel.
struct Nest {
  Kernel::Kind kind = Kernel::Kind::map;
  Shape sizes;
  AxisSet serial = 0;

  static Nest of_rows(const Shape& sizes) {
    return {Kernel::Kind::rows, sizes, 1U << (sizes.rank() - 1)};
  }

  /// The loops that a fusable task needs for itself.
  static Nest of(const Task& task) {
    const Layout result = over_domain(Layout::dense(task.spec.shape), task.domain());
    const Shape& sizes = result.shape;
    if (!is_reduction(task.op())) return {Kernel::Kind::map, sizes};
    AxisSet serial = 0;
    for (int axis = 0; axis < sizes.rank(); ++axis) {
      if (result.strides[axis] == 0) serial |= 1U << axis;
    }
    const bool is_row = !sizes.empty() && serial == of_rows(sizes).serial;
    return is_row && sizes.back() <= longest_fused_row ? of_rows(sizes)
                                                       : Nest{Kernel::Kind::reduce, sizes, serial};
  }

  /// Loops that serve both, if there are any. A map may cover a row kernel's elements, or its rows.
  static std::optional<Nest> join(const Nest& a, const Nest& b) {
    const Nest& richer = a.kind == Kernel::Kind::map ? b : a;
    const Nest& other = a.kind == Kernel::Kind::map ? a : b;
    const bool has_rows = richer.kind == Kernel::Kind::rows;
    const bool is_map = other.kind == Kernel::Kind::map;
    if (other.sizes == richer.sizes && (is_map || (has_rows && other.kind == richer.kind))) {
      return richer;
    }
    if (is_map && has_rows && other.sizes == richer.sizes.range(0, richer.sizes.rank() - 1)) {
      return richer;
    }
    return std::nullopt;
  }
};

/// Tasks that run as one kernel, or one task that does not fuse.
struct Group {
  Nest nest;
  List<TaskId> members;  ///< In program order.
};

struct Fusion {
  List<Group> groups;    ///< In an order in which they can run.
  List<char> is_stored;  ///< For each task, whether its result goes to memory.
};

/// Groups tasks into kernels in one backward sweep.
///
/// Each group has a depth: its distance, in kernels, from the end. A task takes the least depth
/// that its readers allow, and joins all of its readers at that depth or else none, one deeper.
/// Every edge between groups then changes depth, so groups never form a cycle, and no task is
/// computed twice.
class Fuser {
 public:
  static Fusion run(std::span<const Task> tasks) {
    Fuser pass(tasks);
    pass.find_row_lengths();
    for (auto id = static_cast<TaskId>(tasks.size()); id-- > 0;) pass.place(id);
    return {pass.in_running_order(), std::move(pass.is_stored_)};
  }

 private:
  // These bound the time to compile one kernel, and its need for registers.
  static constexpr std::size_t most_members = 256;
  static constexpr std::size_t most_reductions = 6;
  static constexpr TaskId unplaced = UINT32_MAX;

  struct Reader {
    TaskId task = 0;
    std::optional<Nest> shared;  ///< The loops that would let it take the value from a register.
  };

  struct Draft {
    Group group;
    std::size_t depth = 0;
    std::size_t reductions = 0;
    std::size_t stores = 0;
    List<View> loads{};
  };

  explicit Fuser(std::span<const Task> tasks)
      : tasks_(tasks),
        row_lengths_(tasks.size()),
        readers_(tasks.size()),
        draft_of_(tasks.size()),
        is_stored_(tasks.size()) {
    for (TaskId& draft : draft_of_) draft = unplaced;
  }

  /// Whether `seen` is each element of `task` once, in order.
  [[nodiscard]] bool is_whole(const Layout& seen, TaskId task) const {
    const Shape& shape = tasks_[task].spec.shape;
    return seen.offset == 0 && seen.is_dense() &&
           seen.shape == over_domain(Layout::dense(shape), shape).shape;
  }

  /// Marks the values that come, element for element, from a row reduction. Only those are worth
  /// computing inside the kernel that broadcasts them along a row.
  void find_row_lengths() {
    for (TaskId id = 0; id < tasks_.size(); ++id) {
      const Task& task = tasks_[id];
      if (!task.is_fusable() || task.domain().product() == 0) continue;
      const Nest nest = Nest::of(task);
      if (nest.kind == Kernel::Kind::rows) row_lengths_[id] = nest.sizes.back();
      if (nest.kind != Kernel::Kind::map) continue;
      for (const View& input : task.inputs) {
        if (!is_whole(over_domain(input.layout, task.domain()), input.task)) continue;
        row_lengths_[id] = std::max(row_lengths_[id], row_lengths_[input.task]);
      }
    }
  }

  [[nodiscard]] std::optional<Nest> shared_loops(const View& input, const Task& reader) const {
    const Task& source = tasks_[input.task];
    if (!reader.is_fusable() || !source.is_fusable() ||
        (is_reduction(source.op()) && row_lengths_[input.task] == 0)) {
      return std::nullopt;
    }
    const Layout seen = over_domain(input.layout, reader.domain());
    if (is_whole(seen, input.task)) return Nest{Kernel::Kind::map, seen.shape};
    const int row = seen.shape.rank() - 1;
    if (row >= 0 && seen.strides[row] == 0 && seen.shape[row] == row_lengths_[input.task] &&
        is_whole({seen.shape.range(0, row), seen.strides.range(0, row), seen.offset}, input.task)) {
      return Nest::of_rows(seen.shape);
    }
    return std::nullopt;
  }

  void place(TaskId id) {
    const Task& task = tasks_[id];
    const bool is_needed = task.is_needed_unread() || !readers_[id].empty();
    if (!task.computes() || !is_needed || task.spec.shape.product() == 0) return;

    std::size_t depth = 0;
    for (const Reader& reader : readers_[id]) {
      depth = std::max(depth, drafts_[draft_of_[reader.task]].depth + (reader.shared ? 0 : 1));
    }
    if (!task.is_fusable() || !join_readers(id, depth)) {
      drafts_.push_back(alone(id, task.is_fusable() ? depth + 1 : depth));
      drafts_.back().stores = 1;
      draft_of_[id] = static_cast<TaskId>(drafts_.size() - 1);
      is_stored_[id] = 1;
    }
    for (const View& input : task.inputs) {
      readers_[input.task].push_back({id, shared_loops(input, task)});
    }
  }

  [[nodiscard]] Draft alone(TaskId id, std::size_t depth) const {
    const Task& task = tasks_[id];
    Draft draft{{{}, {&id, &id + 1}}, depth, is_reduction(task.op()) ? 1U : 0U};
    if (!task.is_fusable()) return draft;
    draft.group.nest = Nest::of(task);
    for (const View& input : task.inputs) {
      if (tasks_[input.task].op() == Op::constant) continue;
      add_load(draft, {input.task, over_domain(input.layout, task.domain())});
    }
    return draft;
  }

  static void add_load(Draft& draft, const View& load) {
    if (std::ranges::find(draft.loads, load) == draft.loads.end()) draft.loads.push_back(load);
  }

  /// Makes one group of a task and all that read it at `depth`, if they fit together.
  bool join_readers(TaskId id, std::size_t depth) {
    Draft joined = alone(id, depth);
    List<TaskId> absorbed;
    bool is_stored = tasks_[id].output.has_value();
    const auto widen = [&](const std::optional<Nest>& nest) {
      const std::optional<Nest> both = nest ? Nest::join(joined.group.nest, *nest) : std::nullopt;
      if (both) joined.group.nest = *both;
      return both.has_value();
    };
    std::size_t members = 1;
    for (const Reader& reader : readers_[id]) {
      const TaskId index = draft_of_[reader.task];
      const Draft& other = drafts_[index];
      is_stored = is_stored || other.depth != depth;
      if (other.depth != depth) continue;
      if (!widen(reader.shared)) return false;
      if (std::ranges::find(absorbed, index) != absorbed.end()) continue;
      members += other.group.members.size();
      if (members > most_members || !widen(other.group.nest)) return false;
      absorbed.push_back(index);
      joined.reductions += other.reductions;
      joined.stores += other.stores;
      for (const View& load : other.loads) {
        if (load.task != id) add_load(joined, load);
      }
    }
    joined.stores += is_stored ? 1 : 0;
    if (joined.loads.size() + joined.stores > max_kernel_parameters ||
        joined.reductions > most_reductions) {
      return false;
    }
    commit(std::move(joined), absorbed);
    is_stored_[id] = is_stored ? 1 : 0;
    return true;
  }

  void commit(Draft joined, std::span<const TaskId> absorbed) {
    List<TaskId>& members = joined.group.members;
    for (const TaskId index : absorbed) {
      const Draft gone = std::exchange(drafts_[index], {});
      for (const TaskId member : gone.group.members) members.push_back(member);
    }
    if (absorbed.size() > 1) std::ranges::sort(members);
    if (absorbed.empty()) drafts_.emplace_back();
    const TaskId home = absorbed.empty() ? static_cast<TaskId>(drafts_.size() - 1) : absorbed[0];
    for (const TaskId member : members) draft_of_[member] = home;
    drafts_[home] = std::move(joined);
  }

  /// As near to program order as dependencies allow, which keeps as few values alive as eager does.
  List<Group> in_running_order() {
    enum Mark : std::uint8_t { waiting, expanded, done };
    List<Mark> marks(drafts_.size());
    List<Group> order;
    List<TaskId> stack;
    for (TaskId id = 0; id < tasks_.size(); ++id) {
      if (draft_of_[id] == unplaced || marks[draft_of_[id]] == done) continue;
      if (drafts_[draft_of_[id]].group.members.back() == id) stack.push_back(draft_of_[id]);
      while (!stack.empty()) {
        const TaskId index = stack.back();
        if (marks[index] == waiting) {
          marks[index] = expanded;
          for (const TaskId source : sources_of(index)) {
            if (marks[source] == waiting) stack.push_back(source);
          }
          continue;
        }
        if (std::exchange(marks[index], done) != done)
          order.push_back(std::move(drafts_[index].group));
        stack.pop_back();
      }
    }
    return order;
  }

  [[nodiscard]] List<TaskId> sources_of(TaskId draft) const {
    List<TaskId> sources;
    for (const TaskId member : drafts_[draft].group.members) {
      for (const View& input : tasks_[member].inputs) {
        if (draft_of_[input.task] != unplaced) sources.push_back(draft_of_[input.task]);
      }
    }
    return sources;
  }

  std::span<const Task> tasks_;
  List<std::int64_t> row_lengths_;
  List<List<Reader>> readers_;
  List<Draft> drafts_;
  List<TaskId> draft_of_;
  List<char> is_stored_;
};

}  // namespace rt::detail
