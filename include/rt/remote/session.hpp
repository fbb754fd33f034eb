#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <rt/remote/holdings.hpp>
#include <rt/remote/peers.hpp>
#include <rt/remote/served_function.hpp>

namespace rt::detail::remote {

/// Does one client's requests in order, on one thread, and trusts none of them.
class Session {
 public:
  Session(AbstractContext& context, Budget& budget, Peers& peers, MessageStream& stream)
      : context_(context),
        runtime_(context.runtime()),
        budget_(budget),
        peers_(peers),
        stream_(stream),
        holdings_(runtime_, budget) {}

  /// A request that fails spoils its results, or has its error as its reply. What this throws ends
  /// the session.
  void serve(const Request& request) {
    const bool has_reply = request.verb >= Verb::define;
    FaultPtr fault;
    try {
      return perform(request);
    } catch (const Error& error) {
      fault = std::make_shared<Fault>(error);
      if (!has_reply) note_unread(fault);
    } catch (const FaultPtr& inherited) {
      fault = inherited;
    }
    if (!has_reply) return holdings_.spoil(request.ids, fault);
    fault->was_read = true;
    stream_.send(encode(Reply::of(fault->error)));
  }

 private:
  static constexpr std::size_t most_unread = 64;
  static constexpr std::size_t most_offers = 1024;
  static constexpr std::uint64_t longest_patience_ms = 1'000'000'000;

  void perform(const Request& request) {
    switch (request.verb) {
      case Verb::release: return release(request.ids);
      case Verb::run: return run(request);
      case Verb::call: return call(request);
      case Verb::write: return write(request);
      case Verb::read: return read(request);
      case Verb::define: return reply(define(request));
      case Verb::confirm: return reply(confirm(request.ids));
      case Verb::synchronize: return reply(synchronize(request));
      case Verb::memory: return reply(memory(request));
      case Verb::offer: return reply(offer(request));
      case Verb::pull: return reply(pull(request));
    }
  }

  void reply(const Reply& message) { stream_.send(encode(message)); }

  static void require(bool holds, std::string_view what) {
    if (!holds) fail(Code::invalid_argument, "a request needs ", what);
  }

  static Id only_id(const Request& request) {
    require(request.ids.size() == 1, "one id");
    return request.ids[0];
  }

  [[nodiscard]] const AbstractDevice& device_of(const Request& request) const {
    require(request.device < context_.devices().size(), "a device of this worker");
    return *context_.devices()[request.device];
  }

  [[nodiscard]] std::vector<Tensor> operands_of(const Request& request,
                                                const AbstractDevice& device) const {
    std::vector<Tensor> tensors;
    tensors.reserve(request.operands.size());
    for (const Reference& each : request.operands)
      tensors.push_back(holdings_.resolve(each, device));
    return tensors;
  }

  /// It is dense, and so no larger than what the client has been charged for.
  [[nodiscard]] Tensor source_of(const Request& request) const {
    require(request.operands.size() == 1, "one operand");
    Tensor source = holdings_.resolve(request.operands[0], device_of(request));
    require(!source.is_literal() && source.state().dense, "a dense tensor");
    return source;
  }

  void release(const Ids& ids) {
    for (const Id id : ids) {
      holdings_.release(id);
      functions_.erase(id);
      offers_.erase(id);
    }
  }

  void run(const Request& request) {
    const saved::OpRecord record = saved::decode_op(request.payload);
    const Primitive* known = saved::primitive_named(record.name);
    if (known == nullptr || is_view(known->op) || known->op > Op::transfer) {
      fail(Code::unimplemented, "it does not run the op \"", printable(record.name), '"');
    }
    const Operation operation{known->op, record.dtype, nullptr, &device_of(request), record.ints};
    const std::vector<Tensor> operands = operands_of(request, *operation.device);
    const auto inputs = borrowed(operands);
    check_arity(operation, inputs.size(), 1);
    Budget::Charge charge = holdings_.charge_for(result_spec(operation, inputs));
    holdings_.keep(only_id(request), apply(runtime_, operation, inputs), std::move(charge));
  }

  Reply define(const Request& request) {
    functions_.insert_or_assign(
        only_id(request),
        std::make_unique<ServedFunction>(runtime_, request.payload, device_of(request), budget_));
    return {};
  }

