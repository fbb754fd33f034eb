#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <variant>
#include <vector>

#include "arguments.hpp"
#include "cublaslt.hpp"
#include "generated_kernel.hpp"
#include "loops.hpp"

namespace rt::gpu {

struct KernelCommand {
  /// The words are one for each parameter, and then the address of the faults.
  [[nodiscard]] Arguments arguments(std::span<const Word> words) const;

  GeneratedKernel* kernel = nullptr;
  Schedule schedule;
  const Module* module = nullptr;
};

/// A call into cuBLASLt or cuDNN.
struct LibraryCommand {
  using Operands = CublasLt::Operands;

  /// The words are the `Operands`. The GPU must be current.
  void issue(std::span<const Word> words, cudaStream_t stream) const;

  std::function<void(const Operands&, cudaStream_t)> call;  ///< It may be captured.
  std::size_t workspace_bytes = 0;
};

/// One launch, which needs only its words.
struct Command {
  /// Its own among those of a whole run.
  [[nodiscard]] std::span<const Word> words_in(std::span<const Word> all) const {
    return all.subspan(first_word, addresses.size());
  }

  std::variant<KernelCommand, LibraryCommand> action;
  Addresses addresses;
  std::size_t first_word = 0;
};

/// Launches that run one after the other on any buffers, with a workspace that each run takes from
/// the allocator. It refers to the kernels that it is given. Once compiled, any thread may run it.
class Script {
 public:
  /// Queues all of the commands, given their words. The GPU is current.
  using Issue = std::function<void(std::span<const Word>)>;

  /// Stands for a null pointer.
  static constexpr Address nothing{Address::no_task};

  explicit Script(Modules& modules) : modules_(modules) {}

  /// Bytes of the workspace, aligned as cuBLASLt wants. They last until `release_workspace`.
  Address reserve(std::size_t bytes);
  void release_workspace() { reserved_ = 0; }
  /// Up to `CublasLt::most_alignment`.
  static std::uint32_t alignment_of(Address address, std::byte* const* buffers);

  void add(GeneratedKernel& kernel, const Loops& loops);
  void add(GeneratedKernel& kernel, const Schedule& schedule, Addresses addresses);
  void add(const LibraryCommand& product, const Matrices& matrices, Address bias = nothing);
  /// Comes between the last `add` and the first run.
  void compile();

  [[nodiscard]] std::span<const Command> commands() const { return commands_; }
  /// An `Issue` that launches the commands one by one.
  void launch_each(std::span<const Word> words) const;
  /// If a kernel is indexed, this waits at the end, and reports the first bad index.
  void run(std::byte* const* buffers, const Issue& issue) const;
  void run(std::byte* const* buffers) const;

 private:
  // Beside the caller's buffers.
  static constexpr std::uint32_t workspace_buffer = Address::no_task - 1;
  static constexpr std::uint32_t faults_buffer = Address::no_task - 2;

  void append(Command command);
  [[nodiscard]] std::vector<Word> words_for(std::byte* const* buffers, std::byte* workspace,
                                            std::byte* faults) const;
  void report(const std::byte* faults) const;

  Modules& modules_;
  std::vector<Command> commands_;
  std::size_t words_ = 0;
  std::size_t reserved_ = 0;
  std::size_t workspace_bytes_ = 0;
  std::size_t faults_ = 0;
};

}  // namespace rt::gpu
