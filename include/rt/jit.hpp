#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include <rt/cache/flatten.hpp>
#include <rt/core/abstract_function.hpp>
#include <rt/core/box.hpp>
#include <rt/core/context.hpp>

namespace rt {
namespace detail {

template <class F>
struct Preparer;

/// What the copies of one `Jit` share: the cache, in the context of the first call.
class JitState {
 public:
  explicit JitState(JitOptions options) : options_(std::move(options)) {
    if (options_.cache_size == 0)
      fail(Code::invalid_argument, "jit: cache_size must be at least 1");
  }
  JitState(const JitState&) = delete;
  JitState& operator=(const JitState&) = delete;
  ~JitState() { delete function_.load(); }

  AbstractFunction& bind(Runtime& runtime) {
    Box<AbstractFunction> made = runtime.make_function(options_);
    AbstractFunction* earlier = nullptr;
    return function_.compare_exchange_strong(earlier, made.get()) ? *made.release() : *earlier;
  }

  AbstractFunction& function(const Call& call) {
    if (AbstractFunction* bound = function_.load()) return *bound;
    if (!call.tensors.empty()) return bind(*call.tensors[0]->state().runtime);
    if (!call.variables.empty()) return bind(*call.variables[0].variable->state().runtime);
    fail(Code::invalid_argument,
         "jit: a function with no tensor or variable argument must name its context, as in "
         "rt::jit(ctx, f)");
  }

  [[nodiscard]] JitStats stats() const {
    const AbstractFunction* bound = function_.load();
    return bound != nullptr ? bound->stats() : JitStats{};
  }

 private:
  JitOptions options_;
  std::atomic<AbstractFunction*> function_ = nullptr;
};

/// Numbers the variables of a result: first the arguments, and then those that the function made.
class Origins {
 public:
  static constexpr std::size_t captured = SIZE_MAX;

  Origins(std::span<const Variable> arguments, bool is_inline, TensorList& outputs)
      : is_inline_(is_inline), outputs_(outputs) {
    for (const Variable& argument : arguments) known_.push_back(&argument.state());
  }

  /// One that the function made leaves its value among the outputs, and ends with the trace.
  std::size_t take(Variable& leaf) {
    std::size_t origin = 0;
    while (origin < known_.size() && known_[origin] != &leaf.state()) ++origin;
    if (is_inline_ || leaf.state().trace == 0) return origin < known_.size() ? origin : captured;
    if (origin == known_.size()) {
      known_.push_back(&leaf.state());
      outputs_.push_back(leaf.read());
    }
    leaf = Variable(leaf.state().runtime->forwarder());
    return origin;
  }

 private:
  List<const VariableState*> known_;
  bool is_inline_;
  TensorList& outputs_;
};

/// A call of `F` with arguments of known types.
template <class F, class... Args>
class TypedCall final : public Call {
 public:
  using Result = std::decay_t<std::invoke_result_t<F&, std::decay_t<const Args>&...>>;

  /// A result without its tensors. Each of its variables is the argument at its origin; or else is
  /// made at each call, from one of the outputs that follow the tensors; or else is captured.
  struct Rest {
    std::conditional_t<std::is_void_v<Result>, int, Result> result;
    List<std::size_t> origins{};
  };

  explicit TypedCall(F& f, const Args&... args) : f_(f), args_(args...) {
    flatten_all(*this, args...);
  }

  std::shared_ptr<const void> trace(std::span<const Tensor> new_tensors,
                                    std::span<const Variable> new_variables, bool is_inline,
                                    TensorList& outputs) const override {
    Arguments arguments = args_;
    const Tensor* tensor = new_tensors.data();
    const Variable* variable = new_variables.data();
    for_each_leaf<Tensor>(arguments, [&](Tensor& leaf) { leaf = *tensor++; });
    for_each_leaf<Variable>(arguments, [&](Variable& leaf) { leaf = *variable++; });
    std::shared_ptr<const void> rest = run(f_, arguments, new_variables, is_inline, outputs);
    FlatArguments after;
    std::apply([&](const auto&... copies) { flatten_all(after, copies...); }, arguments);
    check_unchanged(after, new_tensors, new_variables);
    return rest;
  }

  [[nodiscard]] FlatArguments constants_of(const void* rest) const override {
    FlatArguments flat;
    if constexpr (!std::is_same_v<Result, Tensor>)
      flatten(static_cast<const Rest*>(rest)->result, flat);
    return flat;
  }

 private:
  using Arguments = std::tuple<std::decay_t<const Args>...>;

  template <class... Trees>
  [[gnu::noinline]] static void flatten_all(FlatArguments& flat, const Trees&... trees) {
    // The address tells argument types apart: a generic lambda may treat 1 and 1U differently.
    flat.constants.push_back(std::bit_cast<std::uintptr_t>(&run));
    (flatten(trees, flat), ...);
  }

