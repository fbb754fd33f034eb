#include "script.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <string>
#include <utility>

#include "source.hpp"

namespace rt::gpu {
namespace {

constexpr std::size_t alignment = CublasLt::workspace_alignment;

}  // namespace

Arguments KernelCommand::arguments(std::span<const Word> words) const {
  return arguments_of(kernel->form(), schedule, words.first(words.size() - 1), words.back());
}

void LibraryCommand::issue(std::span<const Word> words, cudaStream_t stream) const {
  const auto at = [&](std::size_t i) { return std::bit_cast<void*>(words[i]); };
  call({at(0), at(1), at(2), at(3), at(4)}, stream);
}

Address Script::reserve(std::size_t bytes) {
  if (bytes == 0) return nothing;
  const std::size_t offset = (reserved_ + alignment - 1) / alignment * alignment;
  reserved_ = offset + bytes;
  workspace_bytes_ = std::max(workspace_bytes_, reserved_);
  return {workspace_buffer, static_cast<std::int64_t>(offset)};
}

std::uint32_t Script::alignment_of(Address address, std::byte* const* buffers) {
  const Word word = address.buffer == workspace_buffer ? static_cast<Word>(address.offset)
                                                       : std::bit_cast<Word>(address.in(buffers));
  return 1U << std::countr_zero(word | CublasLt::most_alignment);
}

// NOLINTNEXTLINE(misc-no-recursion): each pass is at least 32 times smaller than the last
void Script::add(GeneratedKernel& kernel, const Loops& loops) {
  add(kernel, make_schedule(kernel.form(), loops.launch()), loops.addresses);
}

// NOLINTNEXTLINE(misc-no-recursion)
void Script::add(GeneratedKernel& kernel, const Schedule& schedule, Addresses addresses) {
  const Form& form = kernel.form();
  Loops combining{{schedule.chunks, schedule.items / schedule.chunks}, 0b01, {}, {}};
  if (schedule.chunks > 1) {
    const DType dtype = form.kernel.parameters[form.given - 1].dtype;
    const Address partials = reserve(Spec{dtype, combining.sizes}.bytes());
    combining.accesses.push_back({{combining.sizes[1], 1}, 0, 0});
    combining.accesses.push_back({{0, 1}, 0, 0});
    combining.addresses.push_back(partials);
    combining.addresses.push_back(std::exchange(addresses.back(), partials));
    combining.coalesce();
  }
  const auto faults = static_cast<std::int64_t>(faults_ * sizeof(Fault));
  addresses.push_back(form.indexed != 0 ? Address{faults_buffer, faults} : nothing);
  if (form.indexed != 0) faults_ += form.given;
  append({KernelCommand{&kernel, schedule}, std::move(addresses)});
  if (schedule.chunks > 1) add(kernel.second_pass(), combining);
}

void Script::add(const LibraryCommand& product, const Matrices& matrices, Address bias) {
  const std::array addresses{matrices.a, matrices.b, matrices.c, bias,
                             reserve(product.workspace_bytes)};
  append({product, {addresses.data(), addresses.data() + addresses.size()}});
}

void Script::append(Command command) {
  command.first_word = std::exchange(words_, words_ + command.addresses.size());
  commands_.push_back(std::move(command));
}

void Script::compile() {
  std::vector<KernelCommand*> waiting;
  std::vector<std::string> sources;
  for (Command& command : commands_) {
    auto* launch = std::get_if<KernelCommand>(&command.action);
    if (launch == nullptr) continue;
    launch->module = launch->kernel->find(launch->schedule.variant);
    if (launch->module != nullptr) continue;
    waiting.push_back(launch);
    sources.push_back(kernel_source(launch->kernel->form(), launch->schedule.variant));
  }
  if (waiting.empty()) return;
  const std::vector modules = modules_.get(sources);
  for (std::size_t i = 0; KernelCommand* launch : waiting) {
    launch->module = &launch->kernel->keep(launch->schedule.variant, modules[i++]);
  }
}

std::vector<Word> Script::words_for(std::byte* const* buffers, std::byte* workspace,
                                    std::byte* faults) const {
  const auto find = [&](Address address) -> std::byte* {
    switch (address.buffer) {
      case nothing.buffer: return nullptr;
      case workspace_buffer: return workspace + address.offset;
      case faults_buffer: return faults + address.offset;
      default: return address.in(buffers);
    }
  };
  std::vector<Word> words;
  words.reserve(words_);
  for (const Command& command : commands_) {
    const auto* launch = std::get_if<KernelCommand>(&command.action);
    const std::size_t given = launch != nullptr ? launch->kernel->form().given : 0;
    for (std::size_t i = 0; i < command.addresses.size(); ++i) {
      const std::byte* address = find(command.addresses[i]);
      words.push_back(i < given ? word_for(launch->kernel->form().kernel.parameters[i], address)
                                : std::bit_cast<Word>(address));
    }
  }
  return words;
}

void Script::launch_each(std::span<const Word> words) const {
  for (const Command& command : commands_) {
    if (const auto* launch = std::get_if<KernelCommand>(&command.action)) {
      Arguments arguments = launch->arguments(command.words_in(words));
      launch->module->launch(launch->schedule.blocks, launch->schedule.threads, arguments);
    } else {
      std::get<LibraryCommand>(command.action)
          .issue(command.words_in(words), modules_.queue().stream());
    }
  }
}

void Script::run(std::byte* const* buffers) const {
  run(buffers, [this](std::span<const Word> words) { launch_each(words); });
}

void Script::run(std::byte* const* buffers, const Issue& issue) const {
  Queue& queue = modules_.queue();
  const CurrentGpu current(queue.gpu());
  // An allocator need not align as strictly as cuBLASLt wants.
  std::size_t padded = workspace_bytes_ == 0 ? 0 : workspace_bytes_ + alignment;
  const Queue::Scratch block(queue, padded);
  void* workspace = block.data();
  std::align(alignment, workspace_bytes_, workspace, padded);

  const Queue::Scratch faults(queue, faults_ * sizeof(Fault));
  if (faults_ > 0) queue.clear(faults.data(), faults_ * sizeof(Fault));
  issue(words_for(buffers, static_cast<std::byte*>(workspace), faults.data()));
  if (faults_ > 0) report(faults.data());
}

void Script::report(const std::byte* faults) const {
  std::vector<Fault> found(faults_);
  modules_.queue().copy(found.data(), faults, faults_ * sizeof(Fault), cudaMemcpyDeviceToHost);
  auto next = found.begin();
  for (const Command& command : commands_) {
    const auto* launch = std::get_if<KernelCommand>(&command.action);
    if (launch == nullptr || launch->kernel->form().indexed == 0) continue;
    const Form& form = launch->kernel->form();
    for (std::size_t i = 0; i < form.given; ++i, ++next) {
      if (next->found == 0) continue;
      fail_index(static_cast<std::int64_t>(next->index), launch->schedule.walks.at(i).indexed_size,
                 form.kernel.kind);
    }
  }
}

}  // namespace rt::gpu
