#pragma once

// GoogleTest laws for any `rt::Placement`. In any namespace, write:
//
//   INSTANTIATE_TYPED_TEST_SUITE_P(My, PlacementLaws, testing::Types<Mine>);
//
// They place a sample of ops on a simulated device and the CPU, so the file that instantiates them
// takes as long to compile as any that constructs a context.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include <gtest/gtest.h>

#include <rt/context.hpp>
#include <rt/device/simulated.hpp>

namespace rt::laws {

inline constexpr std::array zeros_on_cpu{CustomKernel{"CPU", [](const KernelCall& call) {
                                                        std::memset(call.outputs[0].data, 0,
                                                                    call.outputs[0].spec.bytes());
                                                      }}};

/// An op for which a policy is offered one device, perhaps not that of the input.
inline constexpr Composite cpu_only{.name = "cpu_only",
                                    .infer = [](const Operation&, std::span<const Spec> in,
                                                std::span<Spec> out) { out[0] = in[0]; },
                                    .kernels = zeros_on_cpu};

/// One op on two square matrices, or on what it needs of them.
struct SampleOp {
  const char* name;
  Tensor (*apply)(const Tensor& a, const Tensor& b);
  bool takes_integers = true;
};

inline constexpr auto sample_ops = std::to_array<SampleOp>({
    {"no input", [](const Tensor& a, const Tensor&) { return a.context().arange(3); }},
    {"only a number", [](const Tensor& a, const Tensor&) { return a.context().ones({3}); }},
    {"a number first", [](const Tensor& a, const Tensor&) { return 2 - a; }},
    {"add", [](const Tensor& a, const Tensor& b) { return a + b; }},
    {"sum", [](const Tensor& a, const Tensor&) { return sum(a); }},
    {"relu", [](const Tensor& a, const Tensor&) { return relu(a); }, false},
    {"matmul", [](const Tensor& a, const Tensor& b) { return matmul(a, b); }, false},
    {"cpu_only",
     [](const Tensor& a, const Tensor&) {
       return apply_op({.op = Op::composite, .composite = &cpu_only}, a);
     }},
});

/// An op with its inputs.
struct Trial {
  SampleOp op;
  Tensor a;
  Tensor b;

  [[nodiscard]] std::string name() const {
    return detail::join(op.name, " of ", a.spec(), " on ", a.device().name(), " and ",
                        b.device().name());
  }

  /// The name of the result's device, or "refused" if the policy forbade a copy.
  [[nodiscard]] std::string outcome(bool is_traced = false) const {
    try {
      return (is_traced ? jit(op.apply)(a, b) : op.apply(a, b)).device().name();
    } catch (const Error& error) {
      if (std::strstr(error.what(), "policy does not copy") != nullptr) return "refused";
      ADD_FAILURE() << name() << ": " << error.what();
      return "failed";
    }
  }
};

/// Each sample op on inputs that are empty, small and large, on each pair of devices.
inline std::vector<Trial> trials_in(AbstractContext& ctx, int value = 1) {
  const auto filled = [&](const Spec& spec, const AbstractDevice* device) {
    const Scope scope = ctx.on(*device);
    return ctx.full(spec.shape, value, spec.dtype);
  };
  std::vector<Trial> trials;
  for (const Spec& spec : {Spec{float32, {0, 0}}, Spec{float32, {2, 2}}, Spec{int32, {2, 2}},
                           Spec{float32, {260, 260}}}) {
    for (const AbstractDevice* first : ctx.devices()) {
      for (const AbstractDevice* second : ctx.devices()) {
        const Tensor a = filled(spec, first);
        const Tensor b = filled(spec, second);
        for (const SampleOp& op : sample_ops) {
          if (op.takes_integers || spec.dtype == float32) trials.push_back({op, a, b});
        }
      }
    }
  }
  return trials;
}

inline std::vector<std::string> outcomes_of(const std::vector<Trial>& trials) {
  std::vector<std::string> outcomes;
  outcomes.reserve(trials.size());
  for (const Trial& trial : trials) outcomes.push_back(trial.outcome());
  return outcomes;
}

/// Stops at the first difference. Goes backwards, to upset a policy that remembers.
inline void expect_outcomes(const std::vector<Trial>& trials,
                            const std::vector<std::string>& expected, bool is_traced = false) {
  for (std::size_t i = trials.size(); i-- > 0;) {
    ASSERT_EQ(trials[i].outcome(is_traced), expected[i]) << trials[i].name();
  }
}

}  // namespace rt::laws

