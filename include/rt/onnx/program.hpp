#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <rt/api.hpp>
#include <rt/onnx/port.hpp>

/// A loaded model: its nodes in running order, with names resolved to slots and operators.
namespace rt::detail::onnx {

using Integers = std::vector<std::int64_t>;
using Reals = std::vector<double>;

/// A tensor, a sequence, or neither for an absent one.
struct Value {
  Value() = default;
  Value(Tensor its_tensor, bool known = false)  // NOLINT(*-explicit-*): operators return tensors
      : tensor(std::move(its_tensor)), is_known(known) {}
  explicit Value(std::vector<Value> items)
      : sequence(std::make_shared<const std::vector<Value>>(std::move(items))) {}

  [[nodiscard]] bool is_present() const { return tensor.has_value() || sequence != nullptr; }

  Tensor tensor;
  /// Whether it is settled by constants and the call's signature, and so can be read in a trace.
  bool is_known = false;
  std::shared_ptr<const std::vector<Value>> sequence;
};
using Values = std::vector<Value>;

class Call;

/// How an operator uses its inputs. In each mask, bit `i` stands for input `i`.
struct Uses {
  std::uint8_t settings = 0;    ///< It reads their elements while it is traced.
  std::uint8_t types = 0;       ///< It needs only their dtypes and shapes.
  std::uint8_t statistics = 0;  ///< Weights there are not trained.
  /// Whether it is applied at once to known inputs. If not, it says itself which results are known.
  bool folds = true;
  /// Whether settings are usually computed with it, from other settings.
  bool relays = false;
  /// Whether the shape of its result depends on data.
  bool cuts = false;
};

constexpr Uses unfolded{.folds = false};
constexpr Uses relay{.relays = true};
constexpr Uses second_is_setting{.settings = 0b10};

constexpr bool is_among(std::uint8_t mask, std::size_t input) {
  return input < 8 && (mask >> input & 1U) != 0;
}

struct Operator {
  std::string_view name;
  Values (*run)(Call&);
  Uses uses{};
  std::int64_t first_opset = 1;  ///< Before this it had another meaning.
};

/// Names a value within one function, its subgraphs included.
using Slot = std::uint32_t;
constexpr Slot absent = 0;

struct Graph;

struct Attribute {
  std::string name;
  std::string reference;
  Integers integers;
  Reals reals;
  std::vector<std::string> texts;
  std::optional<std::size_t> source{};  ///< Which tensor of the file it is.
  Tensor tensor{};
  const Graph* graph = nullptr;
};

/// What the operators do with a value.
struct Role {
  bool is_setting = false;
  bool is_statistic = false;
};

struct Function {
  const Graph* body = nullptr;
  std::size_t slots = 1;
  std::int64_t opset = 0;
  bool is_from_pytorch = false;
  std::vector<Attribute> defaults{};
  std::vector<Role> roles{};  ///< By slot.
};

/// Has either an operator or a function.
struct Node {
  std::string name;
  std::string type;
  const Operator* op = nullptr;
  const Function* function = nullptr;
  std::vector<Slot> inputs{};
  std::vector<Slot> outputs{};  ///< `absent` for one that nothing uses.
  std::size_t declared_outputs = 0;
  std::vector<Attribute> attributes{};
  std::vector<Slot> needs{};      ///< Its inputs, and the outer values that its subgraphs use.
  std::vector<Slot> last_uses{};  ///< The values that nothing after it needs.
};

struct Initializer {
  Slot slot = absent;
  std::size_t source = 0;  ///< Which tensor of the file it is.
  Tensor constant{};
  std::optional<Variable> weight{};
};

struct Graph {
  const Function* owner = nullptr;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::vector<Spec> declared_outputs;  ///< A size that varies is 0.
  std::vector<Initializer> initializers;
  std::vector<Node> nodes;
};

struct Input {
  rt::onnx::Port port;
  bool has_default = false;
  bool is_setting = false;  ///< Its elements are part of a call's signature.
};

struct Program {
  Tensor anchor;  ///< Gives the model's context and device, and keeps them alive.
  Function main;
  std::deque<Graph> graphs;
  std::deque<Function> functions;
  std::vector<Input> inputs;
  std::map<std::string, std::size_t> positions;  ///< Of the inputs.
  std::vector<rt::onnx::Port> required_inputs;
  std::vector<rt::onnx::Port> outputs;
  std::map<std::string, Variable> weights;
  std::map<std::string, Variable> parameters;
  std::map<std::string, std::string> metadata;
};

}  // namespace rt::detail::onnx
