#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <rt/remote/address.hpp>
#include <rt/remote/rest.hpp>
#include <rt/remote/stream.hpp>

namespace rt::detail::remote {

/// The way to one worker, for a client or another worker. The token never crosses a network in the
/// clear.
class Channel {
 public:
  using Call = grpc::ClientReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

  /// The connection is dropped if it can take no bytes for `patience`.
  Channel(const Address& address, std::string token, const std::string& trusted_certificates,
          Milliseconds patience = Milliseconds(10'000))
      : token_(std::move(token)) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(largest_message);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    // Cancelling a call does not end a write that a full socket holds up. With these two, gRPC has
    // the kernel time it out.
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 3'600'000);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, static_cast<int>(patience.count()));
    arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
    // Or a new channel would inherit the pauses between an old one's attempts.
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    const bool is_plain = address.is_loopback() && trusted_certificates.empty();
    channel_ =
        grpc::CreateCustomChannel(join("dns:///", is_plain ? address.numeric_loopback() : address),
                                  is_plain ? grpc::InsecureChannelCredentials()
                                           : grpc::SslCredentials({trusted_certificates, "", ""}),
                                  arguments);
  }

  /// Blocks until it is connected, fails, or `context` is cancelled.
  [[nodiscard]] std::unique_ptr<Call> call(const char* method, grpc::ClientContext& context) const {
    context.AddMetadata(version_key, std::to_string(wire_version));
    context.AddMetadata(token_key, token_);
    // As in the stubs that protoc writes.
    using Factory = grpc::internal::ClientReaderWriterFactory<grpc::ByteBuffer, grpc::ByteBuffer>;
    return std::unique_ptr<Call>(Factory::Create(
        channel_.get(), {method, grpc::internal::RpcMethod::BIDI_STREAMING}, &context));
  }

 private:
  std::string token_;
  std::shared_ptr<grpc::Channel> channel_;
};

/// The status of a call that is over, or of no further use.
inline grpc::Status status_of(Channel::Call& call) {
  // A status comes only after the messages before it.
  for (grpc::ByteBuffer unread; call.Read(&unread);) unread.Clear();
  return call.Finish();
}

}  // namespace rt::detail::remote
