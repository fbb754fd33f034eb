#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>

#include <rt/device/cpu/backend.hpp>

namespace rt::cpu {

/// A gather with one index for each contiguous row, such as an embedding's: a copy for each row.
class RowGather final : public Routine {
 public:
  /// Whether a program only takes its first parameter at the signed indices of its second.
  static bool suits(const Program& program) {
    const auto& streams = program.streams;
    const Instruction& gather = program.code[program.code.back().args[0]];
    if (streams.size() != 3 || gather.op != Op::gather || gather.parameter != 0) return false;
    const Instruction* index = &program.code[gather.args[0]];
    if (index->op == Op::cast) index = &program.code[index->args[0]];
    return index->op == Op::load && (streams[1].dtype == int64 || streams[1].dtype == int32) &&
           streams[0].stride == Stride::one && streams[1].stride == Stride::zero &&
           streams[2].stride == Stride::one && streams[2].dtype == streams[0].dtype;
  }

  explicit RowGather(const Program& program)
      : Routine(enter),
        bytes_(size_of(program.streams[0].dtype)),
        has_long_indices_(program.streams[1].dtype == int64) {}

  [[nodiscard]] std::size_t scratch_bytes() const override { return 0; }

 private:
  static void enter(Block* block, const Routine* self) noexcept {
    static_cast<const RowGather*>(self)->copy_rows(*block);  // NOLINT(*-static-cast-downcast)
  }

  void copy_rows(const Block& block) const {
    const auto at = [&](std::size_t stream, std::int64_t row) {
      return block.cursors.at(stream).data + row * block.cursors.at(stream).row_step;
    };
    const Access& table = block.accesses[0];
    for (std::int64_t row = 0; row < block.rows; ++row) {
      const std::int64_t index =
          has_long_indices_ ? *as<std::int64_t>(at(1, row)) : *as<std::int32_t>(at(1, row));
      if (const std::optional<std::int64_t> place = block.fault->check(index, table)) {
        std::memcpy(at(2, row), at(0, row) + *place * bytes_,
                    static_cast<std::size_t>(block.columns * bytes_));
      }
    }
  }

  std::int64_t bytes_;
  bool has_long_indices_;
};

}  // namespace rt::cpu
