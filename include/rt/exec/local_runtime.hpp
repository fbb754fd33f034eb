#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include <rt/autodiff/tape_context.hpp>
#include <rt/core/runtime.hpp>
#include <rt/exec/compiled_function.hpp>
#include <rt/exec/device_set.hpp>
#include <rt/exec/eager_context.hpp>
#include <rt/exec/forwarding_context.hpp>
#include <rt/exec/thread_pool.hpp>
#include <rt/exec/thread_state.hpp>
#include <rt/ops/composites.hpp>

namespace rt::detail {

/// Owns the parts of a context, and goes when the last of its handles does.
class LocalRuntime final : public Runtime {
 public:
  LocalRuntime(std::size_t threads, std::uint64_t seed, PlacementRules placement)
      : pool_(threads), devices_(*this, placement), eager_(*this, devices_, pool_, seed) {}

  Workers& workers() { return pool_; }
  DeviceSet& device_set() { return devices_; }

  void retain() noexcept override { holders_.fetch_add(1, std::memory_order_relaxed); }
  void release() noexcept override {
    if (holders_.fetch_sub(1, std::memory_order_acq_rel) == 1) delete this;
  }

  void enter(Frame& frame) noexcept override {
    frame.runtime = this;
    frame.stack = &this_thread.top;
    frame.below = std::exchange(this_thread.top, &frame);
  }

  AbstractContext& current() noexcept override { return context_from(this_thread.top); }
  AbstractContext& forwarder() noexcept override { return forwarder_; }
  AbstractContext& eager() noexcept override { return eager_; }
  AbstractContext& beneath(const Frame& frame) noexcept override {
    return context_from(frame.below);
  }

  [[nodiscard]] std::uint64_t current_trace() const noexcept override {
    const Frame* frame = beneath_tapes();
    return frame != nullptr ? frame->trace : 0;
  }
  void note_watched(const Tensor& tensor) override {
    if (current_trace() == 0) return;
    // NOLINTNEXTLINE(*-static-cast-downcast): only a graph context has a trace
    static_cast<GraphContext*>(beneath_tapes()->context)->note_watched(tensor);
  }
  std::uint64_t next_trace() noexcept override { return ++traces_; }

  [[nodiscard]] std::span<const AbstractDevice* const> devices() const override {
    return devices_.all();
  }
  [[nodiscard]] const AbstractDevice& device(std::string_view name) const override {
    return devices_.find(name);
  }
  const AbstractDevice& place(const Operation& operation, Inputs inputs) override {
    return devices_.place(operation, inputs);
  }
  void synchronize() override {
    for (const AbstractDevice* each : devices()) Target::of(*each).synchronize();
  }
  void seed(std::uint64_t value) override {
    if (current_trace() != 0) {
      fail(Code::failed_precondition, "seed: would act only while tracing; call it outside jit");
    }
    eager_.random().restart(value);
  }

  Tensor upload(const void* elements, const Spec& spec) override {
    return eager_.runner().upload(elements, spec, devices_.place({.op = Op::copy}, {}));
  }
  void download(const Tensor& tensor, void* elements) override {
    check_usable("reading elements", tensor.state(), *this, 0);
    if (tensor.is_literal() && tensor.size() == 1) {
      std::memcpy(elements, tensor.state().data, tensor.spec().bytes());
    } else {
      eager_.runner().download(tensor, elements);
    }
  }
  Tensor literal(DType dtype, Scalar number) override {
    return tensors().literal(dtype, number.to_bits(dtype));
  }
  Tensor placeholder(const Spec& spec, const AbstractDevice* home, Symbol symbol) override {
    return tensors().placeholder(spec, home, symbol);
  }
  void destroy(TensorState* state) noexcept override { tensors().destroy(*state); }

  [[nodiscard]] const Composite& composite(Builtin builtin) const override {
    return describe(builtin);
  }
  std::unique_ptr<AbstractTape> make_tape(bool is_persistent) override {
    return std::make_unique<TapeContext>(*this, is_persistent);
  }
  std::unique_ptr<AbstractFunction> make_function() override {
    return std::make_unique<CompiledFunction>(eager_);
  }

 private:
  ~LocalRuntime() override = default;

  TensorFactory& tensors() { return eager_.runner().tensors(); }

  [[nodiscard]] const Frame* beneath_tapes() const {
    return find_frame(this_thread.top, *this, [](const Frame& frame) {
      return frame.context != nullptr && frame.context->kind() != AbstractContext::Kind::tape;
    });
  }

  AbstractContext& context_from(const Frame* top) {
    const Frame* frame =
        find_frame(top, *this, [](const Frame& candidate) { return candidate.context != nullptr; });
    return frame != nullptr ? *frame->context : eager_;
  }

  ThreadPool pool_;
  DeviceSet devices_;
  EagerContext eager_;
  ForwardingContext forwarder_{*this};
  alignas(64) std::atomic<std::size_t> holders_ = 0;
  std::atomic<std::uint64_t> traces_ = 0;
};

}  // namespace rt::detail
