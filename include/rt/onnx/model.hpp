#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <rt/onnx/interpreter.hpp>
#include <rt/real_time.hpp>

namespace rt::onnx {

/// The inputs or the outputs of a model, by name.
using Tensors = std::map<std::string, Tensor>;

/// A loaded model: a compiled function of rt's ops, with its weights as variables. Copies share the
/// weights and the compiled code, and any thread may call one.
class Model {
  using Program = detail::onnx::Program;

  /// Enough for the padding of every axis.
  static constexpr int largest_setting = 2 * max_rank;

  /// Inputs by their positions in the graph. A setting is no tensor, but part of the signature.
  using Data = std::vector<std::pair<std::size_t, Tensor>>;
  using Settings = std::vector<std::tuple<std::size_t, Shape, detail::onnx::Integers>>;

  struct Body {
    std::shared_ptr<const Program> program;

    Tensors operator()(const Data& data, const Settings& settings, bool may_give_up) const {
      using namespace detail::onnx;
      AbstractContext& context = program->anchor.context();
      const Scope there = context.on(program->anchor.device());
      Values arguments(program->inputs.size());
      for (const auto& [position, tensor] : data) arguments[position] = tensor;
      for (const auto& [position, shape, elements] : settings) {
        const Scope now = eagerly(context);
        const DType dtype = program->inputs[position].port.dtype;
        arguments[position] = {astype(context.tensor(elements, shape), dtype), true};
      }
      Evaluation evaluation(context, may_give_up);
      Activation activation{evaluation, program->main};
      const std::vector<Tensor> results =
          tensors_in(run_graph(*program->main.body, activation, std::move(arguments)));
      Tensors named;
      for (std::size_t i = 0; i < results.size(); ++i) named[program->outputs[i].name] = results[i];
      return named;
    }
  };

 public:
  Model(std::shared_ptr<const Program> program, JitOptions options)
      : body_{std::move(program)},
        compiled_(body_.program->anchor.context(), body_, std::move(options)) {}

  /// The inputs that a call needs. It may also give one for which the model has a default.
  [[nodiscard]] const std::vector<Port>& inputs() const { return body_.program->required_inputs; }
  [[nodiscard]] const std::vector<Port>& outputs() const { return body_.program->outputs; }
  /// The floating initializers, apart from scalars and those that decide shapes.
  [[nodiscard]] const std::map<std::string, Variable>& weights() const {
    return body_.program->weights;
  }
  /// The weights to train: all but running statistics and quantisation scales.
  [[nodiscard]] const std::map<std::string, Variable>& parameters() const {
    return body_.program->parameters;
  }
  [[nodiscard]] const std::map<std::string, std::string>& metadata() const {
    return body_.program->metadata;
  }
  /// Where its weights are, and its ops run.
  [[nodiscard]] const AbstractDevice& device() const { return body_.program->anchor.device(); }

  /// Runs the model. Each new set of shapes is traced and compiled.
  Tensors operator()(const Tensors& inputs) const {
    const auto [data, settings] = arguments_of(inputs);
    if (is_tracing(body_.program->anchor.context())) return body_(data, settings, false);
    if (!*is_too_dynamic_) {
      try {
        return compiled_(data, settings, true);
      } catch (const detail::onnx::TooDynamic&) {
        *is_too_dynamic_ = true;
      }
    }
    return body_(data, settings, false);
  }

  /// A real-time plan for inputs like these. Its buffers are in the order of the maps, and an input
  /// that decides a shape or a branch has none: it keeps its example's value.
  [[nodiscard]] RealTimePlan prepare(const Tensors& examples) const {
    const auto [data, settings] = arguments_of(examples);
    return compiled_.prepare(data, settings, false);
  }

  /// See `Jit`.
  [[nodiscard]] PlanSummary plan(const Tensors& examples) const {
    const auto [data, settings] = arguments_of(examples);
    return compiled_.plan(data, settings, false);
  }
  [[nodiscard]] JitStats stats() const { return compiled_.stats(); }

 private:
  template <class... Parts>
  [[noreturn]] void refuse_inputs(const Parts&... fault) const {
    std::string expected;
    for (const Port& port : inputs()) expected += detail::join(expected.empty() ? "" : "; ", port);
    fail(Code::invalid_argument, "onnx: ", fault..., ". The model takes ",
         expected.empty() ? "no inputs" : expected);
  }

  [[nodiscard]] std::pair<Data, Settings> arguments_of(const Tensors& given) const {
    const Program& program = *body_.program;
    std::pair<Data, Settings> arguments;
    for (const auto& [name, tensor] : given) {
      const auto found = program.positions.find(name);
      if (found == program.positions.end()) {
        refuse_inputs("there is no input \"", detail::printable(name), '"');
      }
      const detail::onnx::Input& input = program.inputs[found->second];
      if (!tensor.has_value())
        refuse_inputs("the input \"", detail::printable(name), "\" is empty");
      if (!input.port.accepts(tensor.spec())) {
        refuse_inputs("got ", tensor.spec(), " for ", input.port);
      }
      if (input.is_setting && !tensor.is_traced() && tensor.size() <= largest_setting) {
        const Scope now = eagerly(tensor.context());
        const Scope there = tensor.context().on(tensor.device());
        arguments.second.emplace_back(found->second, tensor.shape(),
                                      astype(tensor, int64).to_vector<std::int64_t>());
      } else {
        arguments.first.emplace_back(found->second, tensor);
      }
    }
    for (const Port& port : inputs()) {
      if (given.contains(port.name)) continue;
      refuse_inputs("the input \"", detail::printable(port.name), "\" is missing");
    }
    return arguments;
  }

  Body body_;
  Jit<Body> compiled_;
  std::shared_ptr<std::atomic<bool>> is_too_dynamic_ = std::make_shared<std::atomic<bool>>();
};

}  // namespace rt::onnx
