#include <string>

#include <rt/core/device_name.hpp>

#include "support/checks.hpp"

namespace rt::test {
namespace {

constexpr auto parse = DeviceName::parse;

TEST(DeviceNames, PartsMayBeReorderedLeftOutOrWild) {
  const DeviceName full{"worker_2", 1, 3, "GPU", 4};
  EXPECT_EQ(parse("/job:worker_2/replica:1/task:3/device:GPU:4"), full);
  EXPECT_EQ(parse("/gpu:4/task:3/job:worker_2/replica:1"), full);
  EXPECT_EQ(parse("/job:*/replica:*/task:3/device:*:4"), (DeviceName{.task = 3, .index = 4}));
  EXPECT_EQ(parse("/device:My_NPU"), (DeviceName{.type = "My_NPU"}));
  for (const char* alias : {"/cpu:0", "/CPU:0", "CPU:0", "cpu:0", "/device:CPU:0"}) {
    EXPECT_EQ(parse(alias), (DeviceName{.type = "CPU", .index = 0})) << alias;
  }
  for (const char* empty : {"", "/", "/device:*:*"}) EXPECT_EQ(parse(empty), DeviceName{}) << empty;
}

TEST(DeviceNames, MalformedOnesAreRefused) {
  for (const char* text :
       {"/job:123", "/replica:-1", "/bar:3", "/job:", "/task:1x", "/task:1/task:2", "//cpu:0",
        "GPU:", "GPU:0:1", "GPU:99999999999", "GPU 0", ":0", "/device:", "GPU:+1", "/job:a b"}) {
    EXPECT_TRUE(fails(Code::invalid_argument, {text}, [&] { parse(text); })) << text;
  }
}

TEST(DeviceNames, APartialOneMatchesOnTheFieldsThatItSets) {
  const DeviceName full = parse("/job:a/replica:0/task:1/gpu:2");
  for (const char* text : {"", "GPU", "/job:a", "/task:1/device:*:2", "/gpu:*"}) {
    EXPECT_TRUE(parse(text).matches(full)) << text;
  }
  for (const char* text : {"CPU", "/job:b", "/replica:1", "/task:0", "GPU:1"}) {
    EXPECT_FALSE(parse(text).matches(full)) << text;
  }
  EXPECT_FALSE(full.matches(parse("GPU")));
  EXPECT_TRUE(full.is_same_process(parse("/job:a/replica:0/task:1/cpu:0")));
  EXPECT_FALSE(full.is_same_process(parse("/job:a/replica:0/task:2/gpu:2")));
  EXPECT_FALSE(parse("/job:a").is_same_process(parse("/job:a")));
}

TEST(DeviceNames, MergingUnitesFieldsAndSoftlyDropsConflicts) {
  EXPECT_EQ(parse("/job:a/gpu:*").merged(parse("/task:1/device:*:2")),
            parse("/job:a/task:1/gpu:2"));
  EXPECT_TRUE(fails(Code::invalid_argument, {"GPU:1", "GPU:2"},
                    [] { return parse("/gpu:1").merged(parse("/gpu:2")); }));
  EXPECT_EQ(parse("/gpu:1").merged(parse("/gpu:2"), true), parse("/gpu:*"));
  EXPECT_EQ(parse("/job:a/gpu:1").merged(parse("/cpu:1"), true), parse("/job:a"));
  EXPECT_TRUE(fails(Code::invalid_argument, {"/job:a", "/job:b"},
                    [] { return parse("/job:a").merged(parse("/job:b"), true); }));
}

TEST(DeviceNames, PrintAsTheyParse) {
  for (unsigned set = 0; set < 32; ++set) {
    DeviceName name;
    if ((set & 1) != 0) name.job = "ps";
    if ((set & 2) != 0) name.replica = 0;
    if ((set & 4) != 0) name.task = 12;
    if ((set & 8) != 0) name.type = "SIM";
    if ((set & 16) != 0) name.index = 3;
    EXPECT_EQ(parse(to_string(name)), name) << to_string(name);
  }
}

}  // namespace
}  // namespace rt::test
