#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "random_programs/scenario.hpp"

/// The ways of running a scenario, and what can be seen of each.
namespace rt::test {

enum class Way : std::uint8_t {
  eager,
  compiled,    ///< The second call is a warm one.
  lazy,        ///< The first call is not compiled.
  under_tape,  ///< A jitted function, whose traced ops are replayed.
  prepared,
  looped,  ///< Eagerly, with a loop in place of `vmap`.
};

std::string_view name_of(Way way);
bool applies(Way way, const Scenario& scenario);

struct Outcome {
  Arrays results;
  Arrays variables_before;
  Arrays variables;
  std::optional<Error> error;
};

struct History {
  std::vector<Outcome> calls;      ///< Up to the first that fails.
  std::optional<Array> next_draw;  ///< Unless a call failed, or drew from a sequence of its own.
};

History run(const Scenario& scenario, Way way, AbstractContext& context);

/// Describes the first thing in which `actual` departs from eager execution; empty if nothing does.
std::string difference(Way way, const History& actual, const History& eager);

}  // namespace rt::test
