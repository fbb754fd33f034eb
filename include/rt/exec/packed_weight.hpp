#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include <rt/cache/signature.hpp>
#include <rt/compile/weight_packer.hpp>
#include <rt/core/append_only_map.hpp>
#include <rt/exec/executable.hpp>

namespace rt::detail {

/// Whether a variable's value is only a stand-in, whose elements are in its one packed form.
inline bool is_folded(const Tensor& value) {
  const TensorState& state = value.state();
  return !state.dense && state.data == nullptr && state.size > 0;
}

/// The tensor that a stand-in stands for. It keeps the packed form.
[[gnu::cold]] inline Tensor unfolded(const Tensor& stand_in, OpRunner& runner) {
  Notebook& notebook = runner.tensors().notebook();
  const std::shared_ptr<const PackedForm> form = notebook.packed_form(stand_in.state(), nullptr);
  Tensor whole = form->panels;
  for (const Operation& view : form->undo) whole = runner.view(view, whole);
  // Views alone would make the form keep itself alive.
  if (&owner_of(whole) == &owner_of(form->panels)) whole = runner.copy(whole);
  whole = runner.dense(whole);
  notebook.add_packed_form(whole.state(), form);
  return whole;
}

/// Gives one packed form of a tensor. The form stays with the tensor, so all functions and
/// signatures share it, and a variable's new value starts without.
class PackedWeight {
 public:
  /// `strides` are those of the tensors that it will be given.
  [[gnu::cold]] PackedWeight(Packing packing, const Strides& strides, Engine& engine)
      : packing_(std::move(packing)), strides_(strides), engine_(engine) {
    recipe_.add(packing_.undo.size());
    for (const Node& node : packing_.graph.nodes) {
      recipe_.add_dims(node.operation.ints, node.inputs.size() << 16 |
                                                static_cast<std::uint64_t>(node.spec.dtype) << 8 |
                                                static_cast<std::uint64_t>(node.op()));
      recipe_.add(node.payload);
      for (const NodeId input : node.inputs) recipe_.add(input);
    }
  }

  /// Null if `source` does not have it yet.
  [[nodiscard]] std::shared_ptr<const PackedForm> find(const Tensor& source) const {
    if (is_exposed(source)) return nullptr;
    return engine_.tensors.notebook().packed_form(source.state(), &recipe_);
  }

  /// `source` is resolved. If it is a stand-in, it has this form.
  [[nodiscard]] std::shared_ptr<const PackedForm> of(const Tensor& source) const {
    const std::shared_ptr<const PackedForm> known = find(source);
    return known ? known : pack(source);
  }

  /// Whether the function has no other use for the source, which the form can give back.
  [[nodiscard]] bool can_replace() const { return !packing_.undo.empty(); }

  [[nodiscard, gnu::cold]] Tensor stand_in_for(const Tensor& source) const {
    Tensor stand_in = engine_.tensors.placeholder(source.spec(), &source.device(), {});
    stand_in.state().dense = false;
    stand_in.state().data = nullptr;
    engine_.tensors.notebook().add_packed_form(stand_in.state(), of(source));
    return stand_in;
  }

 private:
  [[nodiscard, gnu::cold]] std::shared_ptr<const PackedForm> pack(const Tensor& source) const {
    const Executable& packer = *packer_.get(
        true, 0, [&] { return Box(new Executable(packing_.graph, {&strides_, 1}, engine_)); });
    const auto form = shared(new PackedForm{recipe_, {}, packing_.undo});
    try {
      packer.run(std::array{&source}, {&form->panels, 1});
    } catch (const Error& error) {
      if (error.code() != Code::resource_exhausted) throw;
      fail(error.code(), error.what(), "; or turn off JitOptions::packs_weights");
    }
    if (!is_exposed(source)) engine_.tensors.notebook().add_packed_form(source.state(), form);
    return form;
  }

  Packing packing_;
  Strides strides_;
  Engine& engine_;
  Signature recipe_;
  mutable AppendOnlyMap<bool, Box<Executable>, 1> packer_;
};

}  // namespace rt::detail
