#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include <rt/onnx/messages.hpp>
#include <rt/onnx/program.hpp>
#include <rt/staging.hpp>

namespace rt::detail::onnx {

/// Unwinds a trace that would be cut or unrolled so often that running op by op costs less.
struct TooDynamic {};

/// One evaluation of a model.
class Evaluation {
 public:
  /// If it `may_give_up`, it throws `TooDynamic`.
  Evaluation(AbstractContext& its_context, bool may_give_up)
      : context(its_context), may_give_up_(may_give_up) {}

  /// Only once it is made: an attempt at a branch or a loop may fail for want of one.
  void note_cut() { spend(cuts_left_, 1); }
  void note_unrolled(std::size_t nodes) { spend(nodes_left_, static_cast<std::int64_t>(nodes)); }

  AbstractContext& context;

 private:
  void spend(std::int64_t& budget, std::int64_t amount) const {
    if (!may_give_up_) return;
    budget -= amount;
    if (budget < 0) throw TooDynamic{};  // NOLINT(*-exception-baseclass): no handler should take it
  }

  bool may_give_up_;
  std::int64_t cuts_left_ = 24;
  std::int64_t nodes_left_ = 100'000;
};

/// The values of one call of a function.
struct Activation {
  Evaluation& evaluation;
  const Function& function;
  const Call* caller = nullptr;
  Values slots = Values(function.slots);
};

/// What an operator sees of its node.
class Call {
 public:
  Call(const Node& node, Activation& activation) : node_(node), activation_(activation) {}

  [[nodiscard]] AbstractContext& context() const { return activation_.evaluation.context; }
  [[nodiscard]] Activation& activation() const { return activation_; }
  [[nodiscard]] std::int64_t opset() const { return activation_.function.opset; }

  [[nodiscard]] std::size_t inputs() const { return node_.inputs.size(); }
  [[nodiscard]] std::size_t outputs() const { return node_.declared_outputs; }
  [[nodiscard]] bool wants(std::size_t output) const {
    return output < node_.outputs.size() && node_.outputs[output] != absent;
  }

  [[nodiscard]] const Value& value(std::size_t input) const {
    return activation_.slots[input < inputs() ? node_.inputs[input] : absent];
  }
  [[nodiscard]] Values values(std::size_t first = 0) const {
    Values all;
    for (std::size_t input = first; input < inputs(); ++input) all.push_back(value(input));
    return all;
  }
  [[nodiscard]] bool has(std::size_t input) const { return value(input).tensor.has_value(); }
  /// Empty if the input is absent.
  [[nodiscard]] const Tensor& optional(std::size_t input) const { return value(input).tensor; }
  const Tensor& operator[](std::size_t input) const {
    if (!has(input)) fail(Code::invalid_argument, "input ", input, " is missing, or not a tensor");
    return optional(input);
  }
  [[nodiscard]] const Values& sequence(std::size_t input) const {
    if (!value(input).sequence) fail(Code::invalid_argument, "input ", input, " is not a sequence");
    return *value(input).sequence;
  }

  /// The elements of a setting. One that depends on data cuts the trace at each element.
  template <AnyOf<std::int64_t, double> T>
  [[nodiscard]] std::vector<T> read(const Tensor& x) const {
    if (!x.is_traced()) {
      const Scope now = eagerly(context());
      return astype(x, dtype_of<T>()).template to_vector<T>();
    }
    const Tensor words = bitcast(astype(reshape(x, {x.size()}), dtype_of<T>()), int64);
    std::vector<T> elements(static_cast<std::size_t>(x.size()));
    for (std::int64_t i = 0; T& element : elements) {
      element = std::bit_cast<T>(concrete_value(reshape(slice(words, 0, i, i + 1), {})));
      activation_.evaluation.note_cut();
      ++i;
    }
    return elements;
  }
  template <class T>
  [[nodiscard]] T read_one(const Tensor& x) const {
    if (x.size() != 1) fail(Code::invalid_argument, "needs one number, and got ", x.spec());
    return read<T>(x)[0];
  }

  /// What has been read of an integer input is known from then on.
  Integers integers(std::size_t input) {
    Integers elements = read<std::int64_t>((*this)[input]);
    if (const Tensor x = optional(input); x.is_traced() && x.dtype() == int64) {
      activation_.slots[node_.inputs[input]] = {context().tensor(elements, x.shape()), true};
    }
    return elements;
  }
  [[nodiscard]] Reals reals(std::size_t input) const { return read<double>((*this)[input]); }
  [[nodiscard]] std::int64_t integer(std::size_t input) const {
    return read_one<std::int64_t>((*this)[input]);
  }
  [[nodiscard]] double real(std::size_t input) const { return read_one<double>((*this)[input]); }

