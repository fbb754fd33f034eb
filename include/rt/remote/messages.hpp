#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <rt/io/records.hpp>

/// What a client and a worker say to each other, as docs/wire-format.md numbers it.
namespace rt::detail::remote {

constexpr int wire_version = 1;
constexpr std::size_t largest_request = std::size_t{16} << 20;
constexpr std::size_t largest_message = largest_request + (std::size_t{1} << 20);
/// More bytes of elements than this follow their message, in chunks.
constexpr std::size_t largest_inline = std::size_t{64} << 10;
constexpr std::size_t most_operands = 1 << 16;

/// The client's name for a tensor, a function or an offer. 0 names nothing.
using Id = std::uint64_t;
using Ids = saved::ValueIds;

enum class Verb : std::uint8_t {
  release = 1,
  run,
  call,
  write,
  // These have a reply.
  define,
  read,
  confirm,
  synchronize,
  memory,
  offer,
  pull,
};

/// A tensor; a view of one, if it has a spec too; or else a number, broadcast to its spec.
struct Reference {
  Id id = 0;
  std::optional<Spec> spec{};
  Strides strides{};
  std::uint64_t offset = 0;
  std::uint64_t bits = 0;
};

struct Request {
  Verb verb{};
  Ids ids{};
  std::uint64_t device = 0;
  std::vector<Reference> operands{};
  std::optional<Spec> spec{};
  std::string_view payload{};
  std::uint64_t number = 0;
  std::string_view peer{};
};

struct Reply {
  std::optional<Code> error{};  ///< If it is set, the payload is its message.
  std::string payload{};
  Ids numbers{};

  static Reply of(const Error& failure) { return {failure.code(), failure.what()}; }
};

struct Welcome {
  std::vector<std::string> devices{};
  std::vector<std::string> descriptions{};
  std::vector<std::string> peers{};  ///< The addresses that the worker may pull from.
};

inline std::string encode(const Reference& operand) {
  saved::Encoder out;
  out.add(1, operand.id);
  if (operand.spec) out.add(2, *operand.spec).add_ints(3, operand.strides);
  return out.add(4, operand.offset).add(5, operand.bits).finish();
}

inline void check_size(std::size_t operands, std::size_t bytes) {
  if (operands <= most_operands && bytes <= largest_request) return;
  fail(Code::resource_exhausted, "a request of ", bytes, " bytes with ", operands,
       " operands is past the limit of ", largest_request, " bytes and ", most_operands,
       " operands; split the function, or use scan");
}

/// A batch of one. Batches join by concatenation.
inline std::string encode(const Request& request) {
  saved::Encoder out;
  out.add(1, static_cast<std::uint64_t>(request.verb)).add(2, request.ids).add(3, request.device);
  for (const Reference& operand : request.operands) out.add(4, encode(operand));
  if (request.spec) out.add(5, *request.spec);
  const std::string bytes =
      out.add(6, request.payload).add(7, request.number).add(8, request.peer).finish();
  check_size(request.operands.size(), bytes.size());
  return saved::Encoder().add(1, bytes).finish();
}

inline std::string encode(const Reply& reply) {
  const std::uint64_t error = reply.error ? static_cast<std::uint64_t>(*reply.error) + 1 : 0;
  return saved::Encoder().add(1, error).add(2, reply.payload).add(3, reply.numbers).finish();
}

inline std::string encode(const Welcome& welcome) {
  saved::Encoder out;
  out.add_each(1, welcome.devices).add_each(2, welcome.descriptions);
  return out.add_each(3, welcome.peers).finish();
}

/// A number that stands for an enumerator, from 1 to that of `last`.
inline std::uint64_t counted_to(std::uint64_t last, std::uint64_t number, std::string_view what) {
  if (number >= 1 && number <= last) return number;
  fail(Code::invalid_argument, "there is no ", what, ' ', number);
}

inline Reference decode_reference(std::string_view bytes) {
  Reference operand;
  saved::Decoder in("an Operand", bytes);
  while (const std::uint32_t field = in.next_required()) {
    switch (field) {
      case 1: operand.id = in.number(); break;
      case 2: operand.spec = saved::decode_spec(in.bytes()); break;
      case 3: in.append_to(operand.strides); break;
      case 4: operand.offset = in.number(); break;
      case 5: operand.bits = in.number(); break;
      default: in.refuse_field();
    }
  }
  return operand;
}

inline Request decode_request(std::string_view bytes) {
  Request request;
  std::uint64_t verb = 0;
  saved::Decoder in("a Request", bytes);
  while (const std::uint32_t field = in.next_required()) {
    switch (field) {
      case 1: verb = in.number(); break;
      case 2: in.append_to(request.ids); break;
      case 3: request.device = in.number(); break;
      case 4: request.operands.push_back(decode_reference(in.bytes())); break;
      case 5: request.spec = saved::decode_spec(in.bytes()); break;
      case 6: request.payload = in.bytes(); break;
      case 7: request.number = in.number(); break;
      case 8: request.peer = in.bytes(); break;
      default: in.refuse_field();
    }
    check_size(request.operands.size(), bytes.size());
  }
  request.verb =
      static_cast<Verb>(counted_to(static_cast<std::uint64_t>(Verb::pull), verb, "verb"));
  return request;
}

template <class Take>
void for_each_request(std::string_view batch, const Take& take) {
  saved::Decoder in("a Batch", batch);
  while (const std::uint32_t field = in.next_required()) {
    if (field != 1) in.refuse_field();
    take(decode_request(in.bytes()));
  }
}

inline Reply decode_reply(std::string_view bytes) {
  constexpr auto codes = static_cast<std::uint64_t>(Code::aborted) + 1;
  Reply reply;
  saved::Decoder in("a Reply", bytes);
  while (const std::uint32_t field = in.next_required()) {
    switch (field) {
      case 1: reply.error = static_cast<Code>(counted_to(codes, in.number(), "code") - 1); break;
      case 2: reply.payload = in.bytes(); break;
      case 3: in.append_to(reply.numbers); break;
      default: in.refuse_field();
    }
  }
  return reply;
}

inline Welcome decode_welcome(std::string_view bytes) {
  Welcome welcome;
  saved::Decoder in("the Welcome", bytes);
  while (const std::uint32_t field = in.next_required()) {
    switch (field) {
      case 1: welcome.devices.emplace_back(in.bytes()); break;
      case 2: welcome.descriptions.emplace_back(in.bytes()); break;
      case 3: welcome.peers.emplace_back(in.bytes()); break;
      default: in.refuse_field();
    }
  }
  welcome.descriptions.resize(welcome.devices.size());
  return welcome;
}

}  // namespace rt::detail::remote
