#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include <rt/compile/step.hpp>
#include <rt/core/cancellation_guard.hpp>
#include <rt/device/cpu/matmul.hpp>

/// Steps of a plan, with all that depends only on their sizes worked out once.
namespace rt::cpu {

class BoundProduct final : public detail::BoundStep {
 public:
  /// `epilogue` runs the step's kernel, if it needs one.
  BoundProduct(const detail::Step& step, const Routine* epilogue, Resources& resources)
      : a_(step.addresses[step.accesses.size()]),
        b_(step.addresses[step.accesses.size() + 1]),
        c_(step.addresses[step.has_kernel() ? step.accesses.size() - 1 : 2]),
        bias_(step.finish ? step.addresses[step.finish->bias.value_or(0)] : a_),
        epilogue_(epilogue != nullptr ? new Epilogue(step, *epilogue) : nullptr),
        product_(*step.product, resources, &step, epilogue_.get()) {}

  void run(std::byte* const* buffers) const override {
    product_.run({a_.in(buffers), b_.in(buffers), c_.in(buffers), bias_.in(buffers), buffers});
  }

 private:
  detail::Address a_;
  detail::Address b_;
  detail::Address c_;
  detail::Address bias_;  ///< Any address, if there is none.
  detail::Box<Epilogue> epilogue_;
  BlockedProduct product_;
};

/// A small launch, as the few blocks that it comes to.
class RecordedLaunch final : public detail::BoundStep {
 public:
  RecordedLaunch(const Routine& routine, std::size_t parameters, std::size_t streams)
      : routine_(routine), parameters_(parameters), streams_(streams) {}

  /// The block's cursors count from the addresses, or else from the scratch memory.
  void add(const Block& block, const detail::Address* addresses) {
    extents_.push_back({block.rows, block.columns});
    for (std::size_t i = 0; i < streams_; ++i) {
      const Cursor& cursor = block.cursors.at(i);
      const detail::Address start = i < parameters_ ? addresses[i] : detail::Address{};
      walks_.push_back({{start.buffer, start.offset + std::bit_cast<std::intptr_t>(cursor.data)},
                        cursor.row_step,
                        cursor.column_step});
    }
  }

  void run(std::byte* const* buffers) const override {
    StackScratch scratch;  // NOLINT(*-member-init)
    Block block;           // NOLINT(*-member-init): a kernel that has no indices reads only these
    block.scratch = scratch.bytes.data();
    const Walk* walk = walks_.data();
    for (const auto [rows, columns] : extents_) {
      block.rows = rows;
      block.columns = columns;
      walk = set_cursors(block, walk, buffers);
      routine_.run(block);
    }
  }

  /// One row leaves its cursors where they were, so they need only be moved.
  [[nodiscard]] bool repeat(const detail::Repetition& turns) const override {
    if (extents_.size() > 1 || extents_[0].rows > 1) return false;
    StackScratch scratch;         // NOLINT(*-member-init)
    std::array<Block, 2> blocks;  // NOLINT(*-member-init)
    for (std::size_t half = 0; half < 2; ++half) {
      blocks.at(half).scratch = scratch.bytes.data();
      blocks.at(half).columns = extents_[0].columns;
      set_cursors(blocks.at(half), walks_.data(), turns.buffers + half * turns.count);
    }
    for (std::int64_t turn = 0; turn < turns.runs; ++turn) {
      detail::check_cancelled();
      Block& block = blocks.data()[turn % 2];
      block.rows = 1;
      routine_.run(block);
      for (std::size_t i = 0; i < parameters_; ++i) {
        std::byte*& data = block.cursors.data()[i].data;
        if (const std::ptrdiff_t move = turns.moves[walks_[i].start.buffer])
          data = detail::advance(data, move);
      }
    }
    return true;
  }

 private:
  struct Extent {
    std::int64_t rows;
    std::int64_t columns;
  };

  struct Walk {
    detail::Address start;
    std::int64_t row_step = 0;
    std::int64_t column_step = 0;
  };

  /// Returns the walks of the next block.
  const Walk* set_cursors(Block& block, const Walk* walk, std::byte* const* buffers) const {
    Cursor* cursor = block.cursors.data();
    const auto set = [&](const Cursor* end, std::byte* const* bases) {
      for (; cursor != end; ++cursor, ++walk)
        *cursor = {walk->start.in(bases), walk->row_step, walk->column_step};
    };
    set(cursor + parameters_, buffers);
    set(block.cursors.data() + streams_, &block.scratch);
    return walk;
  }

  const Routine& routine_;
  std::size_t parameters_;
  std::size_t streams_;
  detail::List<Extent> extents_;
  detail::List<Walk> walks_;
};

}  // namespace rt::cpu
