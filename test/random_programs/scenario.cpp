#include "random_programs/scenario.hpp"

#include <algorithm>
#include <cstddef>
#include <span>
#include <sstream>

#include <rt/transforms.hpp>

namespace rt::test {
namespace {

Features features_for(Random& random, const std::vector<Transform>& transforms) {
  const auto has = [&](Transform kind) { return std::ranges::count(transforms, kind) > 0; };
  Features features;
  features.has_control_flow = random.one_in(2);
  features.bounds_loops = has(Transform::gradient);
  features.is_differentiated = has(Transform::gradient) || has(Transform::jvp);
  features.has_infinities = random.one_in(2);
  features.draws = random.one_in(2);
  features.assigns = !has(Transform::vmap) && !random.one_in(4);
  features.may_fail = features.assigns && random.one_in(6);
  features.compresses = !has(Transform::vmap) && random.one_in(8);
  return features;
}

/// Sizes come from a short list, so that shapes often fit each other, by accident too.
Shape main_shape(Random& random) {
  if (random.one_in(1000)) return {2, 16390};
  const std::int64_t most_elements = random.one_in(40) ? 3000 : 70;
  const std::vector<std::int64_t> sizes{1, 2 + random.below(2), 2 + random.below(8),
                                        random.pick<std::int64_t>({4, 8, 16, 33, 70, 300})};
  Shape shape;
  for (std::int64_t rank = 1 + random.below(3); rank > 0; --rank) {
    const std::int64_t size = random.one_in(30) ? 0 : random.pick(sizes);
    shape.push_back(std::max<std::int64_t>(shape.product(), 1) * size <= most_elements ? size : 1);
  }
  return shape;
}

/// Small numbers of either sign, which differ between neighbours.
Tensor weights_like(const Tensor& x) {
  return astype(reshape((x.context().arange(x.size()) & 3) * 2 - 3, x.shape()), x.dtype());
}

/// Adding the 0 that a traced body passes on makes a derivative of -0 into 0.
Tensor comparable(const Tensor& derivative, const Features& features) {
  return features.has_control_flow ? derivative + 0 : derivative;
}

Function with_gradients(const Function& f, const Features& features, const Variable& stored) {
  return [=](const Tensors& inputs) {
    Tape tape(inputs[0].context());
    for (const Tensor& input : inputs) tape.watch(input);
    Tensors outputs = f(inputs);
    Tensor loss = inputs[0].context().scalar(0.0);
    for (const Tensor& y : outputs) {
      if (is_floating(y.dtype())) loss = loss + sum(y * weights_like(y));
    }
    for (const Tensor& gradient : tape.gradient(loss, {inputs[0], inputs[1], inputs[2], stored})) {
      outputs.push_back(comparable(gradient, features));
    }
    return outputs;
  };
}

Function with_tangents(const Function& f, const Features& features) {
  return [=](const Tensors& inputs) {
    Tensors directions;
    for (const Tensor& input : inputs) directions.push_back(weights_like(input));
    auto [outputs, tangents] = jvp(f, inputs, directions);
    for (const Tensor& tangent : tangents) outputs.push_back(comparable(tangent, features));
    return outputs;
  };
}

/// The last input is passed whole.
Function mapped(const Function& f) {
  return [=](const Tensors& inputs) {
    const auto one = [&](const Tensor& a, const Tensor& b) { return f({a, b, inputs[2]}); };
    return vmap(one)(inputs[0], inputs[1]);
  };
}

Function transformed(const Scenario& scenario, const Variables& variables,
                     std::span<const Transform> transforms) {
  Function f = [&scenario, variables](const Tensors& inputs) {
    return Program(~scenario.seed, scenario.features, variables, inputs).run();
  };
  for (const Transform transform : transforms) {
    switch (transform) {
      case Transform::gradient: f = with_gradients(f, scenario.features, variables.stored); break;
      case Transform::jvp: f = with_tangents(f, scenario.features); break;
      case Transform::vmap: f = mapped(f); break;
    }
  }
  return f;
}

}  // namespace

Scenario::Scenario(std::uint64_t its_seed) : seed(its_seed) {
  Random random(seed);
  while (transforms.size() < 2 && random.one_in(4)) {
    transforms.push_back(
        random.pick<Transform>({Transform::gradient, Transform::jvp, Transform::vmap}));
  }
  features = features_for(random, transforms);
  passes_a_view = random.one_in(4);

  const Shape main = main_shape(random);
  std::vector<Spec> specs{{features.real(), main}};
  while (specs.size() < 3) {
    Shape shape = main.range(static_cast<int>(random.below(main.rank() + 1)), main.rank());
    for (std::int64_t& size : shape) size = random.one_in(4) ? 1 : size;
    specs.push_back({features.is_differentiated ? float64 : features.any_dtype(random), shape});
  }
  for (auto left = std::ranges::count(transforms, Transform::vmap); left > 0; --left) {
    const std::int64_t batch = random.one_in(12) ? 0 : 1 + random.below(3);
    for (Spec& spec : std::span(specs).first(2)) {
      spec.shape = detail::with_leading(batch, spec.shape);
    }
  }
  stored = features.small_numbers(random, features.real(), main);
  for (Arrays& inputs : calls) {
    for (const auto& [dtype, shape] : specs) {
      inputs.push_back(features.small_numbers(random, dtype, shape));
    }
  }
}

Function Scenario::function(const Variables& variables) const {
  return transformed(*this, variables, transforms);
}

bool Scenario::equals_a_loop() const {
  return !transforms.empty() && transforms.back() == Transform::vmap && !features.draws &&
         calls[0][0].shape[0] > 0;
}

Function Scenario::as_loop(const Variables& variables) const {
  const Function f =
      transformed(*this, variables, std::span(transforms).first(transforms.size() - 1));
  return [f](const Tensors& inputs) {
    std::vector<Tensors> columns;
    for (std::int64_t i = 0; i < inputs[0].size(0); ++i) {
      const auto row = [&](const Tensor& x) { return squeeze(slice(x, 0, i, i + 1), 0); };
      const Tensors results = f({row(inputs[0]), row(inputs[1]), inputs[2]});
      columns.resize(results.size());
      for (std::size_t j = 0; j < results.size(); ++j) columns[j].push_back(results[j]);
    }
    Tensors stacked;
    for (const Tensors& column : columns) stacked.push_back(stack(column));
    return stacked;
  };
}

Variables Scenario::variables(AbstractContext& context) const {
  return {Variable(upload(context, stored)), Variable(upload(context, {int64, {}, {0}}))};
}

Tensors Scenario::arguments(AbstractContext& context, const Arrays& inputs) const {
  Tensors tensors;
  for (const Array& input : inputs) tensors.push_back(upload(context, input));
  if (passes_a_view) tensors[0] = flip(tensors[0], -1);
  return tensors;
}

std::string Scenario::describe(AbstractContext& context) const {
  constexpr std::array names{"gradient", "jvp", "vmap"};
  std::ostringstream text;
  for (const Transform transform : transforms) {
    text << "under " << names.at(static_cast<std::size_t>(transform)) << '\n';
  }
  for (const Arrays& inputs : calls) {
    text << "a call with\n";
    for (const Tensor& argument : arguments(context, inputs)) text << argument << '\n';
  }
  text << "the variable starts as " << upload(context, stored) << '\n';
  try {
    text << jit(function(variables(context))).graph(arguments(context, calls[0]));
  } catch (const Error& error) {
    text << "it cannot be traced: " << error.what();
  }
  return text.str();
}

}  // namespace rt::test
