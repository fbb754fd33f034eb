#include "bound_plan.hpp"

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <rt/core/cancellation_guard.hpp>
#include <rt/core/monitor.hpp>

#include "stretch.hpp"

namespace rt::gpu {
namespace {

using detail::Activity;
using detail::Monitor;
using detail::Plan;
using detail::Step;

class StretchedPlan final : public detail::BoundPlan {
 public:
  StretchedPlan(const Plan& plan, const AbstractDevice& device, Modules& modules,
                Multiplier& multiplier)
      : plan_(plan), device_(device) {
    for (std::size_t first = 0; first < plan.steps.size();) {
      if (plan.steps[first].program) {
        ++first;
        continue;
      }
      const std::span steps = std::span(plan.steps).subspan(first, end_of_stretch(first) - first);
      const std::size_t own_scratch = steps.size() == plan.steps.size() ? plan.scratch_bytes : 0;
      // Its sizes would be in the source, and an eager op does not compile again for a new size.
      stretches_.try_emplace(first, steps,
                             plan.is_eager ? std::nullopt : OneBlock::make(steps, own_scratch),
                             modules, multiplier);
      first += steps.size();
    }
  }

  void run(std::size_t first, std::size_t end, std::byte* const* buffers,
           Monitor* watcher) const override {
    while (first < end) {
      detail::check_cancelled();
      const Step& step = plan_.steps[first];
      if (step.program) {
        watch(watcher, {&step, 1}, [&] { run_program(step, buffers); });
        ++first;
      } else {
        Stretch& stretch = stretches_.at(first);
        run_stretch(stretch, buffers, watcher);
        first += stretch.steps().size();
      }
    }
  }

  [[nodiscard]] bool repeat(const detail::Repetition& turns) const override {
    const auto found = stretches_.find(plan_.invariant_steps);
    return found != stretches_.end() &&
           found->first + found->second.steps().size() == plan_.steps.size() &&
           found->second.repeat(turns);
  }

 private:
  /// A bad index is reported at the end of its stretch, and so before the steps after the last one.
  [[nodiscard]] std::size_t end_of_stretch(std::size_t first) const {
    const std::size_t limit =
        first < plan_.invariant_steps ? plan_.invariant_steps : plan_.steps.size();
    std::optional<std::size_t> after_indices;
    std::size_t end = first;
    for (; end < limit && !plan_.steps[end].program; ++end) {
      if (plan_.steps[end].kernel.is_indexed()) after_indices = end + 1;
    }
    return after_indices.value_or(end);
  }

  static void run_program(const Step& step, std::byte* const* buffers) {
    detail::List<std::byte*> data(step.addresses.size());
    for (std::size_t i = 0; i < data.size(); ++i) data[i] = step.addresses[i].in(buffers);
    step.program->run(data.data());
  }

  /// A watcher sees each launch, so it gets no graph.
  void run_stretch(Stretch& stretch, std::byte* const* buffers, Monitor* watcher) const {
    const std::span steps = stretch.steps();
    if (watcher == nullptr || stretch.runs_as_one_block()) {
      return watch(watcher, steps, [&] { stretch.run(buffers); });
    }
    for (std::size_t i = 0; i < steps.size(); ++i) {
      detail::check_cancelled();
      watch(watcher, steps.subspan(i, 1), [&] { stretch.run_step(i, buffers); });
    }
  }

  template <class Work>
  void watch(Monitor* watcher, std::span<const Step> steps, const Work& work) const {
    if (watcher == nullptr) return work();
    std::string name;
    for (const Step& step : steps) name += (name.empty() ? "" : "; ") + detail::ops_of(step);
    const detail::Span span(*watcher, {Activity::Kind::op, name, &device_});
    work();
  }

  const Plan& plan_;
  const AbstractDevice& device_;
  mutable std::map<std::size_t, Stretch> stretches_;  ///< By their first steps.
};

}  // namespace

detail::Box<detail::BoundPlan> bind(const Plan& plan, const AbstractDevice& device,
                                    Modules& modules, Multiplier& multiplier) {
  return detail::Box(new StretchedPlan(plan, device, modules, multiplier));
}

}  // namespace rt::gpu
