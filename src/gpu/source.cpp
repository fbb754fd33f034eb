#include "source.hpp"

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <rt/core/error.hpp>

#include "expression.hpp"
#include "passes.hpp"
#include "text.hpp"

namespace rt::gpu {
namespace {

using detail::join;
using Kind = Kernel::Kind;

std::string value(std::uint32_t id) { return join('v', id); }
std::string walk(const Instruction& step) { return join("a.walks[", step.parameter, ']'); }

std::string argument_type(const Form& form, const Variant& variant) {
  return join("Arguments<", form.kernel.parameters.size(), ", ", form.given, ", ", variant.rank(),
              '>');
}

/// Writes every kind of kernel in one form: a loop over items, and in it a series of passes over
/// the item's packs. A pack is loaded whole before any of it is stored, so the output of a map may
/// take an input's place.
class Writer : Text {
 public:
  Writer(const Form& form, const Variant& variant)
      : form_(form), code_(form.kernel.code), variant_(variant), passes_(form, variant) {}

  std::string write(std::string_view head) && {
    open(head);

    line("using Index = ", variant_.is_wide ? uint64 : uint32, ';');
    line("using Offset = ", variant_.is_wide ? int64 : int32, ';');
    if (variant_.multiplies) {
      write_tile(form_.contraction.value_or(Contraction{}));
    } else {
      write_items();
    }
    close();
    return std::move(*this).finish();
  }

 private:
  [[nodiscard]] Kind kind() const { return form_.kernel.kind; }

  void write_items() {
    line("enum { width = ", variant_.width, ", slots = ", variant_.slots, " };");
    line("const Team team{",
         form_.works_in_teams() ? "int(a.lane_bits), int(a.spacing_bits)" : "0, 0", "};");
    line("const Index items = Index(a.items), teams = Index(a.threads) >> team.lane_bits;");
    // The bounds are the same for a whole block, so a team with no item still meets each barrier.
    open("for (Index first = blockIdx.x * teams; first < items; first += gridDim.x * teams)");
    find_item();
    for (std::uint32_t id = 0; id < code_.size(); ++id) {
      if (passes_.is_kept[id]) line(code_[id].dtype, " kept", id, "[slots][width];");
    }
    for (const Pass& pass : passes_.over_elements) write_pass(pass);
    write_once(passes_.once);
    // With a loop, the compiler would hoist each slot's offsets, and run out of registers.
    if (variant_.slots > 0) line("break;");
    close();
  }

