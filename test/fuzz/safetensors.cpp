#include <rt/io/safetensors.hpp>

#include "fuzz/target.hpp"

namespace {

/// The input with its header ending at the last brace, since a mutation seldom gets the size right.
std::string with_fitting_size(std::string_view input) {
  const std::string_view rest = input.substr(std::min<std::size_t>(input.size(), 8));
  return rt::detail::little_endian(rest.rfind('}') + 1, 8).append(rest);
}

}  // namespace

void rt::fuzz::load(AbstractContext& context, std::span<const std::byte> input) {
  const std::string fitted = with_fitting_size(detail::bytes_at(input.data(), input.size()));
  if (input.size() % 8 != 0) input = std::as_bytes(std::span(fitted));
  std::size_t bytes = 0;
  for (const auto& [name, tensor] : load_safetensors_from_bytes(context, input)) {
    bytes += tensor.spec().bytes();
  }
  require(bytes < input.size());
}
