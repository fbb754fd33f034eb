#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

#include <gtest/gtest.h>
#include <sched.h>

#include <rt/core/processors.hpp>

namespace rt::test {
namespace {

using detail::cgroup::no_quota;

class Processors : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(root.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(root); }

  void write(const std::string& path, const std::string& text) {
    const std::filesystem::path file = root + path;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << text;
  }

  void join(const std::string& groups) { write("/proc/self/cgroup", groups); }

  void limit_version1(const std::string& group, const std::string& time) {
    write("/sys/fs/cgroup" + group + "/cpu.cfs_quota_us", time + "\n");
    write("/sys/fs/cgroup" + group + "/cpu.cfs_period_us", "100000\n");
  }

  void limit_version2(const std::string& group, const std::string& line) {
    write("/sys/fs/cgroup" + group + "/cpu.max", line + "\n");
  }

  std::size_t quota() { return detail::cgroup::process_quota(root); }

  std::size_t quota_for(const std::string& line) {
    join("0::/\n");
    limit_version2("", line);
    return quota();
  }

  std::string root = testing::TempDir() + "rt-processors-XXXXXX";
};

TEST_F(Processors, AQuotaRoundsUp) {
  EXPECT_EQ(quota_for("1000 100000"), 1U);
  EXPECT_EQ(quota_for("200000 100000"), 2U);
  EXPECT_EQ(quota_for("200001 100000"), 3U);
  EXPECT_EQ(quota_for("18446744073709551615 2"), std::size_t{1} << 63);
}

TEST_F(Processors, MissingAndMalformedFilesSetNoLimit) {
  EXPECT_EQ(quota(), no_quota);
  for (const char* line : {"max 100000", "", " ", "100000", "100000 0", "0 100000", "-5 100000",
                           "1x 100000", "1 100000x", "99999999999999999999 100000"}) {
    EXPECT_EQ(quota_for(line), no_quota) << line;
  }
  limit_version2("", "100000 100000");
  for (const char* groups : {"", "\n\n", "0", "0::", "0::relative", ":::"}) {
    join(groups);
    EXPECT_EQ(quota(), no_quota) << groups;
  }
}

TEST_F(Processors, TheTightestAncestorCounts) {
  join("0::/a/b:c/d\n");
  limit_version2("/a/b:c/d", "max 100000");
  limit_version2("/a/sibling", "100000 100000");
  EXPECT_EQ(quota(), no_quota);
  limit_version2("/a/b:c/d", "500000 100000");
  EXPECT_EQ(quota(), 5U);
  limit_version2("/a/b:c", "800000 100000");
  limit_version2("/a", "150000 50000");
  EXPECT_EQ(quota(), 3U);
}

TEST_F(Processors, Version1FollowsTheCpuControllerUnderEachUsualMount) {
  join("5:cpuset:/other\n4:cpuacct,cpu:/a/b\n1:name=systemd:/other\n0::/other\n");
  for (const std::string mount : {"/cpu", "/cpu,cpuacct", "/cpuacct,cpu"}) {
    limit_version1(mount + "/other", "100000");
    limit_version1(mount + "/a/b", "-1");
    EXPECT_EQ(quota(), no_quota);
    limit_version1(mount + "/a", "250000");
    EXPECT_EQ(quota(), 3U);
    std::filesystem::remove_all(root + "/sys");
  }
}

TEST_F(Processors, Version2MayBeMountedBesideVersion1) {
  join("3:memory:/\n0::/a");
  limit_version2("/unified/a", "400000 100000");
  EXPECT_EQ(quota(), 4U);
}

TEST_F(Processors, AContainerMayMountItsOwnGroupAsTheRoot) {
  join("4:cpu,cpuacct:/docker/1234\n");
  limit_version1("/cpu,cpuacct", "400000");
  EXPECT_EQ(quota(), 4U);
  join("4:cpu,cpuacct:/docker/1234/job\n");
  limit_version1("/cpu,cpuacct/job", "200000");
  EXPECT_EQ(quota(), 2U);
}

TEST_F(Processors, AGroupOutsideTheNamespaceDoesNotInheritFromIt) {
  join("0::/../outside\n");
  limit_version2("", "100000 100000");
  EXPECT_EQ(quota(), no_quota);
}

TEST_F(Processors, TheLesserOfQuotaAndAffinityCounts) {
  quota_for("1000 100000");
  EXPECT_EQ(detail::usable_processors(root), 1U);
  quota_for("100000000 1000");
  EXPECT_EQ(detail::usable_processors(root), detail::allowed_processors());
}

TEST_F(Processors, EachProcessorInTheAffinityCounts) {
  std::thread([&] {
    cpu_set_t allowed{};
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) GTEST_SKIP() << "too many processors";
    cpu_set_t chosen{};
    std::size_t count = 0;
    for (std::size_t processor = 0; processor < CPU_SETSIZE; ++processor) {
      if (!CPU_ISSET(processor, &allowed)) continue;
      CPU_SET(processor, &chosen);
      ASSERT_EQ(sched_setaffinity(0, sizeof chosen, &chosen), 0);
      EXPECT_EQ(detail::usable_processors(root), ++count);
    }
    EXPECT_GE(detail::usable_processors(), 1U);
    EXPECT_LE(detail::usable_processors(), count);
  }).join();
}

}  // namespace
}  // namespace rt::test
