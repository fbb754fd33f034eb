#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include <rt/exec/function_version.hpp>

namespace rt::detail {

/// The short way into a function that has only ever had one signature, and reads nothing but its
/// arguments and captures. It serves calls that are under no scope, and takes no lock.
class SoleSignature {
 public:
  /// Notes a call under no scope that has run this version.
  void note(const std::shared_ptr<FunctionVersion>& version, const Call& call) {
    State expected = State::unknown;
    if (!state_.compare_exchange_strong(expected, State::being_set)) return;
    const Function& function = version->function;
    if (version->holds_values || !function.variables.empty() || function.watches_inputs ||
        function.is_partial || function.draws > 0 || !call.variables.empty()) {
      return give_up();
    }
    version_ = version;
    constants_ = call.constants;
    for (const Tensor* tensor : call.tensors)
      tensors_.push_back({tensor->spec(), &tensor->device()});
    expected = State::being_set;
    state_.compare_exchange_strong(expected, State::known);
  }

  [[nodiscard]] bool has_given_up() const {
    return state_.load(std::memory_order_relaxed) == State::given_up;
  }
  /// From now on the cache has to see each call, to know which versions are in use.
  void give_up() { state_ = State::given_up; }

  /// The version, if it has run the call; otherwise null.
  std::shared_ptr<const FunctionVersion> run(const Call& call, TensorList& outputs) const {
    if (state_.load(std::memory_order_acquire) != State::known) return nullptr;
    std::shared_ptr<const FunctionVersion> version = version_.lock();
    if (!version || !matches(call, version->runtime())) return nullptr;
    const std::span<const Binding> parameters = version->parameters();
    auto* const arguments =
        static_cast<const Tensor**>(__builtin_alloca((parameters.size() + 1) * sizeof(void*)));
    const Tensor** next = arguments;
    for (const auto [kind, index] : parameters) {
      *next++ = kind == Op::capture ? &version->function.captures[index] : call.tensors[index];
    }
    while (outputs.size() < version->function.graph.outputs.size()) outputs.emplace_back();
    version->run({arguments, next}, outputs);
    return version;
  }

 private:
  enum class State : std::uint8_t { unknown, being_set, known, given_up };

  struct Argument {
    Spec spec;
    const AbstractDevice* device = nullptr;
  };

  [[nodiscard]] bool matches(const Call& call, const Runtime& runtime) const {
    if (call.constants.size() != constants_.size() || call.tensors.size() != tensors_.size() ||
        !call.variables.empty()) {
      return false;
    }
    bool is_same = true;
    for (std::size_t i = 0; i < constants_.size(); ++i)
      is_same &= call.constants[i] == constants_[i];
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const TensorState& state = call.tensors[i]->state();
      is_same = is_same && state.spec == tensors_[i].spec && state.device == tensors_[i].device &&
                is_usable(state, runtime, 0);
    }
    return is_same;
  }

  std::atomic<State> state_ = State::unknown;
  std::weak_ptr<const FunctionVersion> version_;  ///< The cache may evict it.
  decltype(Call::constants) constants_;
  List<Argument> tensors_;
};

}  // namespace rt::detail
