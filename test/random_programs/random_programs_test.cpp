#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "random_programs/ways.hpp"
#include "support/contexts.hpp"

/// Runs random programs in every way, and compares each with eager execution on the first target.
///
/// RT_PROGRAMS gives their number, and RT_FIRST_PROGRAM the seed of the first. RT_TARGETS=N runs
/// each on only N targets, taken in turn, for more programs in the same time.
namespace rt::test {
namespace {

std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets any
  return text != nullptr ? std::stoull(text) : otherwise;
}

/// Whether the derivatives leave so many bits of float64 unused that no order of summation rounds.
bool has_bits_to_spare(const History& history) {
  const auto is_long = [](Number value) {
    return std::isfinite(value) && (std::abs(value) > 0x1p32L || std::fmod(value, 0x1p-12L) != 0);
  };
  return std::ranges::none_of(history.calls, [&](const Outcome& call) {
    return std::ranges::any_of(call.results, [&](const Array& result) {
      return is_floating(result.dtype) && std::ranges::any_of(result.values, is_long);
    });
  });
}

class RandomPrograms : public testing::Test {
 protected:
  /// New contexts have no kernels cached.
  void renew_contexts() {
    contexts.clear();
    for (const Target& target : targets()) contexts.push_back(target.make({}));
  }

  /// Describes the first difference; empty if there is none.
  std::string check(const Scenario& scenario) {
    const History eager = run(scenario, Way::eager, *contexts[0]);
    if (const std::optional<Error>& error = eager.calls.back().error) {
      if (!scenario.features.may_fail || error->code() != Code::out_of_range) {
        return detail::join("eagerly it threw ", error->what());
      }
      ++failing;
    }
    if (scenario.features.is_differentiated && !has_bits_to_spare(eager)) {
      ++inexact;
      return {};
    }
    for (std::size_t turn = 0; turn < targets_for_each; ++turn) {
      const std::size_t target = (scenario.seed + turn) % contexts.size();
      for (const Way way :
           {Way::eager, Way::compiled, Way::lazy, Way::under_tape, Way::prepared, Way::looped}) {
        if (!applies(way, scenario) || (way == Way::eager && target == 0)) continue;
        const std::string fault = difference(way, run(scenario, way, *contexts[target]), eager);
        if (!fault.empty()) {
          return detail::join(name_of(way), " on ", targets()[target].name, ", ", fault);
        }
      }
    }
    return {};
  }

  std::vector<ContextPtr> contexts;
  std::uint64_t targets_for_each = setting("RT_TARGETS", targets().size());
  std::uint64_t failing = 0;
  std::uint64_t inexact = 0;
};

TEST_F(RandomPrograms, DoTheSameInEveryWayOnEveryTarget) {
  constexpr std::uint64_t programs_for_each_context = 1000;
  constexpr int most_reports = 20;
  const std::uint64_t first = setting("RT_FIRST_PROGRAM", 0);
  const std::uint64_t count = setting("RT_PROGRAMS", 250);
  std::uint64_t done = 0;
  for (int reports = 0; done < count && reports < most_reports; ++done) {
    if (done % programs_for_each_context == 0) renew_contexts();
    const Scenario scenario(first + done);
    const std::string fault = check(scenario);
    if (fault.empty()) continue;
    ++reports;
    ADD_FAILURE() << "RT_FIRST_PROGRAM=" << scenario.seed << " RT_PROGRAMS=1: " << fault << '\n'
                  << scenario.describe(*contexts[0]);
  }
  std::cout << done << " programs ran. " << failing << " had an index out of range, and " << inexact
            << " had derivatives too long to compare.\n";
  EXPECT_LE(inexact, 1 + done / 100);
}

}  // namespace
}  // namespace rt::test
