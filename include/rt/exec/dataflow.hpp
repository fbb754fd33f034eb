#pragma once

#include <cstddef>
#include <utility>

#include <rt/core/dtype.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/exec/node.hpp>
#include <rt/exec/wiring.hpp>

namespace rt {

template <class Entry, class Pool>
class Executor;

/// A dataflow graph while it is built. Nodes are numbered as they are added. So are values: first
/// the arguments, and then the outputs of each node in turn.
template <class Entry>
class Dataflow {
 public:
  using Kernel = NodeKernel<Entry>;

  struct Added {
    std::size_t node;
    std::size_t value;  ///< Its first output.
  };

  explicit Dataflow(std::size_t arguments = 0) : wiring_(arguments) {}
  Dataflow(Dataflow&&) noexcept = default;
  Dataflow& operator=(Dataflow&&) = delete;
  ~Dataflow() {
    for (const Kernel* kernel : kernels_) delete kernel;
  }

  /// Adds a node that runs `compute(const NodeCall<Entry>&)`, perhaps on many threads at once.
  template <class Compute>
  Added add(const NodeSpec& spec, Compute compute) {
    struct Adapter final : Kernel {
      explicit Adapter(Compute&& given) : function(std::move(given)) {}
      void compute(const NodeCall<Entry>& call) const override { function(call); }
      Compute function;
    };
    return adopt(spec, new Adapter(std::move(compute)));
  }

  /// Adds a node that runs `start(AsyncCall<Entry>&)`, and holds no thread until that finishes.
  template <class Start>
  Added add_async(const NodeSpec& spec, Start start) {
    struct Adapter final : Kernel {
      explicit Adapter(Start&& given) : Kernel(true), function(std::move(given)) {}
      void start(AsyncCall<Entry>& call) const override { function(call); }
      Start function;
    };
    return adopt(spec, new Adapter(std::move(start)));
  }

  /// Adds a value that its readers borrow from the graph.
  Added add_constant(typename Entry::Value value) {
    return add({.name = "a constant"}, [kept = std::move(value)](const NodeCall<Entry>& call) {
      call.outputs[0] = Entry::constant(kept);
    });
  }

  /// Adds a node, and owns its kernel, which came from `new`, even if this throws.
  [[gnu::cold]] Added adopt(const NodeSpec& spec, const Kernel* kernel) {
    const Added added{kernels_.size(), wiring_.values.size()};
    try {
      kernels_.push_back(kernel);
      wiring_.add(spec, kernel->is_async());
    } catch (...) {
      if (kernels_.size() > added.node) kernels_.pop_back();
      delete kernel;
      throw;
    }
    return added;
  }

  /// Fails the runs in which a value has another dtype.
  void require_dtype(std::size_t value, DType dtype) {
    static_assert(requires(typename Entry::Value each) { each.dtype(); });
    wiring_.check_value(value);
    wiring_.values[value].is_typed = true;
    wiring_.values[value].dtype = dtype;
  }

 private:
  template <class, class>
  friend class Executor;
  friend detail::DataflowRun<Entry>;

  detail::Wiring wiring_;
  detail::List<const Kernel*> kernels_;
};

}  // namespace rt
