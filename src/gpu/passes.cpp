#include "passes.hpp"

#include <algorithm>
#include <cstddef>

namespace rt::gpu {
namespace {

using Code = std::vector<Instruction>;

/// Which values are the same for a whole item, and which writes happen once for it.
std::vector<bool> find_uniform(const Form& form, const Variant& variant) {
  std::vector<bool> is_uniform;
  for (const Instruction& step : form.kernel.code) {
    bool is_same =
        std::ranges::all_of(step.inputs(), [&](std::uint32_t arg) { return is_uniform[arg]; });
    if (step.op == Op::load || step.op == Op::iota || step.op == Op::gather || step.writes()) {
      is_same &= step.parameter >= form.given || (variant.uniform >> step.parameter & 1U) != 0;
    }
    is_uniform.push_back(is_same || is_reduction(step.op));
  }
  return is_uniform;
}

/// A reduction waits for the passes of those that it depends on.
std::vector<Steps> reductions_by_pass(const Code& code) {
  std::vector<Steps> passes;
  std::vector<std::size_t> passes_before;
  for (std::uint32_t id = 0; const Instruction& step : code) {
    std::size_t pass = 0;
    for (const std::uint32_t arg : step.inputs()) pass = std::max(pass, passes_before[arg]);
    if (is_reduction(step.op)) {
      if (pass == passes.size()) passes.emplace_back();
      passes[pass++].push_back(id);
    }
    passes_before.push_back(pass);
    ++id;
  }
  return passes;
}

/// What the effects need, short of the inputs of what is known.
std::vector<bool> needs_of(const Code& code, const Steps& effects, const std::vector<bool>& known) {
  std::vector<bool> needed(code.size());
  for (const std::uint32_t id : effects) {
    for (const std::uint32_t arg : code[id].inputs()) needed[arg] = true;
  }
  for (std::size_t id = code.size(); id-- > 0;) {
    if (!needed[id] || known[id]) continue;
    for (const std::uint32_t arg : code[id].inputs()) needed[arg] = true;
  }
  return needed;
}

}  // namespace

Passes::Passes(const Form& form, const Variant& variant) : is_kept(form.kernel.code.size()) {
  const Code& code = form.kernel.code;
  const std::vector<bool> is_uniform = find_uniform(form, variant);
  std::vector<bool> known(code.size());
  const auto pass_for = [&](const Steps& effects) {
    Pass pass{{}, {}, {}, effects};
    const std::vector<bool> needed = needs_of(code, effects, known);
    for (std::uint32_t id = 0; id < code.size(); ++id) {
      if (!needed[id] || (known[id] && is_uniform[id])) continue;
      Steps& varying = known[id] ? pass.recalled : pass.computed;
      (is_uniform[id] ? pass.uniform : varying).push_back(id);
      is_kept[id] = known[id];
      known[id] = is_uniform[id] || variant.slots > 0;
    }
    for (const std::uint32_t id : effects) known[id] = true;
    return pass;
  };

  for (const Steps& reductions : reductions_by_pass(code)) {
    over_elements.push_back(pass_for(reductions));
  }
  Steps of_elements;
  Steps of_items;
  for (std::uint32_t id = 0; id < code.size(); ++id) {
    if (code[id].writes()) (is_uniform[id] ? of_items : of_elements).push_back(id);
  }
  if (!of_elements.empty()) over_elements.push_back(pass_for(of_elements));
  once = pass_for(of_items);
}

}  // namespace rt::gpu