  /// Null if the node does not set it.
  // NOLINTNEXTLINE(*-no-recursion): only as deep as functions nest
  [[nodiscard]] const Attribute* attribute(std::string_view name) const {
    const Attribute* own = named(node_.attributes, name);
    if (own == nullptr || own->reference.empty()) return own;
    const Call* caller = activation_.caller;
    const Attribute* given = caller != nullptr ? caller->attribute(own->reference) : nullptr;
    return given != nullptr ? given : named(activation_.function.defaults, own->reference);
  }
  [[nodiscard]] bool has(std::string_view name) const { return attribute(name) != nullptr; }

  // Each of these throws if the attribute is not set and there is no `otherwise`.
  [[nodiscard]] std::int64_t integer(std::string_view name,
                                     std::optional<std::int64_t> otherwise = {}) const {
    return single(name, &Attribute::integers, otherwise);
  }
  [[nodiscard]] double real(std::string_view name, std::optional<double> otherwise = {}) const {
    return single(name, &Attribute::reals, otherwise);
  }
  [[nodiscard]] std::string text(std::string_view name,
                                 const std::optional<std::string>& otherwise = {}) const {
    return single(name, &Attribute::texts, otherwise);
  }
  [[nodiscard]] bool flag(std::string_view name, bool otherwise = false) const {
    return integer(name, otherwise ? 1 : 0) != 0;
  }
  [[nodiscard]] DType dtype(std::string_view name, DType otherwise) const {
    return integer(name, 0) != 0 ? dtype_from(integer(name)) : otherwise;
  }
  [[nodiscard]] const Graph& graph(std::string_view name) const {
    const Attribute* found = attribute(name);
    if (found == nullptr || found->graph == nullptr) refuse_attribute(name);
    if (found->graph->owner == &activation_.function) return *found->graph;
    fail(Code::unimplemented, "rt cannot pass a graph to a function");
  }

  /// The attribute `axis`, as an index into `shape`.
  [[nodiscard]] int axis(const Shape& shape, std::optional<std::int64_t> otherwise) const {
    return checked_axis("axis", integer("axis", otherwise), shape);
  }

  /// The meaning of a text attribute. The first choice is the default.
  template <class T>
  [[nodiscard]] T choice(std::string_view name,
                         std::initializer_list<std::pair<std::string_view, T>> choices) const {
    const std::string given = text(name, std::string(choices.begin()->first));
    for (const auto& [word, meaning] : choices) {
      if (word == given) return meaning;
    }
    fail(Code::unimplemented, "rt knows no ", name, " \"", printable(given), '"');
  }

  // These are empty if the attribute is not set.
  [[nodiscard]] Integers integers(std::string_view name) const {
    return has(name) ? attribute(name)->integers : Integers();
  }
  [[nodiscard]] Reals reals(std::string_view name) const {
    return has(name) ? attribute(name)->reals : Reals();
  }
  /// A setting that was an attribute in older opsets, and is an input in newer ones.
  Integers integers(std::string_view name, std::size_t input) {
    return has(input) ? integers(input) : integers(name);
  }

 private:
  static const Attribute* named(std::span<const Attribute> attributes, std::string_view name) {
    const auto found = std::ranges::find(attributes, name, &Attribute::name);
    return found != attributes.end() ? &*found : nullptr;
  }

  [[noreturn]] static void refuse_attribute(std::string_view name) {
    fail(Code::invalid_argument, "the attribute ", name, " is missing, or has the wrong type");
  }

  template <class T>
  [[nodiscard]] T single(std::string_view name, std::vector<T> Attribute::* list,
                         const std::optional<T>& otherwise) const {
    const Attribute* found = attribute(name);
    if (found == nullptr && otherwise) return *otherwise;
    if (found == nullptr || (found->*list).size() != 1) refuse_attribute(name);
    return (found->*list)[0];
  }

  const Node& node_;
  Activation& activation_;
};

/// Throws unless a node's inputs and attributes make sense together.
template <class... Parts>
void require(bool holds, const Parts&... otherwise) {
  if (!holds) fail(Code::invalid_argument, otherwise...);
}

inline void require_rank(const Tensor& x, int least, int most = max_rank) {
  require(x.rank() >= least && x.rank() <= most, "an input has the shape ", x.shape(),
          ", and needs ", least == most ? "" : "at least ", least, " dimensions");
}

/// For a case on which ONNX's own examples and its runtimes disagreed, until `settled_in`.
inline void refuse_disputed(const Call& in, std::int64_t settled_in, std::string_view question) {
  if (in.opset() >= settled_in) return;
  fail(Code::unimplemented, "opset ", in.opset(), " leaves open ", question,
       "; convert the model to opset ", settled_in);
}

/// A size from a model, small enough that a few sums and one product of such cannot overflow.
inline std::int64_t bounded(std::string_view name, std::int64_t value, std::int64_t least) {
  require(value >= least && value <= INT32_MAX, name, " is ", value, ", which is out of range");
  return value;
}

}  // namespace rt::detail::onnx