/// Global, like `AllocatorLaws`.
template <class P>
class PlacementLaws : public testing::Test {
  static_assert(rt::Placement<P>);

 protected:
  static std::unique_ptr<rt::AbstractContext> make_context() {
    using Devices = rt::Devices<rt::Simulated<>, rt::Cpu<>>;
    rt::Options options{.threads = 1, .pins_small_ops = false};
    options.log.sink = [](rt::LogTopic /*topic*/, std::string_view /*warning*/) {};
    return std::make_unique<rt::Context<Devices, P>>(options);
  }

  std::unique_ptr<rt::AbstractContext> ctx = make_context();
  std::vector<rt::laws::Trial> trials = rt::laws::trials_in(*ctx);
};

TYPED_TEST_SUITE_P(PlacementLaws);

TYPED_TEST_P(PlacementLaws, ItChoosesAnOfferedDeviceOrThatOfTheFirstInput) {
  const std::span all = this->ctx->devices();
  const std::array reversed{all[1], all[0]};
  for (const std::span offered : {all, all.first(1), all.last(1), decltype(all)(reversed)}) {
    const rt::AbstractDevice& unled = TypeParam::choose({"iota", offered, nullptr});
    EXPECT_EQ(std::ranges::count(offered, &unled), 1) << "with no input";
    for (const rt::laws::Trial& trial : this->trials) {
      const std::array inputs{&trial.a, &trial.b};
      for (const char* op : {"add", "matmul"}) {
        const rt::AbstractDevice& chosen =
            TypeParam::choose({op, offered, &trial.a.device(), inputs});
        ASSERT_TRUE(std::ranges::count(offered, &chosen) == 1 || chosen == trial.a.device())
            << op << " went to " << chosen.name();
      }
    }
  }
}

TYPED_TEST_P(PlacementLaws, TheSameQuestionGetsTheSameAnswer) {
  const std::vector<std::string> first = rt::laws::outcomes_of(this->trials);
  rt::laws::expect_outcomes(this->trials, first);
  for (const rt::laws::Trial& trial : this->trials) {
    for (const rt::AbstractDevice* device : this->ctx->devices()) {
      if (*device == trial.a.device()) continue;
      const bool may_copy = TypeParam::may_copy(trial.a, *device);
      ASSERT_EQ(TypeParam::may_copy(trial.a, *device), may_copy) << trial.name();
    }
  }
}

TYPED_TEST_P(PlacementLaws, AnotherContextWithOtherValuesGetsTheSameAnswers) {
  const std::vector<std::string> first = rt::laws::outcomes_of(this->trials);
  const auto other = this->make_context();
  rt::laws::expect_outcomes(rt::laws::trials_in(*other, 0), first);
}

TYPED_TEST_P(PlacementLaws, TracedInputsGetTheSameAnswers) {
  rt::laws::expect_outcomes(this->trials, rt::laws::outcomes_of(this->trials), true);
}

TYPED_TEST_P(PlacementLaws, PendingInputsGetTheSameAnswers) {
  const std::vector<std::string> first = rt::laws::outcomes_of(this->trials);
  const rt::Scope scope = this->ctx->with_async();
  rt::laws::expect_outcomes(rt::laws::trials_in(*this->ctx), first);
}

TYPED_TEST_P(PlacementLaws, EveryThreadGetsTheSameAnswers) {
  const std::vector<std::string> first = rt::laws::outcomes_of(this->trials);
  std::array<std::jthread, 3> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] { rt::laws::expect_outcomes(this->trials, first); });
  }
}

REGISTER_TYPED_TEST_SUITE_P(PlacementLaws, ItChoosesAnOfferedDeviceOrThatOfTheFirstInput,
                            TheSameQuestionGetsTheSameAnswer,
                            AnotherContextWithOtherValuesGetsTheSameAnswers,
                            TracedInputsGetTheSameAnswers, PendingInputsGetTheSameAnswers,
                            EveryThreadGetsTheSameAnswers);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(PlacementLaws);
