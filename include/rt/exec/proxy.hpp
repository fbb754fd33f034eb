#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include <rt/compile/target.hpp>
#include <rt/exec/tensor_factory.hpp>

namespace rt::detail {

struct Graph;

/// A cluster that another process runs.
class ProxiedCluster {
 public:
  ProxiedCluster() = default;
  ProxiedCluster(const ProxiedCluster&) = delete;
  ProxiedCluster& operator=(const ProxiedCluster&) = delete;
  virtual ~ProxiedCluster() = default;

  virtual void run(Inputs, std::span<Tensor> outputs) const = 0;
};

/// A device of another process. It takes whole ops and clusters, since that process accepts no
/// kernels. What `allocate` gives only names a buffer, so views are made here as on any device.
///
/// Tensors that it is given are resolved. Work is queued, and a failure travels with its results.
class Proxy : public Target {
 public:
  /// Null for a device of this process.
  static const Proxy* of(const AbstractDevice& device) {
    // NOLINTNEXTLINE(*-static-cast-downcast)
    return device.space() == MemorySpace::remote ? static_cast<const Proxy*>(&device) : nullptr;
  }

  // Each `result` is newly allocated here, each `source` is dense, and none is empty.
  virtual void write(const Tensor& result, const void* elements) const = 0;
  virtual void read(const Tensor& source, void* elements) const = 0;
  virtual void run(const Operation&, Inputs, const Tensor& result) const = 0;
  /// A copy here of a tensor of any other device; empty if it must go through this process.
  virtual Tensor fetch(const Tensor& source, TensorFactory&) const = 0;
  virtual Box<ProxiedCluster> define(const Graph& cluster, Runtime&, TensorFactory&) const = 0;
  /// Waits for those of the tensors that are on it, and throws the error of any that has one.
  virtual void confirm(std::span<const Tensor>) const = 0;

 protected:
  using Target::Target;

 private:
  [[noreturn]] void refuse() const { fail(Code::internal, name(), " takes only ops and clusters"); }

  void upload(std::byte* /*to*/, const void* /*from*/, std::size_t /*bytes*/) const final {
    refuse();
  }
  void download(void* /*to*/, const std::byte* /*from*/, std::size_t /*bytes*/) const final {
    refuse();
  }
  [[nodiscard]] std::shared_ptr<CompiledKernel> compile(const Kernel& /*kernel*/) const final {
    refuse();
  }
  void matmul(const Matmul& /*product*/, const std::byte* /*a*/, const std::byte* /*b*/,
              std::byte* /*c*/) const final {
    refuse();
  }
  [[nodiscard]] bool binds_steps() const final { return false; }
  [[nodiscard]] Box<BoundStep> bind(const Step& /*step*/, CompiledKernel* /*code*/) const final {
    return nullptr;
  }
  [[nodiscard]] bool binds_plans() const final { return false; }
  [[nodiscard]] Box<BoundPlan> bind(const Plan& /*plan*/) const final { return nullptr; }
  [[nodiscard]] Lanes* lanes() const final { return nullptr; }
};

/// Comes before variables take any of these, so that a failure in another process leaves them be.
[[gnu::noinline]] inline void confirm_values(std::span<const Tensor> values) {
  List<const Proxy*> asked;
  for (const Tensor& value : values) {
    const Proxy* proxy = Proxy::of(value.device());
    for (const Proxy* earlier : asked) proxy = earlier == proxy ? nullptr : proxy;
    if (proxy == nullptr) continue;
    proxy->confirm(values);
    asked.push_back(proxy);
  }
}

}  // namespace rt::detail
