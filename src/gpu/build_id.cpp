#include "build_id.hpp"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include <link.h>

namespace rt::gpu {
namespace {

using Segment = ElfW(Phdr);

struct Search {
  std::uintptr_t address = 0;
  std::string_view id{};
};

std::string_view id_among(std::string_view notes, std::size_t alignment) {
  const auto aligned = [&](std::size_t size) {
    return (size + alignment - 1) / alignment * alignment;
  };
  ElfW(Nhdr) note{};
  while (notes.size() >= sizeof note) {
    std::memcpy(&note, notes.data(), sizeof note);
    const std::size_t start = aligned(sizeof note + note.n_namesz);
    if (start + note.n_descsz > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID && notes.substr(sizeof note).starts_with(ELF_NOTE_GNU)) {
      return notes.substr(start, note.n_descsz);
    }
    notes.remove_prefix(std::min(notes.size(), aligned(start + note.n_descsz)));
  }
  return {};
}

int search_library(dl_phdr_info* library, std::size_t /*size*/, void* state) {
  Search& search = *static_cast<Search*>(state);
  const std::span segments(library->dlpi_phdr, library->dlpi_phnum);
  const auto holds_address = [&](const Segment& segment) {
    return segment.p_type == PT_LOAD &&
           search.address - (library->dlpi_addr + segment.p_vaddr) < segment.p_memsz;
  };
  if (std::ranges::none_of(segments, holds_address)) return 0;
  for (const Segment& segment : segments) {
    if (segment.p_type != PT_NOTE || !search.id.empty()) continue;
    const auto* notes = std::bit_cast<const char*>(library->dlpi_addr + segment.p_vaddr);
    search.id = id_among({notes, segment.p_memsz}, segment.p_align == 8 ? 8 : 4);
  }
  return 1;
}

}  // namespace

std::string build_id_at(const void* address) {
  Search search{std::bit_cast<std::uintptr_t>(address)};
  dl_iterate_phdr(search_library, &search);
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (const char each : search.id) {
    const auto byte = static_cast<unsigned char>(each);
    text += {digits[byte / 16], digits[byte % 16]};
  }
  return text;
}

}  // namespace rt::gpu
