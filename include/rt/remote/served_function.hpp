#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <rt/io/graph_reader.hpp>
#include <rt/jit.hpp>
#include <rt/remote/budget.hpp>
#include <rt/remote/messages.hpp>

namespace rt::detail::remote {

/// A client's function, checked as a file would be and compiled by the worker itself.
class ServedFunction {
 public:
  ServedFunction(Runtime& runtime, std::string_view description, const AbstractDevice& device,
                 Budget& budget)
      : charge_(budget.take(least_bytes + description.size() * growth)),
        description_(description),
        record_(saved::decode_function(description_)),
        device_(device),
        compiled_(runtime.forwarder(), Body{this, &runtime}, {.name = "remote function"}) {
    check_size(record_.inputs.size(), description.size());
    std::vector<Tensor> examples;
    for (const Spec& spec : record_.inputs)
      examples.push_back(runtime.placeholder(spec, &device, {}));
    scratch_bytes_ = compiled_.plan(examples).scratch_bytes;
    const auto results = [](Runtime&, const Traced& traced, const FlatArguments&) {
      return result_specs(*traced.function);
    };
    results_ = compiled_.with_trace(results, examples);
  }
  ServedFunction(const ServedFunction&) = delete;
  ServedFunction& operator=(const ServedFunction&) = delete;

  [[nodiscard]] const AbstractDevice& device() const { return device_; }
  [[nodiscard]] const List<Spec>& results() const { return results_; }

  /// The caller has charged for the results.
  [[nodiscard]] std::vector<Tensor> call(std::vector<Tensor> arguments, Budget& budget) const {
    check_alike("call", "the function", record_.inputs, "the call", specs_of(arguments));
    std::vector<Budget::Charge> charges;
    charges.push_back(budget.take(scratch_bytes_));
    for (Tensor& argument : arguments) {
      if (argument.state().dense && argument.state().device == &device_) continue;
      charges.push_back(budget.take(argument.spec().bytes()));
      argument = moved(argument, device_);
    }
    return compiled_(arguments);
  }

 private:
  // What a compiled function is taken to need, for the length of its description.
  static constexpr std::size_t least_bytes = std::size_t{16} << 10;
  static constexpr std::size_t growth = 64;

  struct Body {
    const ServedFunction* function;
    Runtime* runtime;

    std::vector<Tensor> operator()(const std::vector<Tensor>& arguments) const {
      const TensorList results =
          saved::GraphReader(*runtime, function->device_, {})
              .read(saved::decode_graph(function->record_.graph), arguments, {});
      return {results.begin(), results.end()};
    }
  };

  Budget::Charge charge_;
  std::string description_;
  saved::FunctionRecord record_;
  const AbstractDevice& device_;
  Jit<Body> compiled_;
  std::size_t scratch_bytes_ = 0;
  List<Spec> results_;
};

}  // namespace rt::detail::remote
