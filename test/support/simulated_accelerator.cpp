#include <cstring>
#include <utility>

#include <rt/device/simulated_stream.hpp>

#include "support/accelerator.hpp"

namespace rt::test::accelerator {

std::string type() { return "SIM"; }

ContextPtr make(const Options& options) { return simulated_context(options); }

std::function<ContextPtr(const Options&)> manager(const Options& options) {
  return simulated_manager(options);
}

std::shared_ptr<Stream> make_stream() {
  struct Owner {
    SimulatedStream stream;
    Stream handle = stream.handle();
  };
  const auto owner = std::make_shared<Owner>();
  return {owner, &owner->handle};
}

AnyAllocator make_source() { return std::make_shared<HostBlocks>(); }

void launch(Stream stream, std::function<void()> work) {
  SimulatedStream::of(stream).launch(std::move(work));
}

void copy(Stream stream, void* destination, const void* source, std::size_t bytes) {
  launch(stream, [=] { std::memcpy(destination, source, bytes); });
}

}  // namespace rt::test::accelerator
