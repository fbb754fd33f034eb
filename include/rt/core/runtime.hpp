#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include <rt/core/box.hpp>
#include <rt/core/cancellation.hpp>
#include <rt/core/counters.hpp>
#include <rt/core/device.hpp>
#include <rt/core/placement.hpp>
#include <rt/core/primitive.hpp>
#include <rt/core/scalar.hpp>
#include <rt/core/shape.hpp>

namespace rt {

class AbstractContext;
class Variable;
struct Buffer;
struct JitOptions;

namespace detail {

class AbstractFunction;
class AbstractTape;
class CompiledBody;
class FunctionLibrary;
class GraphContext;
class Monitor;
class RandomSequence;
class Runtime;
struct Function;
struct Layout;
struct Site;
struct TensorState;

/// What a scope asks for.
struct DeviceRequest {
  enum Kind : std::uint8_t {
    named,      ///< `device`; or if that is null, whatever the scope around it asks for.
    any,        ///< A name that sets no type or index.
    softened,   ///< A name that matches nothing, under soft placement.
    gradient,   ///< `device`, for a backward pass.
    composite,  ///< `device`, for the parts of an op that has been placed.
  };

  const AbstractDevice* device = nullptr;
  Kind kind = named;

  [[nodiscard]] bool is_set() const { return device != nullptr || kind != named; }
};

enum class Execution : std::uint8_t { inherited, sync, async };

/// One override on a thread's stack of scopes. Fields left empty defer to the frames below.
struct Frame {
  AbstractContext* context = nullptr;
  DeviceRequest request{};
  PlacementRules placement{};
  Cancellation cancellation{nullptr};
  Execution execution = Execution::inherited;
  RandomSequence* random = nullptr;
  std::uint64_t trace = 0;  ///< Names the trace, if `context` is a graph context.

  const Runtime* runtime = nullptr;
  Frame* below = nullptr;
  Frame** stack = nullptr;  ///< The top of the stack that holds this frame; null if none does.
};

/// Names a value of a graph that is being traced. Trace 0 means "not traced".
struct Symbol {
  std::uint64_t trace = 0;
  std::uint32_t value = 0;
};

/// The state behind a Context, shared with every handle that it made. All of rt that is slow to
/// compile is behind these virtual functions, so only a file that constructs a Context pays for it.
class Runtime {
 public:
  Runtime() = default;
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  virtual void retain() noexcept = 0;
  virtual void release() noexcept = 0;

  /// Pushes a frame on the calling thread's stack.
  virtual void enter(Frame& frame) noexcept = 0;
  /// The innermost tape or trace of the calling thread, or else the eager context.
  virtual AbstractContext& current() noexcept = 0;
  /// Passes each op to whichever context is current at the time.
  virtual AbstractContext& forwarder() noexcept = 0;
  virtual AbstractContext& eager() noexcept = 0;
  /// The trace that the calling thread's ops end up in, or 0 if they run eagerly.
  [[nodiscard]] virtual std::uint64_t current_trace() const noexcept = 0;
  /// The context of that trace, or null.
  [[nodiscard]] virtual GraphContext* current_graph() const noexcept = 0;
  /// Whether the current trace, if there is one, has given the variable its first value.
  virtual bool is_assigned_in_trace(const Variable&) = 0;
  /// The value of an int64 scalar, for use in a shape. Under `jit` this cuts the function in two.
  virtual std::int64_t size_from(std::string_view op, const Tensor&) = 0;
  /// Tells the current trace, if there is one, that a tape watches this tensor.
  virtual void note_watched(const Tensor&) = 0;
  /// A name for a new trace.
  virtual std::uint64_t next_trace() noexcept = 0;
  /// The context that was current when `frame` was entered, or what has taken its place.
  virtual AbstractContext& beneath(const Frame& frame) noexcept = 0;

