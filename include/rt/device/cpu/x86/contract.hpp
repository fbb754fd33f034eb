#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <rt/device/cpu/program.hpp>
#include <rt/device/cpu/x86/arithmetic.hpp>

namespace rt::cpu::x86 {

/// Folds each float product that only one sum or difference reads into it, as an `fma`. The product
/// turns into an unused constant, so that no instruction moves.
inline void contract_products(Program& program) {
  std::vector<Instruction>& code = program.code;
  detail::List<std::size_t> readers(code.size());
  for (const Instruction& step : code) {
    for (const std::uint32_t arg : step.inputs()) ++readers[arg];
  }
  for (const Program::Section& section : program.sections) {
    for (std::uint32_t id = section.begin; id < section.end; ++id) {
      Instruction& sum = code[id];
      if ((sum.op != Op::add && sum.op != Op::subtract) || !is_floating(sum.dtype)) continue;
      const auto is_foldable = [&](std::uint32_t arg) {
        return arg >= section.begin && code[arg].op == Op::multiply && readers[arg] == 1;
      };
      const std::size_t side = is_foldable(sum.args[1]) ? 1 : 0;
      if (!is_foldable(sum.args.at(side))) continue;
      const Instruction product = std::exchange(code[sum.args.at(side)], {Op::constant, sum.dtype});
      const std::uint64_t negation = side == 1 ? negates_product : negates_addend;
      sum = {Op::fma,
             sum.dtype,
             0,
             {product.args[0], product.args[1], sum.args.at(1 - side)},
             sum.op == Op::subtract ? negation : 0};
    }
  }
}

/// Gives the dtype float16 to each stream that is only ever converted from it or to it. Its loads
/// and stores then convert, and the conversions turn into bitcasts, which cost nothing.
inline void contract_conversions(Program& program) {
  std::vector<Instruction>& code = program.code;
  detail::List<std::size_t> readers(code.size());
  detail::List<std::size_t> accesses(program.streams.size());
  for (const Instruction& step : code) {
    for (const std::uint32_t arg : step.inputs()) ++readers[arg];
    if (step.op == Op::load || step.op == Op::store) ++accesses[step.parameter];
  }
  for (Instruction& step : code) {
    Instruction& source = code[step.args[0]];
    const bool loads = step.op == Op::from_half && source.op == Op::load;
    if (!loads && (step.op != Op::store || source.op != Op::to_half)) continue;
    const std::size_t stream = loads ? source.parameter : step.parameter;
    if (readers[step.args[0]] != 1 || accesses[stream] != 1 ||
        program.streams[stream].dtype != uint16)
      continue;
    program.streams[stream].dtype = float16;
    (loads ? step : source).op = Op::bitcast;
  }
}

}  // namespace rt::cpu::x86
