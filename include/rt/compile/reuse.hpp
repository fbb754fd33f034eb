#pragma once

#include <cstddef>
#include <cstdint>

#include <rt/compile/plan.hpp>
#include <rt/core/inline_vector.hpp>

namespace rt::detail {

/// Finds the inputs of a plan that an output may be written over, on any back end.
class ReusePlanner {
 public:
  static constexpr std::uint32_t none = UINT32_MAX;

  /// For each output, an input or `none`; no input is named twice. `offered` has the spec of each
  /// input that is dense and may be given up, and null for the others.
  [[gnu::cold]] static List<std::uint32_t> run(const Plan& plan, const List<const Spec*>& offered) {
    const List<Life> lives = lives_in(plan);
    List<std::uint32_t> free;
    for (std::uint32_t input = 0; input < offered.size(); ++input) {
      if (offered[input] != nullptr && !lives[Plan::first_input + input].is_barred) {
        free.push_back(input);
      }
    }
    List<std::uint32_t> chosen;
    for (const Spec& spec : plan.outputs) {
      const std::size_t output = plan.first_output() + chosen.size();
      const Life& written = lives[output];
      chosen.push_back(none);
      if (written.is_barred || written.first == none) continue;
      for (std::uint32_t& input : free) {
        const Spec& old = *offered[input];
        const std::uint32_t last_read = lives[Plan::first_input + input].last;
        if (old.dtype != spec.dtype || old.bytes() != spec.bytes() || last_read > written.first)
          continue;
        if (last_read == written.first &&
            !works_in_place(plan.steps[last_read], Plan::first_input + input, output)) {
          continue;
        }
        chosen.back() = input;
        input = free.back();
        free.pop_back();
        break;
      }
    }
    return chosen;
  }

 private:
  /// The steps that use a buffer.
  struct Life {
    std::uint32_t first = none;
    std::uint32_t last = 0;
    bool is_barred = false;  ///< One of them is neither a product nor a kernel.
  };

  static List<Life> lives_in(const Plan& plan) {
    List<Life> lives(plan.first_output() + plan.outputs.size());
    for (std::uint32_t id = 0; id < plan.steps.size(); ++id) {
      const Step& step = plan.steps[id];
      const bool is_known = step.product || step.kernel.parameters.size() == step.addresses.size();
      for (const Address& address : step.addresses) {
        Life& life = lives[address.buffer];
        life = {life.first == none ? id : life.first, id, life.is_barred || !is_known};
      }
    }
    return lives;
  }

  /// Only a map visits each element once: the CPU splits other kernels into loops that load their
  /// inputs again. Back ends keep the order of a map's loads and stores for each element, and its
  /// tail touches no other, so it is enough that each element is read before it is written.
  static bool works_in_place(const Step& step, std::size_t input, std::size_t output) {
    if (step.product || step.kernel.kind != Kernel::Kind::map || step.kernel.is_indexed())
      return false;
    std::size_t store = none;
    for (const Instruction& instruction : step.kernel.code) {
      if (instruction.op != Op::load && instruction.op != Op::store) continue;
      const std::size_t buffer = step.addresses[instruction.parameter].buffer;
      if (buffer != input && buffer != output) continue;
      if (store != none) return false;
      if (buffer == output) store = instruction.parameter;
    }
    if (store == none) return false;
    for (std::size_t i = 0; i < step.addresses.size(); ++i) {
      if (step.addresses[i].buffer != input) continue;
      if (step.addresses[i].offset != step.addresses[store].offset) return false;
      for (int axis = 0; axis < step.sizes.rank(); ++axis) {
        if (step.accesses[i].stride(axis) != step.accesses[store].stride(axis)) return false;
      }
    }
    return true;
  }
};

}  // namespace rt::detail
