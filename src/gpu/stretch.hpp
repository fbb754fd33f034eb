#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "matmul.hpp"
#include "one_block.hpp"
#include "replay.hpp"

namespace rt::gpu {

/// Steps of a plan, none of them a program, that are queued with no wait between them. Any thread
/// may run it.
class Stretch {
 public:
  /// `block`, if there is one, is the same steps. It refers to all else that it is given.
  Stretch(std::span<const detail::Step> steps, std::optional<OneBlock> block, Modules& modules,
          Multiplier& multiplier);

  [[nodiscard]] std::span<const detail::Step> steps() const { return steps_; }
  /// One step has a kernel already, which other sizes share.
  [[nodiscard]] bool runs_as_one_block() const { return block_ && steps_.size() > 1; }

  void run(std::byte* const* buffers);
  /// Slowly, and with a script of its own.
  void run_step(std::size_t index, std::byte* const* buffers);
  /// See `BoundStep::repeat`.
  bool repeat(const detail::Repetition& turns);

 private:
  /// A step's generated kernel, if it has one, and its loops if that is the whole step.
  struct Part {
    std::optional<GeneratedKernel> kernel;
    std::optional<Loops> loops;
  };

  struct Prepared {
    Prepared(Queue& queue, Script compiled) : script(std::move(compiled)), replay(queue, script) {}

    Script script;
    Replay replay;
  };

  Replay& replay_for(std::byte* const* buffers);
  void add_step(Script& script, std::size_t index, std::byte* const* buffers);
  void launch_block(const OneBlock& block, Arguments arguments);

  std::span<const detail::Step> steps_;
  std::optional<OneBlock> block_;
  Modules& modules_;
  Multiplier& multiplier_;
  std::deque<Part> parts_;
  Addresses library_operands_;  ///< Those whose alignment cuBLASLt's algorithms depend on.

  std::mutex mutex_;
  std::shared_ptr<const Module> block_module_;
  std::map<std::string, std::unique_ptr<Prepared>> by_alignments_;
};

}  // namespace rt::gpu
