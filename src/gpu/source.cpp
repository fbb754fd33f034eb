#include "source.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <rt/core/error.hpp>

#include "expression.hpp"

namespace rt::gpu {
namespace {

using detail::join;

/// Positions in `Kernel::code`, ascending.
using Steps = std::vector<std::uint32_t>;

std::string value(std::uint32_t id) { return join('v', id); }
std::string parameter(const Instruction& step) {
  return join("a.parameters[", step.parameter, ']');
}

/// Writes every kind of kernel in one form: a loop over items, and in it a series of passes over
/// the item's serial elements. A pass computes again what it needs, so only the results of
/// reductions live between passes. Outputs are written last, so they may take an input's place.
class Writer {
 public:
  Writer(const Kernel& kernel, const Variant& variant) : kernel_(kernel), variant_(variant) {}

  std::string write(std::string_view name) && {
    open("extern \"C\" __global__ void __launch_bounds__(block_threads) ", name,
         "(const Arguments<", kernel_.parameters.size(), "> a)");
    line("using Index = ", variant_.is_wide ? uint64 : uint32, ';');
    line("using Offset = ", variant_.is_wide ? int64 : int32, ';');
    line("const Team team{", works_in_teams(kernel_) ? "a.lane_bits, a.spacing_bits" : "0, 0",
         "};");
    line("const Index items = Index(a.items), teams = team.per_block();");
    // The bounds are the same for a whole block, so a team with no item still meets each barrier.
    open("for (Index first = blockIdx.x * teams; first < items; first += gridDim.x * teams)");
    line("const Index item = first + team.place_in_block();");
    unravel("item", 0, variant_.parallel_rank);
    bound_serial_elements();
    for (const Steps& reductions : reductions_by_pass()) reduce(reductions);
    write_elements();
    write_items();
    close();
    close();
    return std::move(text_);
  }

 private:
  template <class... Parts>
  void line(const Parts&... parts) {
    text_ += join(std::string(2 * depth_, ' '), parts..., '\n');
  }
  template <class... Parts>
  void open(const Parts&... parts) {
    line(parts..., " {");
    ++depth_;
  }
  void close() {
    --depth_;
    line('}');
  }

  /// Declares the coordinates `c<axis>` of a row-major index into the axes `[first, last)`.
  void unravel(std::string index, int first, int last) {
    for (int axis = last - 1; axis > first; --axis) {
      const std::string size = join("Index(a.sizes[", axis, "])");
      line("const Index q", axis, " = ", index, " / ", size, ", c", axis, " = ", index, " - q",
           axis, " * ", size, ';');
      index = join('q', axis);
    }
    if (first < last) line("const Index c", first, " = ", index, ';');
  }

  void bound_serial_elements() {
    if (kernel_.kind == Kernel::Kind::reduce) {
      line("const Index begin = c0 * Index(a.chunk);");
      line("const Index limit = minimum(begin + Index(a.chunk), Index(a.length));");
    } else {
      line("const Index begin = 0, limit = ", variant_.serial_rank > 0 ? "Index(a.length)" : "1",
           ';');
    }
    line("const Index end = item < items ? limit : 0;");
  }

