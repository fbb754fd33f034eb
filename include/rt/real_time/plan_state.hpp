#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <rt/core/random_sequence.hpp>
#include <rt/core/thread_state.hpp>
#include <rt/graph/graph.hpp>
#include <rt/real_time/buffers.hpp>

namespace rt::detail {

/// What is behind a `RealTimePlan`, whose functions these are.
class PlanState {
 public:
  PlanState(Runtime& runtime, const Traced& traced, const FlatArguments& examples)
      : runtime_(runtime), cpu_(&runtime.device("CPU")) {
    const Function& function = *traced.function;
    check_addressable("prepare", *cpu_);
    refuse_what_cannot_be_planned(function);
    for (const Tensor* example : examples.tensors) inputs_.push_back(example->spec());
    for (const NodeId id : function.graph.outputs) outputs_.push_back(function.graph[id].spec);
    List<bool> all(outputs_.size());
    std::ranges::fill(all, true);
    body_ = runtime.compile_body(function, all,
                                 {.device = cpu_, .is_real_time = true, .repeats = true});
    scratch_ = Memory(body_->scratch_bytes);
    for (const Spec& spec : inputs_) staging_.emplace_back(spec.bytes());
    for (const Variable* variable : traced.variables) states_.push_back({*variable});
    bind(function);
    load();

    const Scope eagerly(runtime, {.context = &runtime.eager()});
    position_ =
        RandomSequence::start(apply(runtime, {.op = Op::random_key}, {}).state().literal_bits());
    rehearse();
  }

  PlanState(const PlanState&) = delete;
  PlanState& operator=(const PlanState&) = delete;

  [[nodiscard]] std::span<const Spec> inputs() const noexcept { return inputs_; }
  [[nodiscard]] std::span<const Spec> outputs() const noexcept { return outputs_; }

  [[nodiscard]] Status run(std::span<const InputBuffer> in,
                           std::span<const OutputBuffer> out) noexcept {
    if (!fit(in, inputs_) || !fit(out, outputs_)) return Status::wrong_buffers;
    for (std::size_t i = 0; i < out.size(); ++i) {
      if (meets_any(out[i], out.first(i))) return Status::wrong_buffers;
    }
    for (const auto [kind, index, place] : changing_) {
      if (kind == Op::parameter) buffers_[place] = readable(in[index], out, staging_[index]);
      if (kind == Op::read_variable) buffers_[place] = states_[index].value.data();
      if (kind == Op::random_key) keys_[index] = RandomSequence::key(position_, draws_ + index);
    }
    std::byte** next = buffers_.data() + Subprogram::first_input + body_->parameters.size();
    for (const OutputBuffer& buffer : out) *next++ = static_cast<std::byte*>(buffer.data);
    for (const std::size_t slot : body_->assigned) *next++ = states_[slot].spare.data();
    draws_ += keys_.size();

    solo_.has_faulted = false;
    body_->run_solo(buffers_.data(), solo_);
    if (solo_.has_faulted) return Status::index_out_of_range;
    for (const std::size_t slot : body_->assigned)
      std::swap(states_[slot].value, states_[slot].spare);
    return Status::ok;
  }

  void load() {
    const Scope eagerly(*runtime_, {.context = &runtime_->eager()});
    for (State& state : states_) {
      if (state.value.data() != nullptr)
        runtime_->download(state.variable.read(), state.value.data());
    }
    for (const auto [kind, index, place] : changing_) {
      if (kind == Op::read_variable) buffers_[place] = states_[index].value.data();
    }
    body_->enter(buffers_.data());
  }

  void store() const {
    for (const std::size_t slot : body_->assigned) {
      const State& state = states_[slot];
      const Scope there(*runtime_, {.request = {&state.variable.device()}});
      state.variable.assign(runtime_->upload(state.value.data(), state.variable.state().spec, {}));
    }
  }

 private:
  /// Aligned bytes, which have been written so that no run faults them in.
  class Memory {
   public:
    Memory() = default;
    explicit Memory(std::size_t bytes) {
      try {
        lines_.resize(bytes / sizeof(Line) + 1);
      } catch (const std::exception&) {
        fail(Code::resource_exhausted, "prepare: no host memory for ", bytes, " bytes");
      }
    }

    std::byte* data() { return lines_.empty() ? nullptr : lines_[0].bytes.data(); }
    [[nodiscard]] const std::byte* data() const { return lines_[0].bytes.data(); }

   private:
    struct alignas(64) Line {
      std::array<std::byte, 64> bytes;
    };
    std::vector<Line> lines_;
  };

