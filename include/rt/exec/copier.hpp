#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include <rt/core/box.hpp>
#include <rt/exec/op_runner.hpp>

namespace rt::detail {

/// Moves elements between devices and the host. On a device with lanes, a copy waits for the
/// kernels that were queued before it, and only the work that needs its result waits for the copy.
class Copier {
 public:
  explicit Copier(OpRunner& runner)
      : runner_(runner), tensors_(runner.tensors()), monitor_(runner.monitor()) {}

  /// A tensor with a copy of the host's elements, which are not needed once this returns.
  [[gnu::noinline]] Tensor upload(const void* elements, const Spec& spec, const Target& device,
                                  AllocatorAttributes attributes = {}) {
    Tensor result = tensors_.allocate(spec, device, attributes);
    const Target& home = Target::of(result.device());
    const auto* source = static_cast<const std::byte*>(elements);
    std::byte* destination = result.state().data;
    std::shared_ptr<Event> last;
    std::size_t left = spec.bytes();
    while (left > 0 && home.lanes() != nullptr) {
      const std::size_t bytes = std::min(left, staging_bytes);
      std::shared_ptr<SharedBlock> staging = stage(source, bytes, *home.pinned());
      if (!staging) break;
      const std::byte* staged = staging->data;
      last = start(home, Lane::upload, destination, staged, bytes, std::move(staging), result);
      source += bytes;
      destination += bytes;
      left -= bytes;
    }
    if (left > 0) {
      const Span span(monitor_, {Activity::Kind::copy, "upload", &home, Lane::compute, left});
      const Proxy* proxy = Proxy::of(home);
      proxy != nullptr ? proxy->write(result, source) : home.upload(destination, source, left);
    }
    if (result.size() > 0 && !is_host(home)) monitor_.count_copy(Lane::upload, spec.bytes());
    return last ? when_copied(std::move(result), std::move(last)) : result;
  }

  /// Writes a resolved tensor to the host's memory. A small one keeps a mirror on the CPU.
  void read(Tensor source, void* elements) {
    if (source.size() == 0) return;
    const AbstractDevice* cpu = source.device().cpu();
    if (cpu != nullptr && !is_host(source.device())) {
      const bool is_small = source.spec().bytes() <= largest_mirrored_read;
      const Tensor near = is_small ? mirror(source, Target::of(*cpu)) : known_mirror(source, *cpu);
      if (near.has_value()) source = resolved(near);
      tensors_.copies().tidy();
    }
    download(runner_.dense(source), elements);
  }

  /// A new handle to a dense copy, which may be pending. `source` is resolved.
  [[gnu::noinline]] Tensor transfer(const Tensor& source, const Target& destination,
                                    bool keeps_mirror) {
    const Tensor there =
        keeps_mirror ? mirror(source, destination) : known_mirror(source, destination);
    if (!there.has_value()) return copy(source, destination);
    return tensors_.alias(there.state().promise != nullptr ? there : runner_.dense(there));
  }

  /// The value of a resolved tensor on `destination`, to which it crosses only once unless it is
  /// exposed.
  [[gnu::noinline]] Tensor mirror(const Tensor& source, const Target& destination) {
    Tensor known = known_mirror(source, destination);
    if (known.has_value()) return known;
    if (is_exposed(source)) return copy(source, destination);
    // A worker may keep its caller waiting, and that must hold up no other device.
    std::unique_lock lock(mirroring_, std::defer_lock);
    if (Proxy::of(source.device()) == nullptr && Proxy::of(destination) == nullptr) lock.lock();
    known = known_mirror(source, destination);
    if (known.has_value()) return known;
    // The whole buffer serves all of its views, unless it is more than this one needs.
    TensorState& keeper =
        owner_of(source).size <= source.size() ? owner_of(source) : source.state();
    keeper.retain();
    const Tensor made = copy(Tensor(keeper), destination);
    tensors_.notebook().add_mirror(keeper, made);
    return &keeper == &source.state() ? made : same_view(source, made);
  }

 private:
  static constexpr std::size_t staging_bytes = std::size_t{8} << 20;
  static constexpr std::size_t largest_mirrored_read = std::size_t{1} << 20;

  static bool is_host(const AbstractDevice& device) { return device.space() == MemorySpace::host; }

  /// Empty if the elements would have to cross.
  [[gnu::noinline]] Tensor known_mirror(const Tensor& source, const AbstractDevice& destination) {
    if (source.device() == destination) return source;
    if (is_host(source.device()) && is_host(destination)) {
      Tensor shared = tensors_.alias(source);
      shared.state().device = shared.state().producer = &destination;
      return shared;
    }
    if (is_exposed(source)) return {};
    Tensor known = tensors_.notebook().mirror(source.state(), destination);
    if (!known.has_value() && source.state().base != nullptr) {
      known = tensors_.notebook().mirror(owner_of(source), destination);
      if (known.has_value()) known = same_view(source, known);
    }
    if (known.has_value()) monitor_.count_mirror_hit();
    return known;
  }

