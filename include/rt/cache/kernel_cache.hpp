#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include <rt/cache/compilation_cache.hpp>
#include <rt/compile/single_op.hpp>
#include <rt/compile/target.hpp>
#include <rt/core/append_only_map.hpp>

namespace rt::detail {

/// The compiled kernels of a context's devices, by structure. No size is part of a key, so a new
/// shape finds the kernels of an old one.
class KernelCache {
 public:
  /// The kernel of one eager op. There are few enough of these to keep them all.
  CompiledKernel& get(const Target& device, SingleOp op) {
    const auto bits = std::bit_cast<std::uint32_t>(op);
    return *single_.get({&device, bits}, hash_step(0, bits),
                        [&] { return get(device, make_kernel(op)); });
  }

  std::shared_ptr<CompiledKernel> get(const Target& device, const Kernel& kernel) {
    return any_.get({&device, kernel}, [&] { return device.compile(kernel); });
  }

 private:
  using Key = std::pair<const Target*, Kernel>;

  struct Hash {
    std::size_t operator()(const Key& key) const { return KernelHash{}(key.second); }
  };

  CompilationCache<Key, CompiledKernel, Hash> any_;
  AppendOnlyMap<std::pair<const Target*, std::uint32_t>, std::shared_ptr<CompiledKernel>, 256>
      single_;
};

}  // namespace rt::detail
