#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include <rt/cache/compilation_cache.hpp>
#include <rt/core/device.hpp>
#include <rt/core/hash.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/core/shape.hpp>

namespace rt::detail {

/// All that a compiled function depends on, as a string of words that is compared whole. Each
/// list in it starts with its length, so different calls never spell the same string.
class Signature {
 public:
  Signature() noexcept {}  // NOLINT(*-equals-default): as for Word

  struct Hash {
    std::size_t operator()(const Signature& signature) const noexcept { return signature.hash_; }
  };

  void add(std::uint64_t word) {
    words_.push_back(Word(word));
    hash_ = std::rotl(hash_, 11) + hash_step(0, word);  // No product waits for another.
  }

  template <class T>
  void add_address(T* address) {
    add(std::bit_cast<std::uintptr_t>(address));
  }

  /// `tag` shares a word with the rank.
  void add_dims(const Dims& dims, std::uint64_t tag = 0) {
    add(tag << 8 | static_cast<std::uint64_t>(dims.rank()));
    for (const std::int64_t value : dims) add(static_cast<std::uint64_t>(value));
  }

  /// `alias` tells apart arguments that are one handle from those that are not.
  void add_tensor(const Spec& spec, const AbstractDevice* device, std::size_t alias = 0) {
    add_dims(spec.shape, alias << 8 | static_cast<std::uint64_t>(spec.dtype));
    add_address(device);
  }

  /// One entry of the sparse map from argument position to variable.
  void add_variable(std::size_t position, const Spec& spec, const AbstractDevice* device,
                    std::size_t alias) {
    add(position);
    add_tensor(spec, device, alias);
  }

  friend bool operator==(const Signature& a, const Signature& b) {
    if (a.hash_ != b.hash_ || a.words_.size() != b.words_.size()) return false;
    // A word at a time, since wider loads would wait for the stores that have just made one.
    std::uint64_t difference = 0;
    for (std::size_t i = 0; i < a.words_.size(); ++i)
      difference |= a.words_[i].value ^ b.words_[i].value;
    return difference == 0;
  }

 private:
  /// Not cleared, which would take longer than to write a whole signature.
  struct Word {
    Word() noexcept {}  // NOLINT(*-equals-default,*-member-init)
    explicit Word(std::uint64_t given) : value(given) {}

    std::uint64_t value;
  };

  InlineVector<Word, 32> words_;
  std::uint64_t hash_ = 0;
};

/// All of rt's own caches are of this one type, so that it is compiled once.
using SignatureCache = CompilationCache<Signature, void, Signature::Hash>;

}  // namespace rt::detail
