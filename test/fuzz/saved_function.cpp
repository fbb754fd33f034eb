#include <rt/saved_function.hpp>

#include "fuzz/target.hpp"

namespace rt::fuzz {
namespace {

namespace format = detail::saved;

/// A file with the input's description, weights of zero, and checksums that hold. Without that, no
/// mutation would get past the container. The input itself if that cannot be made.
std::string resealed(std::string_view input) {
  constexpr std::size_t start = format::header_bytes + format::checksum_bytes;
  constexpr std::size_t largest_file = std::size_t{1} << 20;
  if (input.size() < start || !input.starts_with(format::magic)) return std::string(input);
  const std::string_view description =
      input.substr(start, detail::from_little_endian(input.substr(12, 4)));
  const std::vector<Spec> weights =
      format::blaming_the_file([&] { return format::decode_function(description); }).weight_specs();
  if (format::file_bytes(description.size(), weights) > largest_file) return std::string(input);
  std::string file;
  format::ContainerWriter writer([&](std::string_view bytes) { file += bytes; }, description,
                                 weights);
  for (const Spec& weight : weights) writer.add_weight(std::string(weight.bytes(), '\0'));
  return file;
}

}  // namespace

void load(AbstractContext& context, std::span<const std::byte> input) {
  try {
    static_cast<void>(load_from_bytes(context, input));
  } catch (const Error& error) {
    if (error.code() == Code::internal) throw;
    const std::string file = resealed(detail::bytes_at(input.data(), input.size()));
    static_cast<void>(load_from_bytes(context, std::as_bytes(std::span(file))));
  }
}

}  // namespace rt::fuzz