  static std::shared_ptr<const void> run(F& f, Arguments& arguments,
                                         std::span<const Variable> given, bool is_inline,
                                         TensorList& outputs) {
    if constexpr (std::is_void_v<Result>) {
      std::apply(f, arguments);
      return nullptr;
    } else if constexpr (std::is_same_v<Result, Tensor>) {
      outputs.push_back(std::apply(f, arguments));
      return nullptr;
    } else {
      auto rest = std::make_shared<Rest>(Rest{std::apply(f, arguments)});
      walk(
          rest->result, [&](auto& leaf) { take_output(leaf, outputs); },
          [](std::size_t /*length*/) {});
      Origins origins(given, is_inline, outputs);
      for_each_leaf<Variable>(rest->result,
                              [&](Variable& leaf) { rest->origins.push_back(origins.take(leaf)); });
      return rest;
    }
  }

  template <class Leaf>
  static void take_output(Leaf& leaf, TensorList& outputs) {
    if constexpr (std::is_same_v<Leaf, Tensor>) {
      outputs.push_back(std::move(leaf));
    } else {
      static_assert(AnyOf<std::remove_const_t<Leaf>, Variable, std::string> || PlainValue<Leaf>,
                    "a jitted function returns tensors, variables, strings and trivially copyable "
                    "values with "
                    "no pointer in them, and containers, tuples and structs of those");
    }
  }

  F& f_;
  std::tuple<const Args&...> args_;
};

}  // namespace detail

/// A function that is traced and compiled once for each signature. Copies share the cache, and any
/// thread may call it. It belongs to one context: the one given to `jit`, or that of its first
/// call.
template <class F>
class Jit {
 public:
  explicit Jit(F f, JitOptions options = {})
      : state_(std::make_shared<State>(std::move(f), std::move(options))) {}
  Jit(AbstractContext& context, F f, JitOptions options = {})
      : Jit(std::move(f), std::move(options)) {
    state_->cache.bind(context.runtime());
  }

  template <class... Args>
  auto operator()(const Args&... args) const -> typename detail::TypedCall<F, Args...>::Result {
    using Result = typename detail::TypedCall<F, Args...>::Result;
    const detail::TypedCall<F, Args...> call(state_->f, args...);
    detail::TensorList outputs;
    const std::shared_ptr<const void> rest = state_->cache.function(call).call(call, outputs);
    if constexpr (std::is_same_v<Result, Tensor>) {
      return std::move(outputs[0]);
    } else if constexpr (!std::is_void_v<Result>) {
      const auto& kept =
          *static_cast<const typename detail::TypedCall<F, Args...>::Rest*>(rest.get());
      Result result = kept.result;
      Tensor* output = outputs.data();
      detail::for_each_leaf<Tensor>(result, [&](Tensor& leaf) { leaf = std::move(*output++); });
      const std::size_t* origin = kept.origins.data();
      detail::List<const Variable*> made;
      detail::for_each_leaf<Variable>(result, [&](Variable& leaf) {
        const std::size_t index = *origin++;
        if (index == detail::Origins::captured) return;
        if (index == call.variables.size() + made.size())
          made.push_back(&(leaf = Variable(*output++)));
        leaf = index < call.variables.size() ? *call.variables[index].variable
                                             : *made[index - call.variables.size()];
      });
      return result;
    }
  }

  /// The ops that the function traces to for these arguments, as text. Runs none of them.
  template <class... Args>
  [[nodiscard]] std::string graph(const Args&... args) const {
    const detail::TypedCall<F, Args...> call(state_->f, args...);
    return state_->cache.function(call).graph(call);
  }

  /// The kernels, copies and memory that those ops compile to. Runs none of them.
  template <class... Args>
  [[nodiscard]] PlanSummary plan(const Args&... args) const {
    const detail::TypedCall<F, Args...> call(state_->f, args...);
    return state_->cache.function(call).plan(call);
  }

  /// A plan that runs the function, for arguments like these, with no allocation, lock or system
  /// call. Needs <rt/real_time.hpp>.
  template <class... Args>
  [[nodiscard]] auto prepare(const Args&... args) const {
    static_assert(requires { sizeof(detail::Preparer<F>); }, "prepare needs <rt/real_time.hpp>");
    return with_trace(detail::Preparer<F>{}, args...);
  }

  /// Calls `use(runtime, traced, arguments)` with what the function traces to for these arguments.
  template <class Use, class... Args>
  [[nodiscard]] auto with_trace(const Use& use, const Args&... args) const {
    const detail::TypedCall<F, Args...> call(state_->f, args...);
    detail::AbstractFunction& function = state_->cache.function(call);
    return use(function.runtime(), function.trace(call),
               static_cast<const detail::FlatArguments&>(call));
  }

  [[nodiscard]] JitStats stats() const { return state_->cache.stats(); }

 private:
  struct State {
    State(F function, JitOptions options) : f(std::move(function)), cache(std::move(options)) {}

    F f;
    detail::JitState cache;
  };

  std::shared_ptr<State> state_;
};

/// Compiles `f`. Tensor arguments and all variables are inputs, read at each call. Any other
/// argument is a constant, and part of the signature. Captured tensors and C++ values are frozen
/// when `f` is traced.
template <class F>
Jit<F> jit(F f, JitOptions options = {}) {
  return Jit<F>(std::move(f), std::move(options));
}

/// The same, for a function that has no tensor or variable argument to show its context.
template <class F>
Jit<F> jit(AbstractContext& context, F f, JitOptions options = {}) {
  return Jit<F>(context, std::move(f), std::move(options));
}

}  // namespace rt
