#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <functional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <rt/remote/grpc.hpp>
#include <rt/remote/messages.hpp>

namespace rt::detail::remote {

// Each method is a stream of bytes both ways, so nothing needs protoc.
constexpr const char* context_method = "/rt.Worker/Context";
constexpr const char* ping_method = "/rt.Worker/Ping";
constexpr const char* pull_method = "/rt.Worker/Pull";

constexpr const char* version_key = "rt-version";
constexpr const char* token_key = "rt-token-bin";
constexpr const char* context_key = "rt-context";
constexpr const char* lease_key = "rt-lease-ms";

/// The messages of a call are out of step. Unlike an `Error`, it spoils more than one request.
struct BrokenStream : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct EndedStream : BrokenStream {
  EndedStream() : BrokenStream("the call has ended") {}
};

/// Either end of a call. One thread at a time uses it, and each function blocks.
class MessageStream {
 public:
  template <class Call>
  explicit MessageStream(Call& call) : reader_(call), writer_(call) {}

  /// Hears of each chunk that crosses.
  std::function<void()> on_progress = [] {};

  void send(std::string_view bytes) {
    const grpc::Slice slice(bytes.data(), bytes.size());
    if (!writer_.Write(grpc::ByteBuffer(&slice, 1))) throw EndedStream();
  }

  std::string receive() {
    const grpc::ByteBuffer message = next();
    std::string bytes(message.Length(), '\0');
    copy(message, bytes.data());
    return bytes;
  }

  /// The part of some elements that goes in a message's payload: all or none.
  static std::string_view inline_part(std::string_view elements) {
    return elements.size() <= largest_inline ? elements : "";
  }

  /// Sends what `inline_part` has left out.
  void send_chunks(std::string_view elements) {
    if (elements.size() <= largest_inline) return;
    for (std::size_t done = 0; done < elements.size(); done += chunk_bytes) {
      send(elements.substr(done, chunk_bytes));
      on_progress();
    }
  }

  /// Takes `bytes` of elements from a payload, or from the chunks after it. With no `destination`
  /// they are dropped.
  void receive_elements(std::string_view payload, char* destination, std::size_t bytes) {
    if (payload.size() != (bytes <= largest_inline ? bytes : 0)) refuse_size();
    if (destination != nullptr) std::ranges::copy(payload, destination);
    for (std::size_t done = payload.size(); done < bytes;) {
      const grpc::ByteBuffer chunk = next();
      if (chunk.Length() == 0 || chunk.Length() > bytes - done) refuse_size();
      if (destination != nullptr) copy(chunk, destination + done);
      done += chunk.Length();
      on_progress();
    }
  }

  void send_reply_with(std::string_view elements) {
    send(encode(Reply{.payload = std::string(inline_part(elements))}));
    send_chunks(elements);
  }

  /// Fills `elements`, if there are any, unless the reply is an error.
  Reply receive_reply(std::span<char> elements = {}) {
    Reply reply = decode_reply(receive());
    if (!reply.error && !elements.empty()) {
      receive_elements(reply.payload, elements.data(), elements.size());
    }
    return reply;
  }

 private:
  static constexpr std::size_t chunk_bytes = std::size_t{1} << 20;

  [[noreturn]] static void refuse_size() {
    throw BrokenStream("the elements do not have the size of their tensor");
  }

  static void copy(const grpc::ByteBuffer& message, char* destination) {
    std::vector<grpc::Slice> slices;
    if (!message.Dump(&slices).ok()) throw BrokenStream("a message is unreadable");
    for (const grpc::Slice& slice : slices) {
      destination =
          std::copy_n(std::bit_cast<const char*>(slice.begin()), slice.size(), destination);
    }
  }

  grpc::ByteBuffer next() {
    grpc::ByteBuffer message;
    if (!reader_.Read(&message)) throw EndedStream();
    return message;
  }

  grpc::internal::ReaderInterface<grpc::ByteBuffer>& reader_;
  grpc::internal::WriterInterface<grpc::ByteBuffer>& writer_;
};

}  // namespace rt::detail::remote
