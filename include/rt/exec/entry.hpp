#pragma once

#include <cstdint>
#include <mutex>
#include <utility>
#include <variant>

#include <rt/core/error.hpp>
#include <rt/core/inline_vector.hpp>
#include <rt/core/tensor.hpp>

namespace rt {

/// What travels along an edge of a dataflow graph.
template <class Value>
class BasicEntry {
 public:
  enum class State : std::uint8_t { empty, owned, constant, reference };

  BasicEntry() = default;
  explicit BasicEntry(Value value) : content_(std::in_place_index<1>, std::move(value)) {}

  /// Borrows a value that outlives the entry and does not change.
  static BasicEntry constant(const Value& value) {
    BasicEntry entry;
    entry.content_.template emplace<2>(&value);
    return entry;
  }

  /// Borrows a value that others may replace while they hold `mutex`.
  static BasicEntry reference(const Value& value, std::mutex& mutex) {
    BasicEntry entry;
    entry.content_.template emplace<3>(Reference{&value, &mutex});
    return entry;
  }

  [[nodiscard]] State state() const { return static_cast<State>(content_.index()); }

  /// The value. A reference first turns into an owned snapshot.
  const Value& get() {
    if (const Reference* shared = std::get_if<3>(&content_)) {
      const Reference source = *shared;
      const std::scoped_lock lock(*source.mutex);
      content_.template emplace<1>(*source.value);
    }
    if (const Value* owned = std::get_if<1>(&content_)) return *owned;
    if (const Value* const* borrowed = std::get_if<2>(&content_)) return **borrowed;
    fail(Code::internal, "an entry was read that holds no value");
  }

  /// The value, moved out if it is owned. Leaves the entry empty.
  Value take() {
    Value value = state() == State::owned ? std::move(std::get<1>(content_)) : Value(get());
    content_.template emplace<0>();
    return value;
  }

 private:
  struct Reference {
    const Value* value;
    std::mutex* mutex;
  };

  std::variant<std::monostate, Value, const Value*, Reference> content_;
};

using Entry = BasicEntry<Tensor>;
using EntryVector = InlineVector<Entry, 4>;

}  // namespace rt