  /// A reduction waits for the passes of those that it depends on.
  [[nodiscard]] std::vector<Steps> reductions_by_pass() const {
    std::vector<Steps> passes;
    std::vector<std::size_t> passes_before;
    for (std::uint32_t id = 0; const Instruction& step : kernel_.code) {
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

  [[nodiscard]] Steps writes(bool per_item) const {
    Steps found;
    for (std::uint32_t id = 0; id < kernel_.code.size(); ++id) {
      const Instruction& step = kernel_.code[id];
      const bool is_per_item = (variant_.per_item_outputs >> step.parameter & 1U) != 0;
      if (step.writes() && is_per_item == per_item) found.push_back(id);
    }
    return found;
  }

  void reduce(const Steps& reductions) {
    for (const std::uint32_t id : reductions) {
      const Instruction& step = kernel_.code[id];
      line("const auto combine", id, " = [](", step.dtype, " x, ", step.dtype, " y) { return ",
           scalar_expression(combiner_of(step.op), step.dtype, {"x", "y"}), "; };");
      line(step.dtype, ' ', value(id), " = ",
           constant_expression(step.dtype, identity_of(step.op, step.dtype)), ';');
    }
    pass(reductions);
    for (const std::uint32_t id : reductions) {
      line(value(id), " = team.reduce(", value(id), ", combine", id, ");");
    }
  }

  void write_elements() {
    const Steps stores = writes(false);
    if (!stores.empty()) pass(stores);
  }

  void write_items() {
    const Steps stores = writes(true);
    if (stores.empty()) return;
    // Other lanes may still be reading an input whose place one of these outputs takes.
    if (kernel_.kind == Kernel::Kind::rows) line("__syncthreads();");
    open("if (item < items && team.lane() == 0)");
    visit_element("0", stores);
    close();
  }

  void pass(const Steps& effects) {
    open("for (Index i = begin + team.lane(); i < end; i += team.lanes())");
    visit_element("i", effects);
    close();
  }

  /// Computes what `effects` need of one serial element, and then performs them.
  void visit_element(const std::string& index, const Steps& effects) {
    unravel(index, variant_.parallel_rank, variant_.rank());
    std::vector<bool> needed(kernel_.code.size());
    const auto need_inputs = [&](std::size_t id) {
      for (const std::uint32_t arg : kernel_.code[id].inputs()) {
        needed[arg] = !is_reduction(kernel_.code[arg].op);
      }
    };
    for (const std::uint32_t id : effects) need_inputs(id);
    for (std::size_t id = needed.size(); id-- > 0;) {
      if (needed[id]) need_inputs(id);
    }
    for (std::uint32_t id = 0; id < needed.size(); ++id) {
      if (needed[id]) compute(id);
    }
    for (const std::uint32_t id : effects) perform(id);
  }

  void compute(std::uint32_t id) {
    const Instruction& step = kernel_.code[id];
    if (step.op == Op::gather) {
      line(step.dtype, ' ', value(id), " = 0;");
      line(if_in_range(step), value(id), " = *element;");
    } else {
      line("const ", step.dtype, ' ', value(id), " = ", expression(step), ';');
    }
  }

  void perform(std::uint32_t id) {
    const Instruction& step = kernel_.code[id];
    const std::string last = value(step.inputs().back());
    if (step.op == Op::store) {
      line("*(", address(step), ") = ", element_type(step), '(', last, ");");
    } else if (step.op == Op::scatter_add) {
      const std::string combined =
          step.combine() == Combine::replace
              ? last
              : scalar_expression(combiner_of(step.combine()), step.dtype, {"*element", last});
      line(if_in_range(step), "*element = ", combined, ';');
    } else {
      line(value(id), " = combine", id, '(', value(id), ", ", last, ");");
    }
  }

  [[nodiscard]] std::string expression(const Instruction& step) const {
    if (step.op == Op::constant) return constant_expression(step.dtype, step.bits);
    if (step.op == Op::iota) {
      return join(step.dtype, '(', parameter(step), ".bits + uint64(", offset(step), "))");
    }
    if (step.op != Op::load) {
      return scalar_expression(step.op, step.dtype,
                               {value(step.args[0]), value(step.args[1]), value(step.args[2])});
    }
    if (kernel_.parameters[step.parameter].role == Kernel::Role::literal) {
      return join("bits_as<", element_type(step), ">(", parameter(step), ".bits)");
    }
    return join("*(", address(step), ')');
  }

  /// The head of an `if` whose statement sees the indexed `element`.
  [[nodiscard]] std::string if_in_range(const Instruction& step) const {
    return join("if (auto* element = ", address(step), "; seek(element, ", value(step.args[0]),
                ", ", parameter(step), ", a.faults + ", step.parameter, ")) ");
  }

  [[nodiscard]] DType element_type(const Instruction& step) const {
    return kernel_.parameters[step.parameter].dtype;
  }

  [[nodiscard]] std::string address(const Instruction& step) const {
    return join("static_cast<", element_type(step), "*>(", parameter(step), ".address) + ",
                offset(step));
  }

  /// Summed without a sign, where negative strides wrap to the right result.
  [[nodiscard]] std::string offset(const Instruction& step) const {
    std::string sum;
    for (int axis = 0; axis < variant_.rank(); ++axis) {
      sum += join(axis > 0 ? " + c" : "c", axis, " * Index(", parameter(step), ".strides[", axis,
                  "])");
    }
    return join("Offset(", sum, ')');
  }

  const Kernel& kernel_;
  Variant variant_;
  std::string text_;
  std::size_t depth_ = 0;
};

}  // namespace

std::string kernel_source(const Kernel& kernel, const Variant& variant, std::string_view name) {
  return Writer(kernel, variant).write(name);
}

}  // namespace rt::gpu