  /// What `view` is to its buffer, of a copy of that buffer.
  Tensor same_view(const Tensor& view, const Tensor& buffer) {
    if (view.state().dense && view.shape() == buffer.shape()) return buffer;
    Layout layout = layout_of(view);
    layout.offset = (view.state().data - owner_of(view).data) / size_of(view.dtype());
    return tensors_.view(resolved(buffer), layout);
  }

  // NOLINTNEXTLINE(*-no-recursion): once, between two devices with memory of their own
  [[gnu::noinline]] Tensor copy(const Tensor& tensor, const Target& destination) {
    const Tensor source = runner_.dense(tensor);
    const Target& origin = Target::of(source.device());
    const std::size_t bytes = source.spec().bytes();
    // A copy may outlast this call only if rt alone decides when its source changes or goes.
    const bool may_linger = owner_of(source).owned_bytes != 0 && !is_exposed(source);
    if (is_host(origin) &&
        !(may_linger && owner_of(source).is_pinned && destination.lanes() != nullptr)) {
      return upload(source.state().data, source.spec(), destination);
    }
    if (!is_host(origin) && !is_host(destination)) return copy_between_devices(source, destination);

    Tensor result = tensors_.allocate(source.spec(), destination, {.gpu_compatible = true});
    if (bytes == 0) return result;
    if (is_host(destination) &&
        !(may_linger && result.state().is_pinned && origin.lanes() != nullptr)) {
      download(source, result.state().data);
      return result;
    }
    const Lane lane = is_host(origin) ? Lane::upload : Lane::download;
    std::shared_ptr<Event> done =
        start(is_host(origin) ? destination : origin, lane, result.state().data,
              source.state().data, bytes, tensors_.share_buffer(source), result);
    monitor_.count_copy(lane, bytes);
    return when_copied(std::move(result), std::move(done));
  }

  // NOLINTNEXTLINE(*-no-recursion)
  Tensor copy_between_devices(const Tensor& source, const Target& destination) {
    if (const Proxy* proxy = Proxy::of(destination); proxy != nullptr && source.size() > 0) {
      Tensor fetched = proxy->fetch(source, tensors_);
      if (fetched.has_value()) return fetched;
    }
    if (const AbstractDevice* cpu = destination.cpu()) {
      return copy(resolved(copy(source, Target::of(*cpu))), destination);
    }
    std::string staging(source.spec().bytes(), '\0');
    if (!staging.empty()) download(source, staging.data());
    return upload(staging.data(), source.spec(), destination);
  }

  /// Waits for the copy of a dense tensor that is not empty.
  [[gnu::noinline]] void download(const Tensor& source, void* elements) {
    const Target& device = Target::of(source.device());
    const std::size_t bytes = source.spec().bytes();
    if (is_host(device)) return device.download(elements, source.state().data, bytes);
    if (device.lanes() != nullptr) {
      queue(device, Lane::download, elements, source.state().data, bytes)->wait();
    } else {
      const Span span(monitor_, {Activity::Kind::copy, "download", &device, Lane::compute, bytes});
      const Proxy* proxy = Proxy::of(device);
      proxy != nullptr ? proxy->read(source, elements)
                       : device.download(elements, source.state().data, bytes);
    }
    monitor_.count_copy(Lane::download, bytes);
  }

  /// The bytes in pinned memory; null if there is no room.
  std::shared_ptr<SharedBlock> stage(const std::byte* source, std::size_t bytes,
                                     const Heap& pinned) {
    std::byte* block = tensors_.allocate_pinned(pinned, bytes);
    if (block == nullptr) return nullptr;
    std::memcpy(block, source, bytes);
    return std::make_shared<SharedBlock>(pinned, block, bytes);
  }

  /// An upload waits because its destination may be recycled, and a download for its source.
  [[gnu::noinline]] std::shared_ptr<Event> queue(const Target& device, Lane lane, void* destination,
                                                 const void* source, std::size_t bytes) {
    Lanes& lanes = *device.lanes();
    lanes.hold(lane, *lanes.record(Lane::compute, false));
    const Span span(monitor_, {Activity::Kind::copy, lane == Lane::upload ? "upload" : "download",
                               &device, lane, bytes});
    lanes.copy(lane, destination, source, bytes);
    return lanes.record(lane, false);
  }

  /// Queues a copy from `read` to `written`, and keeps both until it is done.
  [[gnu::noinline]] std::shared_ptr<Event> start(const Target& device, Lane lane, void* destination,
                                                 const void* source, std::size_t bytes,
                                                 std::shared_ptr<SharedBlock> read,
                                                 const Tensor& written) {
    tensors_.copies().tidy();
    auto entry = Box(new CopiesInFlight::Copy());
    entry->ends = {std::move(read), tensors_.share_buffer(written)};
    entry->bytes = bytes;
    std::shared_ptr<Event> done = entry->done = queue(device, lane, destination, source, bytes);
    tensors_.copies().add(std::move(entry));
    return done;
  }

  Tensor when_copied(Tensor value, std::shared_ptr<Event> done) {
    Tensor pending = tensors_.pending(value.spec(), &value.device());
    pending.state().promise->value = std::move(value);
    pending.state().promise->copy = std::move(done);
    return pending;
  }

  OpRunner& runner_;
  TensorFactory& tensors_;
  Monitor& monitor_;
  std::mutex mirroring_;
};

}  // namespace rt::detail
