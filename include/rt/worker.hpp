#pragma once

/// Serves a context's devices to other processes. See docs/remote.md.

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include <rt/api.hpp>  // IWYU pragma: export
#include <rt/remote/service.hpp>

namespace rt {

/// Listens from its construction, and runs its clients' work in a context that must outlive it and
/// have the CPU. Its destruction ends their calls, waits for the kernels that are under way, and
/// frees all that they held.
class Worker {
 public:
  Worker(AbstractContext& context, const WorkerOptions& options) : service_(context, options) {
    using namespace detail::remote;
    address_ = Address::parse(options.address);
    const bool is_plain = options.certificate.empty() && options.private_key.empty();
    if (is_plain && !address_.is_loopback()) {
      fail(Code::failed_precondition, "a worker listens on ", address_,
           " only with TLS; give it a certificate and its private key, or a loopback address");
    }
    if (is_plain) address_ = address_.numeric_loopback();

    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(to_string(address_),
                             is_plain ? grpc::InsecureServerCredentials() : tls(options), &port);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.SetMaxReceiveMessageSize(largest_message);
    // A compressed message could swell past that limit before it is measured.
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
    builder.RegisterService(&service_);
    server_ = builder.BuildAndStart();
    if (!server_) {
      fail(Code::unavailable, "a worker cannot listen on ", address_,
           ": the port is taken, the host is not this machine's",
           is_plain ? "" : ", or the certificate and key are no pair in PEM");
    }
    address_.port = static_cast<std::uint16_t>(port);
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    service_.close();
    server_->Shutdown(std::chrono::system_clock::now());
  }

  /// With the port that it got.
  [[nodiscard]] std::string address() const { return to_string(address_); }

 private:
  static std::shared_ptr<grpc::ServerCredentials> tls(const WorkerOptions& options) {
    grpc::SslServerCredentialsOptions settings;
    settings.pem_key_cert_pairs.push_back({options.private_key, options.certificate});
    return grpc::SslServerCredentials(settings);
  }

  detail::remote::Service service_;
  detail::remote::Address address_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace rt
