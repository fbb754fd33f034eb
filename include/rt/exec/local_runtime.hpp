#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include <rt/autodiff/tape_context.hpp>
#include <rt/core/box.hpp>
#include <rt/core/cancellation_guard.hpp>
#include <rt/core/runtime.hpp>
#include <rt/core/thread_state.hpp>
#include <rt/exec/compiled_body.hpp>
#include <rt/exec/compiled_function.hpp>
#include <rt/exec/device_set.hpp>
#include <rt/exec/eager_context.hpp>
#include <rt/exec/forwarding_context.hpp>
#include <rt/graph/library.hpp>
#include <rt/ops/composites.hpp>

namespace rt::detail {

/// Owns the parts of a context, and goes when the last of its handles does.
class LocalRuntime final : public Runtime {
 public:
  /// The caller retains it.
  [[gnu::cold]] static LocalRuntime& make(const std::shared_ptr<DeviceSet>& devices,
                                          PlacementRules placement, const Options& options) {
    if (options.queue_length == 0 || options.kernel_cache_size == 0) {
      fail(Code::invalid_argument, "queue_length and kernel_cache_size must be at least 1");
    }
    return *new LocalRuntime(devices, placement, options);
  }

  /// The end of the Context. Its handles go on working, with no thread for async ops.
  [[gnu::cold]] void shut_down() noexcept {
    if (eager_.queue().is_forked() || eager_.background().is_forked()) return;
    eager_.closing().cancel();
    eager_.background().close();
    eager_.queue().close(monitor_);
    library_.close();
    eager_.clear_caches();
    engine_.tensors.notebook().drop_copies();
    engine_.tensors.copies().close();
    if (devices_.use_count() > 1) return;
    for (const AbstractDevice* each : devices()) each->trim();
  }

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
  [[nodiscard]] GraphContext* current_graph() const noexcept override {
    // NOLINTNEXTLINE(*-static-cast-downcast): only a graph context has a trace
    return current_trace() != 0 ? static_cast<GraphContext*>(beneath_tapes()->context) : nullptr;
  }
  bool is_assigned_in_trace(const Variable& variable) override {
    return current_trace() != 0 && current_graph()->is_initialized(variable);
  }
  std::int64_t size_from(std::string_view op, const Tensor& size) override {
    return current_trace() != 0 ? current_graph()->size_from(op, size) : size.item<std::int64_t>();
  }
  void note_watched(const Tensor& tensor) override {
    if (current_trace() != 0) current_graph()->note_watched(tensor);
  }
  std::uint64_t next_trace() noexcept override { return ++traces_; }

  [[nodiscard]] std::span<const AbstractDevice* const> devices() const override {
    return devices_->all();
  }
  [[nodiscard]] const AbstractDevice& device(std::string_view name) const override {
    return devices_->find(name);
  }
  [[nodiscard]] DeviceRequest request(std::string_view name) const override {
    return placer_.request(name);
  }
  const AbstractDevice& place(const Operation& operation, Inputs inputs,
                              bool* is_requested) override {
    return placer_.place(operation, inputs, is_requested);
  }
  void drain() override { eager_.queue().drain(); }
  void synchronize() override {
    eager_.queue().drain();
    engine_.tensors.copies().finish_all();
    std::exception_ptr first_failure;
    for (const AbstractDevice* each : devices()) {
      try {
        Target::of(*each).synchronize();
      } catch (const Error& error) {
        eager_.make_room(error);  // A mirror on a worker may be what failed.
        if (!first_failure) first_failure = std::current_exception();
      }
    }
    if (first_failure) std::rethrow_exception(first_failure);
    eager_.queue().report_unread();
  }
  [[nodiscard]] bool is_async() const override { return eager_.queues_ops(); }
  void check_cancelled() const override {
    if (const Cancellation* cancellation = cancellation_in_scope(*this)) cancellation->check();
  }
  void clear_caches() override { eager_.clear_caches(); }
  [[nodiscard]] Counters counters() override {
    Counters counters;
    monitor_.add_to(counters);
    eager_.add_to(counters);
    return counters;
  }
  Monitor& monitor() noexcept override { return monitor_; }
  RandomSequence& random_sequence(std::string_view op) override {
    if (current_trace() != 0) {
      fail(Code::failed_precondition, op, ": would act only while tracing; call it outside jit");
    }
    if (&eager_.random() != &eager_.context_random()) {
      fail(Code::failed_precondition, op,
           ": a branch or a loop draws from a sequence of its own; call it outside");
    }
    return eager_.context_random();
  }

  Tensor upload(const void* elements, const Spec& spec, AllocatorAttributes memory) override {
    return eager_.upload(elements, spec, memory);
  }
  void download(const Tensor& tensor, void* elements) override {
    check_usable("reading elements", tensor.state(), *this, 0);
    if (tensor.is_literal() && tensor.size() == 1) {
      std::memcpy(elements, tensor.state().data, tensor.spec().bytes());
    } else {
      const Tensor& value = resolved(tensor);
      eager_.with_room([&] { engine_.copier.read(value, elements); });
    }
  }
  Tensor allocate(const Spec& spec, const AbstractDevice& home) override {
    Tensor result;
    eager_.with_room([&] { result = tensors().allocate(spec, Target::of(home)); });
    return result;
  }
  Tensor adopt(const Buffer& buffer, const Layout& layout, const AbstractDevice& home,
               std::shared_ptr<const void> keeper) override {
    return tensors().adopt(buffer, layout, home, std::move(keeper));
  }
  void expose(const Tensor& tensor) override {
    tensors().notebook().expose(owner_of(tensor));
    // An upload may still be reading it.
    if (owner_of(tensor).is_pinned) tensors().copies().finish_all();
  }
  [[nodiscard]] bool is_exposed(const Tensor& tensor) const override {
    return detail::is_exposed(tensor);
  }
  [[nodiscard]] bool is_ready(const Tensor& tensor) const override {
    return detail::is_ready(tensor);
  }
  const Tensor& value_of(const Tensor& tensor) override { return resolved(tensor); }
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
  Box<AbstractTape> make_tape(bool is_persistent) override {
    return Box(new TapeContext(*this, is_persistent));
  }
  Box<AbstractFunction> make_function(const JitOptions& options) override {
    return Box(new CompiledFunction(eager_, options));
  }
  std::shared_ptr<const CompiledBody> compile_body(const Function& function,
                                                   std::span<const bool> needed,
                                                   const Site& site) override {
    return shared(new DeviceBody(function, needed, site, engine_));
  }
  FunctionLibrary& library() override { return library_; }

 private:
  LocalRuntime(const std::shared_ptr<DeviceSet>& devices, PlacementRules placement,
               const Options& options)
      : devices_(devices),
        monitor_(options.log),
        placer_(*this, *devices, monitor_, placement, options),
        engine_(*this, monitor_, devices->workers(), options),
        eager_(*this, placer_, engine_, options) {}
  ~LocalRuntime() override = default;

  TensorFactory& tensors() { return engine_.tensors; }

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

  std::shared_ptr<DeviceSet> devices_;
  Monitor monitor_;
  Placer placer_;
  Engine engine_;
  EagerContext eager_;
  ForwardingContext forwarder_{*this};
  FunctionLibrary library_;
  alignas(64) std::atomic<std::size_t> holders_ = 0;
  std::atomic<std::uint64_t> traces_ = 0;
};

}  // namespace rt::detail