  [[nodiscard]] virtual std::span<const AbstractDevice* const> devices() const = 0;
  [[nodiscard]] virtual const AbstractDevice& device(std::string_view name) const = 0;
  [[nodiscard]] virtual DeviceRequest request(std::string_view name) const = 0;
  /// The device for an op, setting `is_requested`, if given, unless it was a free choice. Throws if
  /// an input is elsewhere and the policy forbids copying it.
  virtual const AbstractDevice& place(const Operation&, Inputs, bool* is_requested) = 0;
  /// Waits for the async ops, and reports nothing.
  virtual void drain() = 0;
  virtual void synchronize() = 0;
  [[nodiscard]] virtual bool is_async() const = 0;
  /// Throws if the calling thread's scope, or the call that it is working for, is cancelled.
  virtual void check_cancelled() const = 0;
  virtual void clear_caches() = 0;
  [[nodiscard]] virtual Counters counters() = 0;
  virtual Monitor& monitor() noexcept = 0;
  /// The context's. Throws, in the name of `op`, where the thread's draws do not come from it.
  virtual RandomSequence& random_sequence(std::string_view op) = 0;

  virtual Tensor upload(const void* elements, const Spec&, AllocatorAttributes) = 0;
  virtual void download(const Tensor&, void* elements) = 0;
  /// A dense tensor whose elements the caller writes, before anything else sees it.
  virtual Tensor allocate(const Spec&, const AbstractDevice&) = 0;
  /// A view of `buffer`, which rt did not allocate and never writes. `keeper` is released after the
  /// last handle, and after the device's queued work.
  virtual Tensor adopt(const Buffer& buffer, const Layout&, const AbstractDevice&,
                       std::shared_ptr<const void> keeper) = 0;
  /// From now on, the application may write the buffer of this resolved tensor between ops.
  virtual void expose(const Tensor&) = 0;
  /// Whether its buffer is exposed, so that nothing may stand in for its elements.
  [[nodiscard]] virtual bool is_exposed(const Tensor&) const = 0;
  [[nodiscard]] virtual bool is_ready(const Tensor&) const = 0;
  /// Waits for a pending tensor, and gives the one that has its elements.
  virtual const Tensor& value_of(const Tensor&) = 0;
  /// A C++ number as a rank-0 tensor on no device. Kernels take it by value.
  virtual Tensor literal(DType, Scalar) = 0;
  virtual Tensor placeholder(const Spec&, const AbstractDevice*, Symbol) = 0;
  virtual void destroy(TensorState*) noexcept = 0;

  [[nodiscard]] virtual const Composite& composite(Builtin) const = 0;
  virtual Box<AbstractTape> make_tape(bool persistent) = 0;
  virtual Box<AbstractFunction> make_function(const JitOptions&) = 0;
  /// Compiles what the `needed` outputs take.
  virtual std::shared_ptr<const CompiledBody> compile_body(const Function&,
                                                           std::span<const bool> needed,
                                                           const Site&) = 0;
  virtual FunctionLibrary& library() = 0;

 protected:
  virtual ~Runtime() = default;
};

/// Keeps a Runtime alive.
class RuntimeRef {
 public:
  explicit RuntimeRef(Runtime& runtime) noexcept : runtime_(&runtime) { runtime.retain(); }
  RuntimeRef(const RuntimeRef& other) noexcept : RuntimeRef(*other) {}
  RuntimeRef& operator=(const RuntimeRef&) = delete;
  ~RuntimeRef() { runtime_->release(); }

  Runtime& operator*() const { return *runtime_; }
  Runtime* operator->() const { return runtime_; }

 private:
  Runtime* runtime_;
};

}  // namespace detail

/// An override that holds on the calling thread for as long as it lives. Scopes may end in any
/// order, but on the thread that began them.
class [[nodiscard]] Scope {
 public:
  // NOLINTNEXTLINE(*-pass-by-value): moving a frame is no cheaper
  Scope(detail::Runtime& runtime, const detail::Frame& frame) : runtime_(runtime), frame_(frame) {
    runtime.enter(frame_);
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() { end(); }

  /// Ends the override early.
  void end() noexcept {
    detail::Frame** link = std::exchange(frame_.stack, nullptr);
    if (link == nullptr) return;
    while (*link != &frame_) link = &(*link)->below;
    *link = std::exchange(frame_.below, nullptr);
  }

  detail::Frame& frame() { return frame_; }

 private:
  detail::RuntimeRef runtime_;
  detail::Frame frame_;
};

}  // namespace rt
