#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>

#include <rt/core/random_sequence.hpp>
#include <rt/graph/graph.hpp>

/// Running compiled bodies. Nothing here allocates once it is compiled.
namespace rt::detail {

/// Lays blocks out one after another in a Subprogram's scratch memory.
inline std::size_t reserve(std::size_t& scratch_bytes, std::size_t bytes) {
  constexpr std::size_t alignment = 256;
  constexpr std::size_t largest = std::size_t{1} << 58;
  if (bytes > largest - scratch_bytes) {
    fail(Code::resource_exhausted, "jit: the intermediate values overflow memory");
  }
  const std::size_t offset = scratch_bytes;
  scratch_bytes += (bytes + alignment - 1) / alignment * alignment;
  return offset;
}

/// Where a loop keeps its carries in its scratch memory. Each goes back and forth between two
/// blocks, so nothing is copied; or it stays in one, if the turn updates it in place.
class Carries {
 public:
  Carries() = default;
  Carries(const CompiledBody& turn, std::span<const Spec> specs, std::span<const bool> live,
          std::size_t& scratch_bytes)
      : homes_(specs.size()) {
    for (const std::size_t i : turn.in_place) homes_[i].in_place_bytes = specs[i].bytes();
    for (std::size_t i = 0; i < specs.size(); ++i) {
      const std::size_t bytes = live[i] ? specs[i].bytes() : 0;
      homes_[i].even = reserve(scratch_bytes, bytes);
      homes_[i].odd = is_in_place(i) ? homes_[i].even : reserve(scratch_bytes, bytes);
    }
  }

  [[nodiscard]] bool is_in_place(std::size_t i) const { return homes_[i].in_place_bytes > 0; }

  /// Comes before the first turn.
  void start(const CompiledBody& turn, std::byte* scratch, std::byte* const* firsts) const {
    for (const std::size_t i : turn.in_place)
      turn.copy(after(0, i, scratch), firsts[i], homes_[i].in_place_bytes);
  }

  /// Comes after the last turn, which wrote any other carry straight to its output.
  void finish(const CompiledBody& turn, std::byte* scratch, std::byte* const* outputs) const {
    for (const std::size_t i : turn.in_place) {
      if (outputs[i] != nullptr)
        turn.copy(outputs[i], after(0, i, scratch), homes_[i].in_place_bytes);
    }
  }

  [[nodiscard]] std::byte* before(std::int64_t turn, std::size_t i, std::byte* scratch,
                                  std::byte* const* firsts) const {
    return turn == 0 && !is_in_place(i) ? firsts[i] : after(turn + 1, i, scratch);
  }

  [[nodiscard]] std::byte* after(std::int64_t turn, std::size_t i, std::byte* scratch) const {
    return scratch + (turn % 2 == 0 ? homes_[i].even : homes_[i].odd);
  }

 private:
  struct Home {
    std::size_t even = 0;
    std::size_t odd = 0;
    std::size_t in_place_bytes = 0;
  };

  List<Home> homes_;
};

/// Sets `needed[i]` for each of the first parameters that the outputs which are needed depend on.
/// Says whether that added any.
inline bool need_parameters(const Function& body, std::span<const bool> outputs,
                            std::span<bool> needed) {
  const Graph& graph = body.graph;
  List<bool> is_reached(graph.nodes.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) is_reached[graph.outputs[i]] |= outputs[i];
  bool has_added = false;
  for (auto id = static_cast<NodeId>(graph.nodes.size()); id-- > 0;) {
    if (!is_reached[id] && !graph.stands_for_effect(id)) continue;
    const Node& node = graph[id];
    for (const NodeId input : node.inputs) is_reached[input] = true;
    if (node.op() != Op::parameter || node.payload >= needed.size()) continue;
    has_added |= !needed[node.payload];
    needed[node.payload] = true;
  }
  return has_added;
}

/// The code of a control op.
struct ControlProgram : Subprogram {
  explicit ControlProgram(const Site& site) : has_key_on_device(site.has_key_on_device) {}

  [[nodiscard]] std::uint64_t key_of(std::byte* const* buffers, const CompiledBody& body) const {
    if (has_key_on_device) return body.read<std::uint64_t>(buffers[first_input]);
    std::uint64_t key = 0;
    std::memcpy(&key, buffers[first_input], sizeof key);
    return key;
  }

  bool has_key_on_device;
};

/// One run of a body, whose draws are those of a sequence with `seed`, from `first_draw` on.
struct BodyCall {
  const CompiledBody& body;
  std::byte* scratch = nullptr;
  std::byte* const* captures = nullptr;
  std::uint64_t seed = 0;
  std::size_t first_draw = 0;
  bool enters = false;  ///< Whether it is the first run of a body that repeats.

  [[nodiscard]] std::size_t buffer_count() const {
    return Subprogram::first_input + body.parameters.size() + body.outputs.size();
  }

  /// `parameter(i)` and `output(i)` give addresses.
  template <class Parameter, class Output>
  [[gnu::noinline]] void run(const Parameter& parameter, const Output& output) const {
    auto* const buffers =
        static_cast<std::byte**>(__builtin_alloca(buffer_count() * sizeof(std::byte*)));
    auto* const keys =
        static_cast<std::uint64_t*>(__builtin_alloca(buffer_count() * sizeof(std::uint64_t)));
    find_buffers(parameter, output, buffers, keys);
    if (enters) body.enter(buffers);
    body.run(buffers);
  }

  template <class Parameter, class Output>
  void find_buffers(const Parameter& parameter, const Output& output, std::byte** next,
                    std::uint64_t* key) const {
    *next++ = scratch;
    *next++ = nullptr;
    for (const auto [kind, index] : body.parameters) {
      if (kind == Op::random_key) {
        // NOLINTNEXTLINE(*NullDereference): only a body that draws nothing has no room for keys
        *key = RandomSequence::key(RandomSequence::start(seed), first_draw + index);
        *next++ = static_cast<std::byte*>(static_cast<void*>(key++));  // NOLINT(*-through-void)
      } else {
        *next++ = kind == Op::capture ? captures[index] : parameter(index);
      }
    }
    for (const std::size_t index : body.outputs) *next++ = output(index);
  }
};

}  // namespace rt::detail
