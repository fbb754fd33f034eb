#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>

#include <rt/exec/packed_weight.hpp>
#include <rt/graph/simplify.hpp>

namespace rt::detail {

/// The compiled form of a traced function: its executable, and the packing of its weights.
class FunctionCode {
 public:
  [[gnu::cold]] FunctionCode(const Function& function, const PureGraph& pure, bool packs_weights,
                             Engine& engine)
      : parameters_(pure.parameters), engine_(engine), replacers_(parameters_.size()) {
    List<Strides> strides;
    for (const Node& node : pure.graph.nodes) {
      if (node.op() != Op::parameter) continue;
      const auto [kind, index] = parameters_[node.payload];
      strides.push_back(kind == Op::capture ? function.captures[index].state().strides
                                            : dense_strides(node.spec.shape));
    }
    PackedGraph packed;
    if (packs_weights) {
      packed = WeightPacker::run(pure.graph, pure.steady_parameters(), WeightPacker::Mode::outside);
    }
    const bool has_weights = !packed.packings.empty();
    if (has_weights) strides = adopt(packed, strides);
    executable_ = Box(new Executable(has_weights ? packed.graph : pure.graph, strides, engine));
  }

  [[nodiscard]] const Executable& executable() const { return *executable_; }
  /// The packed form that can take the place of an argument, if there is one.
  [[nodiscard]] const PackedWeight* replacer(std::size_t parameter) const {
    return replacers_[parameter];
  }

  void run(Inputs arguments, std::span<Tensor> outputs) const {
    const auto is_dense = [](const Tensor* each) { return each->state().dense; };
    if (feeds_.empty() && std::ranges::all_of(arguments, is_dense)) {
      return executable_->run(arguments, outputs);
    }
    feed_and_run(arguments, outputs);
  }

 private:
  struct Feed {
    std::size_t parameter = 0;
    Box<PackedWeight> weight;
  };

  /// Returns the strides of the new parameters.
  List<Strides> adopt(PackedGraph& packed, std::span<const Strides> strides) {
    List<Strides> fed;
    for (const auto [parameter, index] : packed.feeds) {
      feeds_.push_back({parameter, {}});
      fed.push_back(strides[parameter]);
      if (index >= packed.packings.size()) continue;
      Packing& packing = packed.packings[index];
      fed.back() = dense_strides(packing.graph.nodes.back().spec.shape);
      feeds_.back().weight = Box(new PackedWeight(std::move(packing), strides[parameter], engine_));
      if (feeds_.back().weight->can_replace()) replacers_[parameter] = feeds_.back().weight.get();
    }
    return fed;
  }

  /// The executable takes a capture as it lay at the trace, and all else dense.
  [[gnu::noinline]] void feed_and_run(Inputs arguments, std::span<Tensor> outputs) const {
    TensorList made(feeds_.empty() ? arguments.size() : feeds_.size());
    InlineVector<const Tensor*, 8> ready(made.size());
    for (std::size_t i = 0; i < made.size(); ++i) {
      const std::size_t parameter = feeds_.empty() ? i : feeds_[i].parameter;
      const Tensor& given = *arguments[parameter];
      ready[i] = &resolved(given);
      const bool is_as_traced =
          parameters_[parameter].kind == Op::capture && given.state().promise == nullptr;
      if (!is_as_traced && !ready[i]->state().dense && !is_folded(given)) {
        ready[i] = &(made[i] = engine_.runner.copy(*ready[i]));
      }
      if (!feeds_.empty() && feeds_[i].weight) {
        ready[i] = &(made[i] = feeds_[i].weight->of(*ready[i])->panels);
      }
    }
    executable_->run(ready, outputs);
  }

  std::span<const Binding> parameters_;
  Engine& engine_;
  List<Feed> feeds_;  ///< For each parameter of the executable; empty if nothing is packed.
  List<const PackedWeight*> replacers_;
  Box<Executable> executable_;
};

}  // namespace rt::detail
