#pragma once

#include <cstddef>
#include <initializer_list>
#include <map>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include <rt/core/variable.hpp>

namespace rt::nn {

/// Variables by their dotted names, as in "encoder.0.weight". Tied ones have several names.
using Parameters = std::map<std::string, Variable>;

/// The variables of a model, with their names. Parameters are trained, and buffers are not.
///
/// A model is any type that lists what it is made of:
///
///     nn::Members members() const { return {{"embed", embed}, {"blocks", blocks}}; }
///
/// Each part converts to `Members` in its turn, and so does the model, wherever one is asked for.
class Members {
 public:
  struct Named;

  // NOLINTBEGIN(*-explicit-*, *-no-recursion): as deep as models nest
  Members() = default;
  /// A part with an empty name adds its members under their own names.
  Members(std::initializer_list<Named> parts);

  /// A floating variable is a parameter, and any other a buffer.
  Members(const Variable& variable) {
    const bool is_trained = !variable.is_initialized() || is_floating(variable.dtype());
    (is_trained ? parameters_ : buffers_).emplace("", variable);
  }

  template <class Model>
    requires requires(const Model& model) { model.members(); }
  Members(const Model& model) : Members(model.members()) {}

  /// A model that has only `parameters()`, as an imported one does.
  template <class Model>
    requires(!requires(const Model& model) { model.members(); }) &&
            requires(const Model& model) { model.parameters(); }
  Members(const Model& model) : Members(model.parameters()) {}

  /// An optional, or a pointer of any kind, has no members while it is empty.
  template <class Maybe>
    requires requires(const Maybe& maybe) {
      static_cast<bool>(maybe);
      requires std::is_class_v<std::remove_cvref_t<decltype(*maybe)>>;
    }
  Members(const Maybe& maybe) {
    if (maybe) add("", *maybe);
  }

  /// The parts of a map are named by their keys, and those of any other container are numbered.
  template <std::ranges::input_range Parts>
    requires std::is_class_v<Parts>
  Members(const Parts& parts) {
    if constexpr (requires { typename Parts::mapped_type; }) {
      for (const auto& [name, part] : parts) add(name, part);
    } else {
      std::size_t number = 0;
      for (const auto& part : parts) add(std::to_string(number++), part);
    }
  }
  // NOLINTEND(*-explicit-*, *-no-recursion)

  /// Adds the members of `part`, each under `name`, a dot and its own name.
  void add(std::string_view name, const Members& part) {
    for (const auto& [own, variable] : part.parameters_) insert(parameters_, name, own, variable);
    for (const auto& [own, variable] : part.buffers_) insert(buffers_, name, own, variable);
  }

  friend Parameters parameters_of(Members model);
  friend Parameters buffers_of(Members model);
  friend Members untrained(Members part);

 private:
  void insert(Parameters& kind, std::string_view prefix, const std::string& own,
              const Variable& variable) {
    const std::string name = std::string(prefix) + (prefix.empty() || own.empty() ? "" : ".") + own;
    if (parameters_.contains(name) || buffers_.contains(name)) {
      fail(Code::invalid_argument, "members: two variables have the name \"", name, '"');
    }
    kind.emplace(name, variable);
  }

  Parameters parameters_;
  Parameters buffers_;
};

struct Members::Named {
  std::string name;
  Members part;
};

inline Members::Members(std::initializer_list<Named> parts) {
  for (const auto& [name, part] : parts) add(name, part);
}

inline Parameters parameters_of(Members model) { return std::move(model.parameters_); }
inline Parameters buffers_of(Members model) { return std::move(model.buffers_); }

/// The members of `part`, all as buffers: running statistics, say, or a frozen layer.
inline Members untrained(Members part) {
  part.buffers_.merge(part.parameters_);
  return part;
}

/// The parameters and the buffers together.
inline Parameters variables_of(Members model) { return buffers_of(untrained(std::move(model))); }

}  // namespace rt::nn
