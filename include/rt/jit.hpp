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

#include <rt/cache/tree.hpp>
#include <rt/core/abstract_function.hpp>
#include <rt/core/context.hpp>

namespace rt {
namespace detail {

/// What the copies of one `Jit` share: the cache, in the context of the first call.
class JitState {
 public:
  JitState() = default;
  JitState(const JitState&) = delete;
  JitState& operator=(const JitState&) = delete;
  ~JitState() { delete function_.load(); }

  AbstractFunction& bind(Runtime& runtime) {
    std::unique_ptr<AbstractFunction> made = runtime.make_function();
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
  std::atomic<AbstractFunction*> function_ = nullptr;
};

/// A call of `F` with arguments of known types.
template <class F, class... Args>
class TypedCall final : public Call {
 public:
  using Returned = std::decay_t<std::invoke_result_t<F&, std::decay_t<const Args>&...>>;
  /// A variable stands for its value at the return.
  using Result = std::conditional_t<std::is_same_v<Returned, Variable>, Tensor, Returned>;

  explicit TypedCall(F& f, const Args&... args) : f_(f), args_(args...) {
    flatten_all(*this, args...);
  }

  std::shared_ptr<const void> trace(std::span<const Tensor> new_tensors,
                                    std::span<const Variable> new_variables,
                                    TensorList& outputs) const override {
    Arguments arguments = args_;
    const Tensor* tensor = new_tensors.data();
    const Variable* variable = new_variables.data();
    for_each_leaf<Tensor>(arguments, [&](Tensor& leaf) { leaf = *tensor++; });
    for_each_leaf<Variable>(arguments, [&](Variable& leaf) { leaf = *variable++; });
    std::shared_ptr<const void> rest = run(f_, arguments, outputs);
    FlatArguments after;
    std::apply([&](const auto&... copies) { flatten_all(after, copies...); }, arguments);
    check_unchanged(after, new_tensors, new_variables);
    return rest;
  }

 private:
  using Arguments = std::tuple<std::decay_t<const Args>...>;

  template <class... Trees>
  [[gnu::noinline]] static void flatten_all(FlatArguments& flat, const Trees&... trees) {
    // The address tells argument types apart: a generic lambda may treat 1 and 1U differently.
    flat.constants.push_back(std::bit_cast<std::uintptr_t>(&run));
    (flatten(trees, flat), ...);
  }

  static std::shared_ptr<const void> run(F& f, Arguments& arguments, TensorList& outputs) {
    if constexpr (std::is_void_v<Result>) {
      std::apply(f, arguments);
      return nullptr;
    } else if constexpr (std::is_same_v<Result, Tensor>) {
      outputs.push_back(std::apply(f, arguments));
      return nullptr;
    } else {
      auto result = std::make_shared<Result>(std::apply(f, arguments));
      walk(*result, [&](auto& leaf) { take_output(leaf, outputs); }, [](std::size_t /*length*/) {});
      return result;
    }
  }

  template <class Leaf>
  static void take_output(Leaf& leaf, TensorList& outputs) {
    if constexpr (std::is_same_v<Leaf, Tensor>) {
      outputs.push_back(std::move(leaf));
    } else {
      static_assert(std::is_same_v<std::remove_const_t<Leaf>, std::string> || PlainValue<Leaf>,
                    "a jitted function returns tensors, strings and trivially copyable values with "
                    "no pointer in them, and containers and tuples of those");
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
  explicit Jit(F f) : state_(std::make_shared<State>(std::move(f))) {}
  Jit(AbstractContext& context, F f) : Jit(std::move(f)) { state_->cache.bind(context.runtime()); }

  template <class... Args>
  auto operator()(const Args&... args) const -> typename detail::TypedCall<F, Args...>::Result {
    using Result = typename detail::TypedCall<F, Args...>::Result;
    const detail::TypedCall<F, Args...> call(state_->f, args...);
    detail::TensorList outputs;
    const std::shared_ptr<const void> rest = state_->cache.function(call).call(call, outputs);
    if constexpr (std::is_same_v<Result, Tensor>) {
      return std::move(outputs[0]);
    } else if constexpr (!std::is_void_v<Result>) {
      Result result = *static_cast<const Result*>(rest.get());
      Tensor* output = outputs.data();
      detail::for_each_leaf<Tensor>(result, [&](Tensor& leaf) { leaf = std::move(*output++); });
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

  [[nodiscard]] JitStats stats() const { return state_->cache.stats(); }

 private:
  struct State {
    explicit State(F function) : f(std::move(function)) {}

    F f;
    detail::JitState cache;
  };

  std::shared_ptr<State> state_;
};

/// Compiles `f`. Tensor arguments and all variables are inputs, read at each call. Any other
/// argument is a constant, and part of the signature. Captured tensors and C++ values are frozen
/// when `f` is traced.
template <class F>
Jit<F> jit(F f) {
  return Jit<F>(std::move(f));
}

/// The same, for a function that has no tensor or variable argument to show its context.
template <class F>
Jit<F> jit(AbstractContext& context, F f) {
  return Jit<F>(context, std::move(f));
}

}  // namespace rt
