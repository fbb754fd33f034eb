#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include <rt/compile/product.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/core/layout.hpp>
#include <rt/graph/graph.hpp>

namespace rt::detail {

using TaskId = std::uint32_t;

/// Elements of a task's result.
struct View {
  TaskId task = 0;
  Layout layout;

  friend bool operator==(const View& a, const View& b) {
    return a.task == b.task && a.layout.offset == b.layout.offset &&
           a.layout.shape == b.layout.shape && a.layout.strides == b.layout.strides;
  }
};

/// A node that is not a view: a parameter, a constant, an iota, or an op with a dense result.
struct Task {
  Operation operation;
  Spec spec;
  std::uint64_t payload = 0;
  List<View> inputs{};
  std::optional<std::size_t> output{};  ///< Which output of the cluster it is.
  /// The code of a control op. The task's own result is the scratch memory of that.
  std::shared_ptr<const Subprogram> program{};
  List<Dims> corners{};  ///< For a concat, the index in the result at which each input begins.
  std::shared_ptr<const Product> product{};
  /// Its part of the concat that alone reads it, if it is written straight there.
  std::shared_ptr<const View> home{};
  std::size_t readers = 0;  ///< Among the tasks that an output depends on.

  [[nodiscard]] Op op() const { return operation.op; }
  [[nodiscard]] bool is_needed_unread() const { return output || operation.has_effect(); }
  [[nodiscard]] bool computes() const { return !inputs.empty(); }
  [[nodiscard]] bool is_fusable() const { return is_elementwise(op()) || is_reduction(op()); }
  [[nodiscard]] bool is_literal() const { return operation.device == nullptr; }
  /// What a fusable task loops over.
  [[nodiscard]] const Shape& domain() const {
    return is_reduction(op()) ? inputs[0].layout.shape : spec.shape;
  }
};

struct PlanOptions {
  bool is_real_time = false;
  bool fuses_products = false;  ///< Whether the device binds steps.
  /// For a plan that runs again and again, whether each parameter stays the same.
  std::span<const bool> is_steady{};
  /// For a loop's turn, the input that each of its first outputs replaces, or else SIZE_MAX.
  std::span<const std::size_t> carried_from{};
  bool is_bound_whole = false;  ///< Whether the device binds plans.
};

}  // namespace rt::detail