  void call(const Request& request) {
    const auto found = functions_.find(request.number);
    require(found != functions_.end(), "a function that this client has defined");
    const ServedFunction& function = *found->second;
    require(request.ids.size() == function.results().size(), "an id for each result");
    std::vector<Tensor> arguments = operands_of(request, function.device());
    std::vector<Budget::Charge> charges;
    for (const Spec& spec : function.results()) charges.push_back(holdings_.charge_for(spec));
    const std::vector<Tensor> results = function.call(std::move(arguments), budget_);
    for (std::size_t i = 0; i < results.size(); ++i) {
      holdings_.keep(request.ids[i], results[i], std::move(charges[i]));
    }
  }

  /// Keeps a tensor that `fill` writes on the host.
  template <class Fill>
  void land(const Request& request, const Spec& spec, const Fill& fill) {
    const AbstractDevice& device = device_of(request);
    Budget::Charge charge = holdings_.charge_for(spec);
    const Tensor landed =
        runtime_.allocate(spec, device.space() == MemorySpace::host ? device : *device.cpu());
    const std::span<char> elements(std::bit_cast<char*>(landed.state().data), spec.bytes());
    fill(elements);
    require(spec.dtype != bool_ || saved::holds_only_bools({elements.data(), elements.size()}),
            "bools that are 0 or 1");
    holdings_.keep(only_id(request), landed.to(device), std::move(charge));
  }

  void write(const Request& request) {
    if (!request.spec) throw BrokenStream("a write has no spec");
    const Spec& spec = *request.spec;
    bool has_received = false;
    try {
      land(request, spec, [&](std::span<char> elements) {
        has_received = true;
        stream_.receive_elements(request.payload, elements.data(), elements.size());
      });
    } catch (const Error&) {
      if (!has_received) stream_.receive_elements(request.payload, nullptr, spec.bytes());
      throw;
    }
  }

  void read(const Request& request) {
    const Tensor source = source_of(request);
    std::string buffer;
    stream_.send_reply_with(bytes_of(source, buffer));
  }

  Reply offer(const Request& request) {
    require(offers_.size() < most_offers, "an earlier offer to be released");
    const Tensor source = source_of(request);
    auto made = std::make_unique<Peers::Offer>(
        peers_, Charged{source, holdings_.at(request.operands[0].id).charge});
    return {.payload = (offers_[only_id(request)] = std::move(made))->key()};
  }

  Reply pull(const Request& request) {
    if (!request.spec) fail(Code::invalid_argument, "a pull needs a spec");
    const Milliseconds patience(std::clamp<std::uint64_t>(request.number, 1, longest_patience_ms));
    land(request, *request.spec, [&](std::span<char> elements) {
      peers_.pull(request.peer, request.payload, patience, elements);
    });
    return {};
  }

  [[nodiscard]] Reply confirm(const Ids& ids) const {
    for (const Id id : ids) static_cast<void>(holdings_.at(id));
    return {};
  }

  /// Reports the first error that the client has not met, and forgets them all.
  Reply synchronize(const Request& request) {
    Target::of(device_of(request)).synchronize();
    for (const FaultPtr& fault : std::exchange(unread_, {})) {
      if (!fault->was_read) return Reply::of(fault->error);
    }
    return {};
  }

  void note_unread(const FaultPtr& fault) {
    std::erase_if(unread_, [](const FaultPtr& earlier) { return earlier->was_read; });
    if (unread_.size() < most_unread) unread_.push_back(fault);
  }

  [[nodiscard]] Reply memory(const Request& request) const {
    const auto [allocations, in_use, peak, largest, reserved, limit] = device_of(request).memory();
    return {.numbers = {allocations, in_use, peak, largest, reserved, limit}};
  }

  AbstractContext& context_;
  Runtime& runtime_;
  Budget& budget_;
  Peers& peers_;
  MessageStream& stream_;
  Holdings holdings_;
  std::unordered_map<Id, std::unique_ptr<ServedFunction>> functions_;
  std::unordered_map<Id, std::unique_ptr<Peers::Offer>> offers_;
  std::vector<FaultPtr> unread_;
};

}  // namespace rt::detail::remote
