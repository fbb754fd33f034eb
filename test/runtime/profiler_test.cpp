#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <rt/profiler.hpp>

#include "support/accelerator.hpp"

namespace rt::test {
namespace {

using Profiles = OnAccelerator;

std::multiset<std::string> labels(const Profile& profile) {
  std::multiset<std::string> all;
  for (const ProfileEvent& event : profile.events) {
    all.insert(to_string(event.kind) + " " + event.name + " on " + event.device +
               (event.track.starts_with("thread") ? "" : " " + event.track));
  }
  return all;
}

TEST_F(Profiles, PutOpsCopiesAndCompilationsOnTheirDevices) {
  for (const bool is_async : {false, true}) {
    start({.async = is_async});
    const Tensor x = vec({1, 2, 3}, "CPU");
    const auto compiled = jit([](const Tensor& a) { return tanh(a + 1); });
    Profiler profiler(ctx());
    const Tensor y = compiled(compiled(softmax(x)));
    const Scope scope = ctx().on("CPU");
    exp(y);
    const Profile profile = profiler.stop();
    exp(y);

    const std::multiset<std::string> seen = labels(profile);
    EXPECT_EQ(seen.count("op softmax on " + far + " compute"), 1U);
    EXPECT_EQ(seen.count("op add tanh on " + far + " compute"), 2U);
    EXPECT_EQ(seen.count("op exp on CPU:0"), 1U);
    EXPECT_EQ(seen.count("copy upload on " + far + " upload"), 1U);
    EXPECT_EQ(seen.count("copy download on " + far + " download"), 1U);
    EXPECT_EQ(seen.count("call jit on host"), 2U);
    EXPECT_EQ(seen.count("compilation jit on host"), 1U);
    EXPECT_EQ(seen.count("compilation softmax on " + far), 1U);
    EXPECT_EQ(seen.count("compilation generate code on CPU:0"), 1U);
    EXPECT_EQ(std::ranges::count(profile.events, ProfileEvent::Kind::op, &ProfileEvent::kind), 4);
    EXPECT_TRUE(mentions(to_string(profile), {"softmax", "add tanh", "compilation: jit"}));
  }
}

TEST_F(Profiles, TimeQueuedWorkWhereItRunsAndNotWhereItIsIssued) {
  const Tensor x = exp(ctx().ones({1}));
  ctx().synchronize();
  Gate gate;
  Profiler profiler(ctx());
  exp(gate.pass(x));
  gate.await_arrival();
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  gate.open();
  const Profile profile = profiler.stop();
  ASSERT_EQ(profile.events.size(), 2U);
  EXPECT_GE(profile.events[0].duration, 5000);
  EXPECT_GE(profile.events[1].start, 5000);
}

TEST_F(Profiles, TheTraceIsJsonWithNamedTracksAndSlicesThatNest) {
  static constexpr Composite odd{
      "\"quoted\"\n\\ \xff",
      [](const Operation&, Inputs x, std::span<Tensor> y) { y[0] = *x[0] + 1; }};
  Profiler profiler(ctx());
  in_threads(4, [&](int index) {
    const Scope scope = ctx().on(index < 2 ? far : "CPU");
    for (int i = 0; i < 20; ++i) apply_op({.op = Op::composite, .composite = &odd}, vec({1}, far));
  });
  const std::filesystem::path path = testing::TempDir() + "rt_" + type + "_trace.json";
  save_trace(profiler.stop(), path);
  const nlohmann::json events = nlohmann::json::parse(std::ifstream(path))["traceEvents"];
  std::filesystem::remove(path);

  std::set<std::string> names;
  std::map<int, std::vector<double>> open_until;
  int odd_ops = 0;
  for (const nlohmann::json& event : events) {
    if (event["ph"] == "M") {
      names.insert(event["args"]["name"].get<std::string>());
      continue;
    }
    odd_ops += event["cat"] == "op" && event["name"] == "\"quoted\"\n\\ \uFFFD" ? 1 : 0;
    const double start = event["ts"];
    const double end = start + event["dur"].get<double>();
    std::vector<double>& stack = open_until[event["tid"]];
    while (!stack.empty() && stack.back() <= start + 1e-4) stack.pop_back();
    EXPECT_TRUE(stack.empty() || end <= stack.back() + 1e-4) << event;
    stack.push_back(end);
  }
  EXPECT_EQ(odd_ops, 80);
  for (const char* name : {far.c_str(), "CPU:0", "compute", "upload", "download"}) {
    EXPECT_TRUE(names.contains(name)) << name;
  }
}

TEST_F(Profiles, AreBoundedAndRefuseMisuse) {
  const Tensor x = exp(vec({1}, far));
  Profiler profiler(ctx(), 3);
  EXPECT_TRUE(fails(Code::failed_precondition, {"already"}, [&] { const Profiler second(ctx()); }));
  for (int i = 0; i < 10; ++i) exp(x);
  const Profile profile = profiler.stop();
  EXPECT_EQ(profile.events.size(), 3U);
  EXPECT_TRUE(mentions(to_string(profile), {"7 later events"}));
  EXPECT_TRUE(fails(Code::failed_precondition, {"stopped"}, [&] { profiler.stop(); }));
  EXPECT_TRUE(fails(Code::unavailable, {"/no/such/folder", "No such file"},
                    [&] { save_trace(profile, "/no/such/folder/trace.json"); }));
  EXPECT_TRUE(Profiler(ctx()).stop().events.empty());
}

}  // namespace
}  // namespace rt::test
