#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <rt/io/bytes.hpp>
#include <rt/remote/function.hpp>

namespace rt::detail::remote {

constexpr std::string_view device_type = "REMOTE";

/// One device of a worker.
class RemoteDevice final : public Proxy {
 public:
  /// `place` is the worker's number for it, and `index` the client's.
  RemoteDevice(std::shared_ptr<Link> link, int task, std::size_t place, int index)
      : Proxy(device_type, index, MemorySpace::remote), link_(std::move(link)), place_(place) {
    const std::shared_ptr<Link::Epoch> epoch = link_->epoch();
    const std::string& own_name = epoch->welcome().devices[place];
    set_name(join("/job:worker/task:", task, "/device:", own_name));
    full_name_ = join("/job:worker/replica:0/task:", task, "/device:", own_name);
    description_ = join(epoch->welcome().descriptions[place], ", at ", link_->address());
  }

  /// Null for a device of this process.
  static const RemoteDevice* of(const AbstractDevice& device) {
    return dynamic_cast<const RemoteDevice*>(&device);
  }

  [[nodiscard]] Link& link() const { return *link_; }
  [[nodiscard]] std::string full_name() const override { return full_name_; }
  [[nodiscard]] std::string description() const override { return description_; }

  [[nodiscard]] std::byte* allocate(std::size_t /*bytes*/) const override {
    return std::bit_cast<std::byte*>(link_->new_id());
  }
  void deallocate(std::byte* block, std::size_t /*bytes*/) const noexcept override {
    link_->release(std::bit_cast<Id>(block));
  }
  [[nodiscard]] bool has_lost(const std::byte* block) const override {
    return std::bit_cast<Id>(block) < link_->epoch()->first_id;
  }
  /// Those of the worker's allocator, which all of its clients share.
  [[nodiscard]] MemoryStats stats() const override {
    Ids numbers = link_->epoch()->ask({.verb = Verb::memory, .device = place_}).numbers;
    numbers.resize(6);
    return {numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5]};
  }
  /// The worker does that itself, when a client leaves.
  void release_unused() const override {}

  /// A lost worker is reported once, so that local work can go on being waited for.
  void synchronize() const override {
    const std::shared_ptr<Link::Epoch> epoch = link_->epoch();
    if (!epoch->has_reported_loss()) epoch->ask({.verb = Verb::synchronize, .device = place_});
  }

  void write(const Tensor& result, const void* elements) const override {
    link_->epoch()->post({.verb = Verb::write,
                          .ids = {Link::id_of(result)},
                          .device = place_,
                          .spec = result.spec()},
                         bytes_at(elements, result.spec().bytes()));
  }

  void read(const Tensor& source, void* elements) const override {
    const std::shared_ptr<Link::Epoch> epoch = link_->epoch();
    epoch->ask({.verb = Verb::read, .operands = {link_->refer_to(source, *epoch)}},
               {static_cast<char*>(elements), source.spec().bytes()});
  }

  void run(const Operation& operation, Inputs inputs, const Tensor& result) const override {
    const std::shared_ptr<Link::Epoch> epoch = link_->epoch();
    const std::string op = saved::encode(saved::OpRecord{
        .name = operation.name(), .ints = operation.ints, .dtype = operation.dtype});
    epoch->post({.verb = Verb::run,
                 .ids = {Link::id_of(result)},
                 .device = place_,
                 .operands = link_->refer_to(inputs, *epoch),
                 .payload = op});
  }

  Tensor fetch(const Tensor& source, TensorFactory& tensors) const override {
    const RemoteDevice* origin = of(source.device());
    if (origin == nullptr || (origin->link_ != link_ && !is_peer(*origin->link_))) return {};
    Tensor result = tensors.allocate(source.spec(), *this);
    origin->link_ == link_ ? run({.op = Op::transfer}, std::array{&source}, result)
                           : pull(source, *origin->link_, result);
    return result;
  }

  Box<ProxiedCluster> define(const Graph& cluster, Runtime& runtime,
                             TensorFactory& tensors) const override {
    return Box(new RemoteFunction(cluster, *this, place_, *link_, runtime, tensors));
  }

  void confirm(std::span<const Tensor> tensors) const override {
    const std::shared_ptr<Link::Epoch> epoch = link_->epoch();
    Request request{.verb = Verb::confirm};
    for (const Tensor& tensor : tensors) {
      if (tensor.device() != *this || tensor.size() == 0) continue;
      request.ids.push_back(link_->refer_to(resolved(tensor), *epoch).id);
    }
    epoch->ask(request);
  }

 private:
  [[nodiscard]] bool is_peer(const Link& other) const {
    return std::ranges::contains(link_->epoch()->welcome().peers, other.address());
  }

  void pull(const Tensor& source, Link& origin, const Tensor& result) const {
    const std::shared_ptr<Link::Epoch> there = origin.epoch();
    const Id offer = origin.new_id();
    const auto withdraw = [&](const Id* id) { origin.release(*id); };
    const std::unique_ptr<const Id, decltype(withdraw)> guard(&offer, withdraw);
    const Reply key = there->ask(
        {.verb = Verb::offer, .ids = {offer}, .operands = {origin.refer_to(source, *there)}});
    const std::string address = origin.address();
    link_->epoch()->ask(
        {.verb = Verb::pull,
         .ids = {Link::id_of(result)},
         .device = place_,
         .spec = source.spec(),
         .payload = key.payload,
         .number = static_cast<std::uint64_t>(link_->options().deadline_seconds * 500),
         .peer = address});
  }

  std::shared_ptr<Link> link_;
  std::uint64_t place_;
  std::string full_name_;
  std::string description_;
};

}  // namespace rt::detail::remote
