#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <rt/api.hpp>
#include <rt/exec/notebook.hpp>
#include <rt/interop/borrow.hpp>
#include <rt/interop/lend.hpp>
#include <rt/io/graph_reader.hpp>
#include <rt/remote/budget.hpp>
#include <rt/remote/stream.hpp>

namespace rt::detail::remote {

/// The error of one request, shared by all the results that it spoils. It is thrown by pointer.
struct Fault {
  Error error;
  bool was_read = false;
};
using FaultPtr = std::shared_ptr<Fault>;

/// The tensors of one client, by its ids. No other client has a name for them.
class Holdings {
 public:
  Holdings(Runtime& runtime, Budget& budget) : runtime_(runtime), budget_(budget) {}

  /// To be taken before the tensor is made.
  [[nodiscard]] Budget::Charge charge_for(const Spec& spec) const {
    return budget_.take(spec.bytes() + handle_bytes);
  }

  /// It is kept dense, as the client's views assume, and holds on to no more than was charged for.
  void keep(Id id, const Tensor& tensor, Budget::Charge charge) {
    if (id == 0) return;
    const Tensor& value = runtime_.value_of(tensor);
    faults_.erase(id);
    tensors_.insert_or_assign(id, Charged{is_own_buffer(value) ? value : dense_copy(value),
                                          std::make_shared<Budget::Charge>(std::move(charge))});
  }

  void spoil(const Ids& ids, const FaultPtr& fault) {
    for (const Id id : ids) {
      tensors_.erase(id);
      if (id != 0) faults_.insert_or_assign(id, fault);
      if (faults_.size() > most_faults) throw BrokenStream("too many of its tensors are errors");
    }
  }

  void release(Id id) {
    if (tensors_.erase(id) == 0) faults_.erase(id);
  }

  /// Throws the fault of a tensor that has one.
  [[nodiscard]] const Charged& at(Id id) const {
    if (const auto held = tensors_.find(id); held != tensors_.end()) return held->second;
    // NOLINTNEXTLINE(*-exception-baseclass): it is caught with no message to copy
    if (const auto fault = faults_.find(id); fault != faults_.end()) throw fault->second;
    fail(Code::not_found, "this client has no tensor ", id);
  }

  /// An empty tensor is made on `device`.
  [[nodiscard]] Tensor resolve(const Reference& operand, const AbstractDevice& device) const {
    if (!operand.spec) return at(operand.id).tensor;
    const Spec& spec = *operand.spec;
    if (spec.shape.product() == 0) return runtime_.allocate(spec, device);
    if (operand.id != 0) return view(at(operand.id).tensor, spec, operand);
    const Tensor number = saved::literal_from_bits(runtime_, spec.dtype, operand.bits);
    return spec.shape.empty() ? number
                              : apply_op({.op = Op::broadcast_to, .ints = spec.shape}, number);
  }

 private:
  static constexpr std::size_t handle_bytes = 512;
  static constexpr std::size_t most_faults = 1 << 20;

  static bool is_own_buffer(const Tensor& value) {
    const TensorState& owner = owner_of(value);
    const Notes* notes = owner.notes;
    return value.state().dense && owner.size == value.size() &&
           (notes == nullptr || !notes->keeper);
  }

  [[nodiscard]] Tensor view(const Tensor& whole, const Spec& spec, const Reference& operand) const {
    Layout layout = checked_layout(spec.shape, operand.strides);
    const auto [lowest, highest] = checked_reach(layout.shape, layout.strides);
    if (spec.dtype != whole.dtype() || std::cmp_less(operand.offset, -lowest) ||
        std::cmp_greater_equal(operand.offset, whole.size() - highest)) {
      fail(Code::out_of_range, "a view ", spec, " with the strides ", operand.strides,
           " and the offset ", operand.offset, " does not lie in ", whole.spec());
    }
    layout.offset = static_cast<std::int64_t>(operand.offset);
    return runtime_.adopt({whole.spec(), whole.state().data}, layout, whole.device(),
                          std::make_shared<const Tensor>(whole));
  }

  Runtime& runtime_;
  Budget& budget_;
  std::unordered_map<Id, Charged> tensors_;
  std::unordered_map<Id, FaultPtr> faults_;
};

}  // namespace rt::detail::remote
