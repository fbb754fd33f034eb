#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include <rt/core/index_map.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/core/variable.hpp>
#include <rt/graph/control.hpp>

namespace rt::detail {

/// The ops that a tape has recorded, with a number for each value that it follows. The record is
/// flat, so nothing recurses on its length.
class Recording {
 public:
  using Id = std::uint32_t;
  static constexpr Id none = 0;

  /// Holding the tensor also keeps its address, which names it, from being reused.
  struct Slot {
    Tensor tensor;
    Id id = none;
  };

  /// An op. Its inputs and then its outputs are the slots from `first` on. A watched tensor is the
  /// output of an op with no inputs, and a read is an identity op on its variable.
  struct Record {
    Operation operation;
    std::size_t first = 0;
    std::size_t inputs = 0;
    std::size_t outputs = 0;
    std::shared_ptr<const Control> control{};  ///< Keeps the descriptor of a control op alive.
  };

  /// Of the state of a tensor or a variable.
  [[nodiscard]] Id id_of(const void* state) const {
    const Id id = ids_.find(state);
    return id != IndexMap::absent ? id : none;
  }
  /// One more than the highest id.
  [[nodiscard]] std::size_t ids() const { return producers_.size(); }

  [[nodiscard]] const Record& record(std::size_t index) const { return records_[index]; }
  std::span<Slot> slots(const Record& op) { return {&slots_[op.first], op.inputs + op.outputs}; }

  void watch(const Tensor& tensor) {
    if (id_of(&tensor.state()) == none) finish_record({}, slots_.size(), {&tensor, 1});
  }

  void add(const Operation& operation, Inputs inputs, std::span<const Tensor> outputs) {
    const std::size_t first = slots_.size();
    for (const Tensor* input : inputs) slots_.push_back({*input, id_of(&input->state())});
    finish_record(operation, first, outputs);
    if (is_view(operation.op) || outputs[0].is_traced()) return;
    for (const Tensor& output : outputs) new_elements_ += static_cast<std::size_t>(output.size());
  }

  void add_read(const Variable& variable, const Tensor& value) {
    slots_.push_back({value, follow(variable)});
    finish_record({.op = Op::identity}, slots_.size() - 1, {&value, 1});
  }

  /// The records that the targets depend on, in order.
  [[nodiscard]] List<std::uint32_t> history_of(std::span<const Tensor> targets) {
    List<std::uint32_t> history;
    List<bool> is_listed(records_.size() + 1);
    const auto list = [&](Id id) {
      if (std::exchange(is_listed[producers_[id]], true) || producers_[id] == 0) return;
      history.push_back(static_cast<std::uint32_t>(producers_[id] - 1));
    };
    for (const Tensor& target : targets) list(id_of(&target.state()));
    for (std::size_t next = 0; next < history.size(); ++next) {  // NOLINT(*-loop-convert): it grows
      const Record& op = records_[history[next]];
      for (const Slot& input : slots(op).first(op.inputs)) list(input.id);
    }
    std::ranges::sort(history);
    return history;
  }

  /// Lets go of the ops whose results nothing holds or depends on. It looks only once enough has
  /// been recorded to pay for the look, and may renumber everything.
  void forget_unused() {
    const std::size_t count = records_.size();
    if (new_elements_ > (count + 16) * elements_per_record || count > 2 * kept_ + 1024) sweep();
  }

 private:
  static constexpr std::size_t elements_per_record = 1024;

  Id name(const void* state, std::size_t producer) {
    const auto id = static_cast<Id>(producers_.size());
    producers_.push_back(producer);
    ids_.set(state, id);
    return id;
  }

  Id follow(const Variable& variable) {
    if (const Id known = id_of(&variable.state()); known != none) return known;
    variables_.push_back(variable);
    return name(&variable.state(), 0);
  }

  /// The op's inputs are the slots from `first` on.
  void finish_record(const Operation& operation, std::size_t first,
                     std::span<const Tensor> outputs) {
    records_.push_back({operation, first, slots_.size() - first, outputs.size()});
    if (operation.op == Op::control)
      records_.back().control = Control::of(operation).shared_from_this();
    for (const Tensor& output : outputs) {
      const bool is_followed = is_floating(output.dtype());
      slots_.push_back({output, is_followed ? name(&output.state(), records_.size()) : none});
    }
  }

  /// Going backwards, each op that is dropped lets go of the outputs of those before it.
  [[gnu::noinline]] void sweep() {
    List<bool> is_needed(ids());
    kept_ = new_elements_ = 0;
    for (std::size_t index = records_.size(); index-- > 0;) {
      Record& op = records_[index];
      const std::span<Slot> all = slots(op);
      const auto is_used = [&](const Slot& output) {
        const TensorState& state = output.tensor.state();
        const bool is_read = op.inputs == 1 && &all[0].tensor.state() == &state;
        return output.id != none && (is_needed[output.id] || state.references > (is_read ? 2 : 1));
      };
      if (std::ranges::any_of(all.last(op.outputs), is_used)) {
        ++kept_;
        for (const Slot& input : all.first(op.inputs)) is_needed[input.id] = true;
        continue;
      }
      for (const Slot& output : all.last(op.outputs)) ids_.set(&output.tensor.state(), none);
      for (Slot& slot : all) slot = {};
      op = {};
    }
    if (2 * kept_ < records_.size()) *this = compacted(is_needed);
    kept_ = records_.size();
  }

  [[gnu::cold]] Recording compacted(std::span<const bool> is_needed) {
    Recording fresh;
    List<Id> renamed(ids());
    for (const std::optional<Variable>& variable : variables_) {
      if (!variable || !is_needed[id_of(&variable->state())]) continue;
      renamed[id_of(&variable->state())] = fresh.follow(*variable);
    }
    for (const Record& op : records_) {
      if (op.outputs == 0) continue;
      const std::size_t first = fresh.slots_.size();
      List<Tensor> outputs;
      for (const Slot& input : slots(op).first(op.inputs)) {
        fresh.slots_.push_back({input.tensor, renamed[input.id]});
      }
      for (const Slot& output : slots(op).last(op.outputs)) outputs.push_back(output.tensor);
      fresh.finish_record(op.operation, first, outputs);
      for (const Slot& output : slots(op).last(op.outputs)) {
        renamed[output.id] = fresh.id_of(&output.tensor.state());
      }
    }
    return fresh;
  }

  IndexMap ids_;
  /// For each id, one more than the index of the record that made it; or 0.
  List<std::size_t> producers_ = List<std::size_t>(1);
  List<Slot> slots_;
  List<Record> records_;
  List<std::optional<Variable>> variables_;
  std::size_t new_elements_ = 0;  ///< Recorded since the last sweep.
  std::size_t kept_ = 0;          ///< The records after it.
};

}  // namespace rt::detail
