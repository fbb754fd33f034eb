#pragma once

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <string>
#include <string_view>

#include <rt/remote/session.hpp>

namespace rt::detail::remote {

/// The methods of a worker. Each call has a thread of its own, and nothing of it is read before its
/// token and version have been checked.
class Service final : public grpc::Service {
 public:
  Service(AbstractContext& context, const WorkerOptions& options)
      : context_(context),
        token_(options.token),
        most_clients_(options.most_clients),
        budget_(options.memory_limit),
        peers_(options, leases_) {
    check_token(token_);
    for (const AbstractDevice* device : context.devices()) {
      if (device->cpu() == nullptr || device->space() == MemorySpace::remote) {
        fail(Code::invalid_argument, "the context of a worker needs Cpu<>, and no remote device");
      }
      welcome_.devices.push_back(device->name());
      welcome_.descriptions.push_back(join(device->type(), ": ", device->description()));
    }
    welcome_.peers = peers_.addresses();
    add(context_method, &Service::serve_context);
    add(ping_method, &Service::serve_ping);
    add(pull_method, &Service::serve_pull);
  }

  void close() { leases_.end_all(); }

 private:
  using Call = grpc::ServerReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;
  using Method = grpc::Status (Service::*)(grpc::ServerContext&, MessageStream&);

  static std::string metadata(const grpc::ServerContext& call, const char* key) {
    const auto found = call.client_metadata().find(key);
    return found != call.client_metadata().end()
               ? std::string(found->second.data(), found->second.size())
               : "";
  }

  /// As in the services that protoc writes. gRPC owns both objects.
  void add(const char* name, Method method) {
    using Handler =
        grpc::internal::BidiStreamingHandler<Service, grpc::ByteBuffer, grpc::ByteBuffer>;
    const auto handle = [method](Service* service, grpc::ServerContext* context, Call* call) {
      return service->admit(method, *context, *call);
    };
    AddMethod(new grpc::internal::RpcServiceMethod(name, grpc::internal::RpcMethod::BIDI_STREAMING,
                                                   new Handler(handle, this)));
  }

  grpc::Status admit(Method method, grpc::ServerContext& context, Call& call) {
    if (!is_same_secret(metadata(context, token_key), token_)) {
      return {grpc::UNAUTHENTICATED, "it refuses the token"};
    }
    if (const std::string version = metadata(context, version_key); version != join(wire_version)) {
      return {grpc::FAILED_PRECONDITION, join("it speaks version ", wire_version,
                                              " of the wire format, and its caller version ",
                                              printable(version), "; build both with the same rt")};
    }
    try {
      MessageStream stream(call);
      return (this->*method)(context, stream);
    } catch (const EndedStream&) {
      return grpc::Status::OK;
    } catch (const std::exception& failure) {
      return {grpc::INVALID_ARGUMENT, join("it gave up on a call: ", failure.what())};
    }
  }

  grpc::Status serve_ping(grpc::ServerContext& call, MessageStream& /*stream*/) {
    const std::string name = metadata(call, context_key);
    if (name.empty() || leases_.renew(name)) return grpc::Status::OK;
    return {grpc::INVALID_ARGUMENT,
            "it does not know this client, whose lease ran out, or else it was restarted"};
  }

  grpc::Status serve_pull(grpc::ServerContext& call, MessageStream& stream) {
    peers_.serve(call, stream);
    return grpc::Status::OK;
  }

  grpc::Status serve_context(grpc::ServerContext& call, MessageStream& stream) {
    const auto leave = [](Service* service) {
      for (const AbstractDevice* device : service->context_.devices()) device->trim();
      --service->clients_;
    };
    const std::unique_ptr<Service, decltype(leave)> place(this);
    if (++clients_ > most_clients_) {
      return {grpc::RESOURCE_EXHAUSTED, join("it has its limit of ", most_clients_, " clients")};
    }
    const Cancellation cancellation;
    const auto end = [&] {
      cancellation.cancel();
      call.TryCancel();
    };
    Leases::Lease lease(leases_, {lease_of(call), end, [&] { return call.IsCancelled(); },
                                  metadata(call, context_key)});
    const Scope scope(context_.runtime(),
                      {.cancellation = cancellation, .execution = Execution::sync});
    Session session(context_, budget_, peers_, stream);
    stream.send(encode(welcome_));
    while (true) {
      for_each_request(stream.receive(), [&](const Request& request) {
        if (cancellation.is_cancelled()) throw EndedStream();
        session.serve(request);
      });
      lease.renew();
    }
  }

  static Milliseconds lease_of(const grpc::ServerContext& call) {
    const std::string text = metadata(call, lease_key);
    std::uint32_t count = 0;
    const char* last = text.data() + text.size();
    const auto [end, error] = std::from_chars(text.data(), last, count);
    if (error == std::errc() && end == last) return Milliseconds(count);
    fail(Code::invalid_argument, "the lease is not a number of milliseconds");
  }

  AbstractContext& context_;
  std::string token_;
  std::size_t most_clients_;
  std::atomic<std::size_t> clients_ = 0;
  Welcome welcome_;
  Budget budget_;
  Leases leases_;
  Peers peers_;
};

}  // namespace rt::detail::remote