  struct State {
    Variable variable;
    Memory value{};
    Memory spare{};  ///< For the next value, if the function assigns one.
  };

  /// A parameter that each run has to set.
  struct Changing {
    Op kind;
    std::size_t index;
    std::size_t place;
  };

  static void refuse_what_cannot_be_planned(const Function& function) {
    if (function.is_partial) {
      fail(Code::unimplemented,
           "prepare: a shape depends on data, as after nonzero or compress, so memory cannot "
           "be planned; use where");
    }
    if (!function.uninitialized.empty()) {
      fail(Code::failed_precondition, "prepare: a variable has no value yet; assign one first");
    }
  }

  /// Sets the addresses that never change.
  void bind(const Function& function) {
    keys_.resize(function.draws);
    buffers_ = {scratch_.data(), nullptr};
    for (const auto [kind, index] : body_->parameters) {
      if (kind != Op::capture) changing_.push_back({kind, index, buffers_.size()});
      std::byte*& address = buffers_.emplace_back();
      if (kind == Op::random_key)
        address = std::as_writable_bytes(std::span(keys_).subspan(index)).data();
      if (kind == Op::read_variable)
        states_[index].value = Memory(states_[index].variable.state().spec.bytes());
      if (kind != Op::capture) continue;
      address = constants_.emplace_back(function.captures[index].spec().bytes()).data();
      runtime_->download(function.captures[index], address);
    }
    for (const std::size_t slot : body_->assigned) {
      State& state = states_[slot];
      state.value = state.spare = Memory(state.variable.state().spec.bytes());
    }
    buffers_.resize(buffers_.size() + outputs_.size() + body_->assigned.size());
  }

  /// Generates every kernel, and measures the scratch memory that those take.
  void rehearse() {
    std::vector<Memory> results;
    std::byte** next = &buffers_[Subprogram::first_input];
    for (const auto [kind, index] : body_->parameters) {
      if (kind == Op::parameter) *next = staging_[index].data();
      ++next;
    }
    for (const Spec& spec : outputs_) *next++ = results.emplace_back(spec.bytes()).data();
    for (const std::size_t slot : body_->assigned) *next++ = states_[slot].spare.data();
    Solo rehearsal{.is_rehearsal = true};
    body_->run_solo(buffers_.data(), rehearsal);
    arena_ = Memory(rehearsal.peak);
    solo_.arena = arena_.data();
  }

  template <class Buffer>
  static bool fit(std::span<const Buffer> buffers, std::span<const Spec> specs) {
    return std::ranges::equal(buffers, specs, [](const Buffer& buffer, const Spec& spec) {
      return buffer.dtype == spec.dtype && std::cmp_equal(buffer.size, spec.shape.product()) &&
             (buffer.data != nullptr || buffer.size == 0);
    });
  }

  template <class Buffer>
  static std::size_t bytes_of(const Buffer& buffer) {
    return buffer.size * static_cast<std::size_t>(size_of(buffer.dtype));
  }

  template <class Buffer>
  static bool meets_any(const Buffer& buffer, std::span<const OutputBuffer> others) {
    const auto first = std::bit_cast<std::uintptr_t>(buffer.data);
    return std::ranges::any_of(others, [&](const OutputBuffer& other) {
      const auto start = std::bit_cast<std::uintptr_t>(other.data);
      return std::max(first, start) < std::min(first + bytes_of(buffer), start + bytes_of(other));
    });
  }

  /// An input that an output would overwrite is copied first.
  static std::byte* readable(const InputBuffer& input, std::span<const OutputBuffer> out,
                             Memory& staging) {
    if (!meets_any(input, out)) return std::bit_cast<std::byte*>(input.data);
    std::memcpy(staging.data(), input.data, bytes_of(input));
    return staging.data();
  }

  RuntimeRef runtime_;  // First, so that the kernels go before their device.
  const AbstractDevice* cpu_;
  std::shared_ptr<const CompiledBody> body_;
  std::vector<Spec> inputs_;
  std::vector<Spec> outputs_;
  std::vector<State> states_;  ///< For each slot of the function.
  std::vector<Memory> staging_;
  std::vector<Memory> constants_;
  Memory scratch_;
  Memory arena_;
  Solo solo_;
  std::vector<std::byte*> buffers_;
  std::vector<Changing> changing_;
  std::vector<std::uint64_t> keys_;
  std::uint64_t position_ = 0;
  std::size_t draws_ = 0;
};

}  // namespace rt::detail