  void write_tile(const Contraction& product) {
    const int row = variant_.parallel_rank - 2;
    const int column = row + 1;
    const int depth = row + 2;
    line("const Tile tile{int(a.lane_bits), int(a.spacing_bits)};");
    line("const Index m = Index(a.sizes[", row, "]), n = Index(a.sizes[", column, "]);");
    line("const Index down = (m - 1) / tile.rows() + 1, across = (n - 1) / tile.columns() + 1;");
    line("const Index top = blockIdx.x / across % down * tile.rows();");
    line("const Index left = blockIdx.x % across * tile.columns();");
    unravel("(blockIdx.x / across / down)", 0, row);
    const auto lines = [&](std::size_t parameter, int axis, std::string_view first_and_count) {
      const Instruction load{Op::load, float32, static_cast<std::uint16_t>(parameter)};
      const auto step = [&](int along) {
        return join("int32(", walk(load), ".strides[", along, "]), ");
      };
      return join("Lines<", variant_.dense >> parameter & 1U, ">{", address(load, row), ", ",
                  step(axis), step(depth), first_and_count, "}, ");
    };
    line("tile.multiply(", lines(product.a, row, "int32(top), int32(m)"),
         lines(product.b, column, "int32(left), int32(n)"), "int32(a.sizes[", depth, "]));");
    line("#pragma unroll 1");
    open("for (int32 i = threadIdx.x; i < tile.results(); i += ", usual_threads, ')');
    line("const Index c", row, " = top + i / tile.columns(), c", column,
         " = left + i % tile.columns();");
    line("if (c", row, " >= m || c", column, " >= n) continue;");
    define(product.sum, "tile.total(i)");
    finish_item(passes_.once);
    close();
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

  void find_item() {
    line("const Index item = first + team.place_in_block();");
    if (!form_.works_in_teams()) line("if (item >= items) break;");
    unravel(form_.works_in_teams() ? "least(item, items - 1)" : "item", 0, variant_.parallel_rank);
    if (kind() == Kind::map) return;
    const bool has_chunks = kind() == Kind::reduce;
    line("const Index begin = ", has_chunks ? "c0 * Index(a.chunk)" : "0", ';');
    line("const Index end = item >= items ? 0 : ",
         has_chunks ? "least(begin + Index(a.chunk), Index(a.length))" : "Index(a.length)", ';');
  }

  void write_pass(const Pass& pass) {
    for (const std::uint32_t id : pass.uniform) compute(id, false);
    const bool reduces = is_reduction(code_[pass.effects[0]].op);
    if (reduces) start_reductions(pass.effects);
    if (variant_.slots > 0 && &pass == passes_.over_elements.data()) {
      // Two loops, so that all of a lane's loads are under way before it waits for one.
      open("");
      declare_packs(pass.computed, Op::load);
      for_each_pack([&] { move_packs(pass.computed, Op::load); });
      for_each_pack([&] { work_on_pack(pass); });
      close();
    } else {
      for_each_pack([&] {
        declare_packs(pass.computed, Op::load);
        move_packs(pass.computed, Op::load);
        work_on_pack(pass);
      });
    }
    if (!reduces) return;
    for (const std::uint32_t id : pass.effects) {
      line(value(id), " = team.reduce(", value(id), ", combine", id, ");");
    }
  }

  void start_reductions(const Steps& reductions) {
    for (const std::uint32_t id : reductions) {
      const Instruction& step = code_[id];
      line("const auto combine", id, " = [](", step.dtype, " x, ", step.dtype, " y) { return ",
           scalar_expression(combiner_of(step.op), step.dtype, {"x", "y"}), "; };");
      line(step.dtype, ' ', value(id), " = ",
           constant_expression(step.dtype, identity_of(step.op, step.dtype)), ';');
    }
  }

  /// `body` sees the coordinates of a pack, and the `count` of its elements that exist.
  template <class Body>
  void for_each_pack(const Body& body) {
    if (variant_.slots > 0) {
      line("#pragma unroll");
      open("for (int slot = 0; slot < slots; ++slot)");
      line("const Index i = team.lane() + slot * team.lanes();");
      line("if (i >= end) continue;");
    } else if (kind() != Kind::map) {
      line(variant_.width == 1 && form_.works_in_teams() ? "#pragma unroll 4" : "#pragma unroll 1");
      open("for (Index i = begin + team.lane(); i < end; i += team.lanes())");
    }
    unravel("i", variant_.parallel_rank, variant_.rank());
    const int last = variant_.rank() - 1;
    const std::string tile =
        variant_.is_tiled ? join('c', last - 2, " * Index(a.sizes[", last, "]) + ") : "";
    line("const Index position = (", tile, 'c', last, ") * width;");
    if (variant_.is_tiled) line("if (position >= Index(a.extent)) continue;");
    line(
        "const int count = width == 1 ? 1 : int(least<Index>(Index(a.extent) - position, width));");
    body();
    if (kind() != Kind::map) close();
  }

  [[nodiscard]] std::string pack(std::uint32_t id, std::string_view slot = "[slot]") const {
    return join('p', id, variant_.slots > 0 && code_[id].op == Op::load ? slot : "");
  }

  void declare_packs(const Steps& steps, Op op) {
    for (const std::uint32_t id : steps) {
      if (code_[id].op != op) continue;
      line("Pack<", element_type(code_[id]), ", width> ", pack(id, "[slots]"), ';');
    }
  }

  /// Loads or stores. Dense packs move whole if all of them are full and aligned, which does not
  /// change what each thread computes.
  void move_packs(const Steps& steps, Op op) {
    const std::string_view verb = op == Op::load ? ".load(at" : ".store(at";
    Steps dense;
    std::string are_whole = "count == width";
    for (const std::uint32_t id : steps) {
      const Instruction& step = code_[id];
      if (step.op != op) continue;
      line("auto* const at", id, " = ", address(step, variant_.rank()), ';');
      if ((variant_.dense >> step.parameter & 1U) == 0) {
        line(pack(id), verb, id, ", Offset(", walk(step), ".step), count);");
        continue;
      }
      dense.push_back(id);
      are_whole += join(" && ", pack(id), ".fits(at", id, ')');
    }
    if (dense.empty()) return;
    open("if (", are_whole, ')');
    for (const std::uint32_t id : dense) line(pack(id), verb, id, ");");
    close();
    open("else");
    for (const std::uint32_t id : dense) line(pack(id), verb, id, ", 1, count);");
    close();
  }

  /// Elements past the end are computed from zeros, and have no effect.
  void work_on_pack(const Pass& pass) {
    declare_packs(pass.effects, Op::store);
    line("#pragma unroll");
    open("for (int j = 0; j < width; ++j)");
    for (const std::uint32_t id : pass.recalled) define(id, join("kept", id, "[slot][j]"));
    for (const std::uint32_t id : pass.computed) {
      compute(id, true);
      if (passes_.is_kept[id]) line("kept", id, "[slot][j] = ", value(id), ';');
    }
    for (const std::uint32_t id : pass.effects) perform(id);
    close();
    move_packs(pass.effects, Op::store);
  }

  void write_once(const Pass& pass) {
    if (pass.effects.empty()) return;
    open("if (item < items && team.lane() == 0)");
    finish_item(pass);
    close();
  }

  void finish_item(const Pass& pass) {
    for (const std::uint32_t id : pass.uniform) compute(id, false);
    for (const std::uint32_t id : pass.effects) {
      line("*(", address(code_[id], variant_.parallel_rank), ") = ", stored(code_[id]), ';');
    }
  }

  void define(std::uint32_t id, const std::string& expression) {
    line("const ", code_[id].dtype, ' ', value(id), " = ", expression, ';');
  }

  /// For element `j` of a pack if it `varies`, and otherwise for the item.
  void compute(std::uint32_t id, bool varies) {
    const Instruction& step = code_[id];
    switch (step.op) {
      case Op::constant: return define(id, constant_expression(step.dtype, step.bits));
      case Op::load: return define(id, varies ? pack(id) + ".at[j]" : uniform_load(step));
      case Op::iota:
        return define(
            id, join(step.dtype, "(uint64(a.data[", step.parameter, "]) + uint64(",
                     varies ? element_offset(step) : offset(step, variant_.parallel_rank), "))"));
      case Op::gather:
        line(step.dtype, ' ', value(id), " = 0;");
        return line(if_in_range(step, ""), value(id), " = ", indexed_element(step), ';');
      default:
        return define(
            id, scalar_expression(step.op, step.dtype,
                                  {value(step.args[0]), value(step.args[1]), value(step.args[2])}));
    }
  }

  void perform(std::uint32_t id) {
    const Instruction& step = code_[id];
    const std::string last = value(step.inputs().back());
    if (step.op == Op::store) return line(pack(id), ".at[j] = ", stored(step), ';');
    if (is_reduction(step.op)) {
      return line("if (j < count) ", value(id), " = combine", id, '(', value(id), ", ", last, ");");
    }
    open(if_in_range(step, " && Index(index & (a.sizes[0] - 1)) == c0"));
    line("auto& element = ", indexed_element(step), ';');
    line("element = ",
         step.combine() == Combine::replace
             ? last
             : scalar_expression(combiner_of(step.combine()), step.dtype, {"element", last}),
         ';');
    close();
  }

  [[nodiscard]] std::string uniform_load(const Instruction& step) const {
    if (form_.kernel.parameters[step.parameter].role == Kernel::Role::literal) {
      return join("bits_as<", element_type(step), ">(a.data[", step.parameter, "])");
    }
    return join("*(", address(step, variant_.parallel_rank), ')');
  }

  [[nodiscard]] std::string stored(const Instruction& step) const {
    return join(element_type(step), '(', value(step.args[0]), ')');
  }

  /// The head of an `if` whose statement sees a checked `index`.
  [[nodiscard]] static std::string if_in_range(const Instruction& step, std::string_view also) {
    return join("if (int64 index = ", value(step.args[0]), "; j < count && check_index(index, ",
                walk(step), ".indexed_size, a.faults + ", step.parameter, ')', also, ") ");
  }

  [[nodiscard]] std::string indexed_element(const Instruction& step) const {
    return join(data(step), '[', element_offset(step), " + index * ", walk(step),
                ".indexed_stride]");
  }

  [[nodiscard]] DType element_type(const Instruction& step) const {
    return form_.kernel.parameters[step.parameter].dtype;
  }

  [[nodiscard]] std::string data(const Instruction& step) const {
    return join("static_cast<", element_type(step), "*>(a.data[", step.parameter, "])");
  }

  [[nodiscard]] std::string address(const Instruction& step, int axes) const {
    return join(data(step), " + ", offset(step, axes));
  }

  [[nodiscard]] std::string element_offset(const Instruction& step) const {
    return offset(step, variant_.rank(), join("Index(j) * Index(", walk(step), ".step)"));
  }

  /// Along the first few axes. Summed without a sign, where negative strides wrap to the right
  /// result.
  [[nodiscard]] static std::string offset(const Instruction& step, int axes,
                                          std::string sum = "0") {
    for (int axis = 0; axis < axes; ++axis) {
      sum += join(" + c", axis, " * Index(", walk(step), ".strides[", axis, "])");
    }
    return join("Offset(", sum, ')');
  }

  const Form& form_;
  const std::vector<Instruction>& code_;
  Variant variant_;
  Passes passes_;
};

}  // namespace

std::string function_source(const Form& form, const Variant& variant, std::string_view name) {
  return Writer(form, variant)
      .write(join("__forceinline__ void ", name, "(const ", argument_type(form, variant), " a)"));
}

std::string kernel_source(const Form& form, const Variant& variant, std::string_view name) {
  const unsigned threads = variant.slots > 0 ? most_threads : usual_threads;
  return Writer(form, variant).write(kernel_head(name, threads, argument_type(form, variant)));
}

std::string kernel_head(std::string_view name, unsigned threads, std::string_view argument_type) {
  return join("extern \"C\" __global__ void __launch_bounds__(", threads, ") ", name, "(const ",
              argument_type, " a)");
}

}  // namespace rt::gpu
