#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <rt/core/hash.hpp>
#include <rt/mpi/library.hpp>

/// Ranks that ask for different collectives would hang, or read each other's bytes as something
/// else.
namespace rt::mpi::detail {

/// What must be the same on every rank, in words.
inline std::string describe(const Collective& collective, const Spec& spec, bool is_on_gpu) {
  using rt::detail::join;
  std::string text = join(collective.name(), " of ", spec);
  if (collective.reduces()) text += join(" by ", collective.reduce);
  if (collective.kind == Collective::Kind::broadcast) text += join(" from rank ", collective.root);
  return is_on_gpu ? text + " on a GPU" : text;
}

[[noreturn, gnu::cold]] inline void refuse_disagreement(std::string_view op, std::string_view own,
                                                        MPI_Comm communicator, int size) {
  constexpr int width = 256;
  using Line = std::array<char, width>;
  Line line{};
  own.copy(line.data(), width - 1);
  std::vector<Line> lines(static_cast<std::size_t>(size));
  check(MPI_Allgather(line.data(), width, MPI_CHAR, lines.data(), width, MPI_CHAR, communicator),
        op);
  const auto other =
      std::ranges::find_if(lines, [&](const Line& each) { return each != lines[0]; });
  fail(Code::invalid_argument, op, ": the ranks disagree: rank 0 is at ",
       std::string_view(lines[0].data()), ", and rank ", other - lines.begin(), " at ",
       std::string_view(other->data()),
       "; every rank must issue the same collectives in the same order");
}

/// Throws on every rank, unless all give one description. Only a hash of it travels if they do.
inline void require_agreement(std::string_view op, std::string_view description,
                              MPI_Comm communicator, int size) {
  std::uint64_t hash = 0;
  for (const char letter : description) {
    hash = rt::detail::hash_step(hash, static_cast<std::uint8_t>(letter));
  }
  // A bit in which two ranks differ ends up clear in both words.
  std::array words{hash, ~hash};
  check(MPI_Allreduce(MPI_IN_PLACE, words.data(), 2, MPI_UINT64_T, MPI_BAND, communicator), op);
  if (words[0] != ~words[1]) refuse_disagreement(op, description, communicator, size);
}

}  // namespace rt::mpi::detail
