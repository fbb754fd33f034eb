#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <rt/compile/kernel.hpp>
#include <rt/core/inline_vector.hpp>

namespace rt::cpu {

/// The kernel's parameters, and after them the scratch rows that carry values between loops.
constexpr std::size_t max_streams = max_kernel_parameters + 8;

/// How a parameter moves along a row.
enum class Stride : std::uint8_t { zero, one, two, other };

/// A legal kernel, arranged as the work on one row for given strides. Both back ends run this.
///
/// Straight sections, which compute what is the same for the whole row, alternate with loops over
/// the row. A loop's values are used in that loop only, except for its reductions.
struct Program {
  struct Stream {
    DType dtype;
    Stride stride;
  };

  struct Section {
    std::uint32_t begin;
    std::uint32_t end;
    bool is_loop;
  };

  std::size_t parameters = 0;  ///< The streams after these are scratch rows.
  detail::List<Stream> streams;
  std::vector<Instruction> code;
  detail::List<Section> sections;

  /// For each value, the last instruction that uses it, or else its own position.
  [[nodiscard]] detail::List<std::uint32_t> last_uses() const {
    detail::List<std::uint32_t> last(code.size());
    for (std::uint32_t id = 0; id < code.size(); ++id) {
      last[id] = id;
      for (const std::uint32_t arg : code[id].inputs()) last[arg] = id;
    }
    return last;
  }
};

constexpr bool touches_memory(Op op) {
  return op == Op::load || op == Op::iota || op == Op::gather || op == Op::store;
}

/// In registers a bool is 32 equal bits.
constexpr int lane_bytes(DType dtype) { return dtype == bool_ ? 4 : size_of(dtype); }

constexpr std::uint64_t lane_bits(const Instruction& constant) {
  return constant.dtype == bool_ && constant.bits != 0 ? UINT32_MAX : constant.bits;
}

/// Splits a kernel into one loop for each reduction that must finish before the next can start.
class Scheduler {
 public:
  static Program run(const Kernel& kernel, std::span<const Stride> strides) {
    Scheduler pass(kernel);
    pass.program_.parameters = strides.size();
    for (std::size_t i = 0; i < strides.size(); ++i) {
      pass.program_.streams.push_back({kernel.parameters[i].dtype, strides[i]});
    }
    const std::size_t last_stage = pass.classify();
    for (std::size_t stage = 0; stage <= last_stage; ++stage) {
      pass.add_straight_section(stage);
      pass.add_loop(stage);
    }
    return std::move(pass.program_);
  }

 private:
  struct Facts {
    bool varies = false;    ///< Along the row.
    std::size_t stage = 0;  ///< How many loops must end before it can be computed.
    std::size_t first_loop = SIZE_MAX;
    std::size_t last_loop = 0;  ///< Of those that read it.
    std::uint32_t id = 0;       ///< In the program.
    std::uint16_t stash = 0;    ///< The stream that keeps it for later loops, if not 0.
  };

  explicit Scheduler(const Kernel& kernel) : code_(kernel.code), facts_(code_.size()) {}

  /// Whether a loop exists for the sake of this instruction.
  [[nodiscard]] bool is_root(std::size_t id) const {
    return is_reduction(code_[id].op) || (code_[id].writes() && facts_[id].varies);
  }

  [[nodiscard]] std::size_t loop_of_root(std::size_t id) const {
    return facts_[id].stage - (is_reduction(code_[id].op) ? 1 : 0);
  }

  /// Returns the last stage.
  std::size_t classify() {
    std::size_t last_stage = 0;
    for (std::size_t id = 0; id < code_.size(); ++id) {
      const Instruction& step = code_[id];
      Facts& facts = facts_[id];
      facts.varies =
          step.op == Op::scatter_add ||
          (touches_memory(step.op) && program_.streams[step.parameter].stride != Stride::zero);
      for (const std::uint32_t arg : step.inputs()) {
        facts.varies = facts.varies || facts_[arg].varies;
        facts.stage = std::max(facts.stage, facts_[arg].stage);
      }
      if (is_reduction(step.op)) facts = {.varies = false, .stage = facts.stage + 1};
      last_stage = std::max(last_stage, facts.stage);
    }
    for (std::size_t id = code_.size(); id-- > 0;) {
      const std::size_t loop = is_root(id) ? loop_of_root(id) : facts_[id].first_loop;
      for (const std::uint32_t arg : code_[id].inputs()) {
        facts_[arg].first_loop = std::min(facts_[arg].first_loop, loop);
        facts_[arg].last_loop = std::max(facts_[arg].last_loop, loop);
      }
    }
    return last_stage;
  }

  void append(std::size_t id, Instruction step) {
    for (std::uint32_t& arg : step.inputs()) arg = facts_[arg].id;
    facts_[id].id = static_cast<std::uint32_t>(program_.code.size());
    program_.code.push_back(step);
  }

  void close_section(bool is_loop) {
    const std::uint32_t begin = program_.sections.empty() ? 0 : program_.sections.back().end;
    const auto end = static_cast<std::uint32_t>(program_.code.size());
    if (begin != end) program_.sections.push_back({begin, end, is_loop});
  }

  void add_straight_section(std::size_t stage) {
    for (std::size_t id = 0; id < code_.size(); ++id) {
      if (!facts_[id].varies && facts_[id].stage == stage && !is_root(id)) append(id, code_[id]);
    }
    close_section(false);
  }

  void add_loop(std::size_t stage) {
    detail::List<char> needed(code_.size());
    for (std::size_t id = code_.size(); id-- > 0;) {
      if (is_root(id) && loop_of_root(id) == stage) needed[id] = 1;
      if (needed[id] == 0 || facts_[id].stash != 0) continue;
      for (const std::uint32_t arg : code_[id].inputs()) needed[arg] = facts_[arg].varies ? 1 : 0;
    }
    for (std::size_t id = 0; id < code_.size(); ++id) {
      if (needed[id] == 0) continue;
      const Instruction& step = code_[id];
      const std::uint16_t stash = facts_[id].stash;
      append(id, stash != 0 ? Instruction{Op::load, step.dtype, stash} : step);
      if (stash == 0 && facts_[id].varies && facts_[id].last_loop > stage) try_to_stash(id);
    }
    close_section(true);
  }

  /// What is not stashed is computed again.
  void try_to_stash(std::size_t id) {
    const Instruction& step = code_[id];
    detail::List<Program::Stream>& streams = program_.streams;
    if (step.op == Op::load || step.op == Op::iota || streams.size() == max_streams) return;
    facts_[id].stash = static_cast<std::uint16_t>(streams.size());
    streams.push_back({step.dtype == bool_ ? uint32 : step.dtype, Stride::one});
    program_.code.push_back({Op::store, step.dtype, facts_[id].stash, {facts_[id].id}});
  }

  const std::vector<Instruction>& code_;
  detail::List<Facts> facts_;
  Program program_;
};

}  // namespace rt::cpu
