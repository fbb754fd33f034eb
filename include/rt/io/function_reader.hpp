#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include <protozero/exception.hpp>

#include <rt/by_name/trace.hpp>
#include <rt/io/container.hpp>
#include <rt/io/graph_reader.hpp>
#include <rt/io/records.hpp>

namespace rt::detail::saved {

/// Past the checksums, a wrong argument means that the file was written wrongly.
template <class Work>
auto blaming_the_file(const Work& work) {
  try {
    return work();
  } catch (const protozero::exception& error) {
    fail(Code::invalid_argument, "the file is malformed: bad protobuf data: ", error.what());
  } catch (const Error& error) {
    if (error.code() != Code::invalid_argument && error.code() != Code::out_of_range) throw;
    fail(Code::invalid_argument, "the file is malformed: ", error.what());
  }
}

inline Tensor read_weight(Runtime& runtime, ContainerReader& container, const WeightRecord& weight,
                          const AbstractDevice& home) {
  const std::string_view elements = container.next_weight(weight.spec);
  if (weight.spec.dtype == bool_ && !holds_only_bools(elements)) {
    fail(Code::invalid_argument, "the file is malformed: a bool is neither 0 nor 1");
  }
  const Scope there(runtime, {.request = {&device_like(runtime, weight.device, home)}});
  return runtime.upload(elements.data(), weight.spec, {});
}

inline rt::Function read_function(Runtime& runtime, ByteSource source) {
  const AbstractDevice& home = runtime.place({.op = Op::copy}, {}, nullptr);
  // The weights belong to no tape or trace of the caller, and a lack of memory is thrown from here.
  const Scope eagerly(
      runtime, {.context = &runtime.eager(), .request = {&home}, .execution = Execution::sync});
  ContainerReader container(std::move(source));
  const FunctionRecord record =
      blaming_the_file([&] { return decode_function(container.description()); });
  container.expect(record.weight_specs());

  TensorList tensors;
  std::vector<Variable> variables;
  variables.reserve(record.variables.size());
  for (const WeightRecord& weight : record.tensors) {
    tensors.push_back(read_weight(runtime, container, weight, home));
  }
  for (const WeightRecord& weight : record.variables) {
    variables.emplace_back(read_weight(runtime, container, weight, home));
  }

  return blaming_the_file([&] {
    Trace trace(runtime.forwarder());
    TensorList parameters;
    for (const Spec& spec : record.inputs) parameters.push_back(trace.parameter(spec, home));
    // The trace lists variables as it meets them, and they keep the order of the file.
    for (const Variable& variable : variables) runtime.is_assigned_in_trace(variable);
    const GraphRecord graph = decode_graph(record.graph);
    if (!graph.captures.empty()) fail(Code::invalid_argument, "the outermost graph has captures");
    const TensorList outputs =
        GraphReader(runtime, home, variables).read(graph, parameters, tensors);
    return trace.finish({outputs.begin(), outputs.end()});
  });
}

}  // namespace rt::detail::saved
