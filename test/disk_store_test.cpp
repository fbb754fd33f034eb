#include <array>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <rt/cache/disk_store.hpp>
#include <rt/exec/device_set.hpp>

#include "support/checks.hpp"
#include "support/processes.hpp"
#include "support/scratch_folder.hpp"
#include "support/sealed.hpp"

namespace rt::test {
namespace {

namespace fs = std::filesystem;
using Key = DiskStore::Key;

constexpr std::uint64_t block = 4096;
constexpr uid_t nobody = 65534;

Key numbered(int number) { return {.source = std::to_string(number)}; }

unsigned mode_of(const std::string& path) {
  return static_cast<unsigned>(fs::status(path).permissions());
}

void make_old(const std::string& path) {
  fs::last_write_time(path, fs::file_time_type::clock::now() - std::chrono::hours(1));
}

bool can_act_as_another_user() {
  const ScratchFolder probe;
  return geteuid() == 0 && chown(probe.path().c_str(), nobody, nobody) == 0;
}

class DiskStores : public testing::Test {
 protected:
  [[nodiscard]] DiskStore limited_to(std::uint64_t blocks) const {
    return DiskStore({.folder = folder.path(), .limit = blocks * block});
  }
  [[nodiscard]] std::vector<std::string> entries() const { return folder.files(".rt-entry"); }
  [[nodiscard]] std::vector<std::string> temporaries() const {
    return folder.files(".rt-temporary");
  }

  /// Returns the path of the entry, which is the first.
  std::string save_one() {
    EXPECT_TRUE(store.save(key, "value"));
    return entries().at(0);
  }

  ScratchFolder folder;
  DiskStore store{{.folder = folder.path()}};
  Key key{"x*2+1", "-O2", "sm_90", "compiler 13.0.88"};
};

TEST(Checksum, MatchesThePublishedCheckValue) {
  EXPECT_EQ(detail::checksum("123456789"), 0x995dc9bbdf1939faU);
}

TEST_F(DiskStores, ANewStoreOnTheSameFolderLoadsTheLastValue) {
  EXPECT_EQ(store.load(key), std::nullopt);
  for (const std::string& value :
       {std::string("a\0\xff", 3), std::string(), std::string(1 << 20, 'x')}) {
    EXPECT_TRUE(store.save(key, value));
    EXPECT_EQ(DiskStore({.folder = folder.path()}).load(key), value);
    EXPECT_EQ(entries().size(), 1U);
  }
}

TEST_F(DiskStores, EachPartOfTheKeyCounts) {
  save_one();
  for (const Key& other : {Key{"x*2+2", "-O2", "sm_90", "compiler 13.0.88"},
                           Key{"x*2+1", "-O3", "sm_90", "compiler 13.0.88"},
                           Key{"x*2+1", "-O2", "sm_80", "compiler 13.0.88"},
                           Key{"x*2+1", "-O2", "sm_90", "compiler 13.0.89"},
                           Key{"x*2+1", "", "sm_90-O2", "compiler 13.0.88"}}) {
    EXPECT_EQ(store.load(other), std::nullopt);
    EXPECT_TRUE(store.save(other, "other"));
  }
  EXPECT_EQ(store.load(key), "value");
}

TEST_F(DiskStores, ASoundEntryOfAnotherKeyOrFormatIsAMiss) {
  const std::string path = save_one();
  std::string body = read_file(path);
  fs::remove(path);
  ASSERT_TRUE(store.save(numbered(1), std::string(100, 'x')));
  fs::rename(entries().at(0), path);
  EXPECT_EQ(store.load(key), std::nullopt);

  body.resize(body.size() - 16);
  for (const char version : {'1', '2'}) {
    body[body.find('\n') - 1] = version;
    write_file(path, sealed(body));
    EXPECT_EQ(store.load(key).has_value(), version == '1');
  }
}

TEST_F(DiskStores, AnyDamageIsAMissThatTheNextSaveMends) {
  const std::string path = save_one();
  const std::string sound = read_file(path);
  const auto is_missed = [&](const std::string& damaged) {
    write_file(path, damaged);
    return !store.load(key);
  };
  for (std::size_t at = 0; at < sound.size(); ++at) {
    EXPECT_TRUE(is_missed(sound.substr(0, at))) << "cut at " << at;
    for (int bit = 0; bit < 8; ++bit) {
      std::string damaged = sound;
      damaged[at] = static_cast<char>(damaged[at] ^ (1 << bit));
      EXPECT_TRUE(is_missed(damaged)) << "byte " << at;
    }
  }
  EXPECT_TRUE(is_missed(sound + '\0'));
  fs::resize_file(path, DiskStoreOptions().limit + 1);
  EXPECT_EQ(store.load(key), std::nullopt);
  save_one();
  EXPECT_EQ(store.load(key), "value");
}

TEST_F(DiskStores, SixteenProcessesNeverSeeHalfAnEntry) {
  const std::string value(100'000, 'v');
  in_processes(16, [&](int process) {
    DiskStore own({.folder = folder / "not/made/yet"});
    EXPECT_EQ(own.load(key).value_or(value), value);
    for (int round = 0; round < 10; ++round) {
      EXPECT_TRUE(own.save(key, value));
      EXPECT_EQ(own.load(key), value);
    }
    EXPECT_TRUE(own.save(numbered(process), std::to_string(process)));
  });
  const DiskStore later({.folder = folder / "not/made/yet"});
  for (int i = 0; i < 16; ++i) EXPECT_EQ(later.load(numbered(i)), std::to_string(i));
}

TEST_F(DiskStores, ThreadsShareAStoreThatEvicts) {
  DiskStore small = limited_to(8);
  in_threads(4, [&](int) {
    for (int i = 0; i < 50; ++i) {
      const std::string value = std::to_string(i);
      EXPECT_TRUE(small.save(numbered(i), value));
      EXPECT_EQ(small.load(numbered(i)).value_or(value), value);
    }
  });
  EXPECT_LE(entries().size(), 8U);
  EXPECT_TRUE(temporaries().empty());
}

TEST_F(DiskStores, TheLeastRecentlyUsedGoFirst) {
  DiskStore small = limited_to(32);
  for (int i = 0; i < 100; ++i) {
    EXPECT_TRUE(small.save(numbered(i), "value"));
    EXPECT_TRUE(small.load(numbered(0)));
    EXPECT_LE(entries().size(), 32U);
  }
  for (int i = 1; i < 69; ++i) EXPECT_FALSE(small.load(numbered(i))) << i;
  for (int i = 73; i < 100; ++i) EXPECT_TRUE(small.load(numbered(i))) << i;
}

TEST_F(DiskStores, TheLimitHoldsAcrossProcesses) {
  in_processes(16, [&](int process) {
    DiskStore own = limited_to(64);
    for (int i = 0; i < 8; ++i) EXPECT_TRUE(own.save(numbered(8 * process + i), "value"));
  });
  EXPECT_LE(entries().size(), 64U);
  EXPECT_GE(entries().size(), 32U);
}

TEST_F(DiskStores, ALowerLimitHoldsFromTheFirstWrite) {
  for (int i = 0; i < 40; ++i) store.save(numbered(i), "value");
  fs::remove(folder / "written.rt-tally");
  EXPECT_TRUE(limited_to(16).save(key, "value"));
  EXPECT_LE(entries().size(), 16U);
}

TEST_F(DiskStores, AValueThatCannotFitEvictsNothing) {
  save_one();
  EXPECT_FALSE(limited_to(4).save(numbered(1), std::string(4 * block, 'x')));
  EXPECT_FALSE(limited_to(0).save(numbered(1), ""));
  EXPECT_EQ(store.load(key), "value");
}

TEST_F(DiskStores, StaleTemporaryFilesGoAtASweepAndNotAtEveryWrite) {
  DiskStore small = limited_to(32);
  small.save(key, "value");
  const std::string stale = folder / "0123456789abcdef.rt-temporary";
  const std::string fresh = folder / "fedcba9876543210.rt-temporary";
  for (const std::string& path : {stale, fresh}) write_file(path, "half");
  make_old(stale);
  for (int i = 0; i < 4; ++i) small.save(numbered(i), "value");
  EXPECT_EQ(temporaries().size(), 2U);
  small.save(numbered(4), "value");
  EXPECT_EQ(temporaries(), std::vector{fresh});
}

TEST_F(DiskStores, OtherFilesAreNeitherCountedNorRemoved) {
  const std::vector others{folder / "thesis.txt", folder / "0123456789abcdef",
                           folder / "notes.rt-entry", folder / "notes.rt-temporary",
                           folder / "0123456789abcdef.rt-entry.bak"};
  for (const std::string& path : others) {
    write_file(path, std::string(8 * block, 'x'));
    make_old(path);
  }
  const std::string link = folder / "0000000000000000.rt-entry";
  fs::create_symlink(others[0], link);
  fs::create_symlink(others[0], folder / "written.rt-tally");
  DiskStore small = limited_to(4);
  for (int i = 0; i < 10; ++i) small.save(numbered(i), "value");
  for (int i = 0; i < 10; ++i) EXPECT_EQ(small.load(numbered(i)).has_value(), i >= 6);
  for (const std::string& path : others) EXPECT_EQ(fs::file_size(path), 8 * block) << path;
  EXPECT_TRUE(fs::is_symlink(link));
}

TEST_F(DiskStores, AFullDiskFailsOnlyTheSave) {
  save_one();
  for (const rlim_t room : {0U, 1000U}) {
    in_processes(1, [&](int) {
      rlimit usual{};
      getrlimit(RLIMIT_FSIZE, &usual);
      const rlimit small{room, usual.rlim_max};
      setrlimit(RLIMIT_FSIZE, &small);
      const bool is_saved = store.save(key, std::string(2000, 'x'));
      setrlimit(RLIMIT_FSIZE, &usual);
      EXPECT_FALSE(is_saved);
      sigset_t blocked{};
      pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
      EXPECT_EQ(sigismember(&blocked, SIGXFSZ), 0);
    });
    EXPECT_EQ(store.load(key), "value");
    EXPECT_TRUE(temporaries().empty());
  }
}

TEST_F(DiskStores, AReadOnlyFolderStillServes) {
  if (geteuid() == 0 && !can_act_as_another_user()) GTEST_SKIP() << "root can write anywhere";
  in_processes(1, [&](int) {
    if (geteuid() == 0) {
      ASSERT_EQ(chown(folder.path().c_str(), nobody, nobody), 0);
      ASSERT_EQ(setuid(nobody), 0);
    }
    chmod(save_one().c_str(), 0400);
    chmod(folder.path().c_str(), 0500);
    EXPECT_FALSE(store.save(key, "new"));
    EXPECT_EQ(store.load(key), "value");
    EXPECT_FALSE(DiskStore({.folder = folder / "inside"}).save(key, "new"));
  });
  chmod(folder.path().c_str(), 0700);
}

TEST_F(DiskStores, TheFolderMayVanishOrBeAFile) {
  save_one();
  fs::remove_all(folder.path());
  write_file(folder.path(), "a file");
  EXPECT_EQ(store.load(key), std::nullopt);
  EXPECT_FALSE(store.save(key, "value"));
  fs::remove(folder.path());
  save_one();
}

TEST_F(DiskStores, WhatItMakesIsPrivateUnderAnyMask) {
  const mode_t usual = umask(0);
  EXPECT_TRUE(DiskStore({.folder = folder / "cache/rt/"}).save(key, "value"));
  umask(usual);
  for (const auto& file : fs::recursive_directory_iterator(folder.path())) {
    EXPECT_EQ(mode_of(file.path()), file.is_directory() ? 0700U : 0600U) << file.path();
  }
}

TEST_F(DiskStores, WhatOthersCanWriteIsNotTrusted) {
  const std::string path = save_one();
  for (const mode_t others : {0020U, 0002U}) {
    chmod(folder.path().c_str(), 0700 | others);
    EXPECT_EQ(store.load(key), std::nullopt);
    EXPECT_FALSE(store.save(key, "value"));
    chmod(folder.path().c_str(), 0755);
    EXPECT_EQ(store.load(key), "value");

    chmod(path.c_str(), 0600 | others);
    EXPECT_EQ(store.load(key), std::nullopt);
    save_one();
    EXPECT_EQ(mode_of(path), 0600U);
  }
}

TEST_F(DiskStores, WhatAnotherUserOwnsIsNeitherTrustedNorChanged) {
  if (!can_act_as_another_user()) GTEST_SKIP() << "only root can give a file away";
  const std::string path = save_one();
  for (const std::string& theirs : {path, folder.path()}) {
    ASSERT_EQ(chown(theirs.c_str(), nobody, nobody), 0);
    EXPECT_EQ(store.load(key), std::nullopt);
    EXPECT_FALSE(store.save(key, "new"));
    limited_to(1).save(numbered(1), "evicts all that it may");
    ASSERT_EQ(chown(theirs.c_str(), 0, 0), 0);
    EXPECT_EQ(store.load(key), "value");
  }
  ASSERT_EQ(chown(folder.path().c_str(), nobody, nobody), 0);
  EXPECT_FALSE(DiskStore({.folder = folder / ".cache/rt"}).save(key, "value"));
  EXPECT_FALSE(fs::exists(folder / ".cache"));
}

TEST_F(DiskStores, AnEntryMustBeARegularFile) {
  const std::string path = save_one();
  const auto expect_untouched = [&](fs::file_type type) {
    EXPECT_EQ(store.load(key), std::nullopt);
    EXPECT_FALSE(store.save(key, "new"));
    EXPECT_EQ(fs::symlink_status(path).type(), type);
    fs::remove(path);
  };
  fs::rename(path, folder / "sound");
  fs::create_symlink(folder / "sound", path);
  expect_untouched(fs::file_type::symlink);
  mkfifo(path.c_str(), 0600);
  expect_untouched(fs::file_type::fifo);
  mkdir(path.c_str(), 0700);
  expect_untouched(fs::file_type::directory);
}

// NOLINTBEGIN(concurrency-mt-unsafe): a forked process has one thread
TEST_F(DiskStores, TheDefaultFolderFollowsTheEnvironment) {
  in_processes(1, [&](int) {
    setenv("HOME", (folder / "home").c_str(), 1);
    setenv("XDG_CACHE_HOME", (folder / "cache").c_str(), 1);
    EXPECT_EQ(DiskStore().folder(), folder / "cache/rt");
    for (const char* invalid : {"", "relative"}) {
      setenv("XDG_CACHE_HOME", invalid, 1);
      EXPECT_EQ(DiskStore().folder(), folder / "home/.cache/rt");
    }
    unsetenv("XDG_CACHE_HOME");
    EXPECT_EQ(DiskStore().load(key), std::nullopt);
    unsetenv("HOME");
    EXPECT_EQ(DiskStore().folder(), "");

    fs::current_path(folder.path());
    EXPECT_EQ(DiskStore({.folder = "here"}).folder(), fs::current_path() / "here");
  });
  EXPECT_TRUE(fs::is_empty(folder.path()));
}
// NOLINTEND(concurrency-mt-unsafe)

TEST_F(DiskStores, ItCanBeTurnedOff) {
  save_one();
  DiskStore off({.enabled = false, .folder = folder.path()});
  EXPECT_EQ(off.load(key), std::nullopt);
  EXPECT_FALSE(off.save(numbered(1), "value"));
}

TEST_F(DiskStores, ItIsOffUnderAnotherEffectiveUser) {
  if (!can_act_as_another_user()) GTEST_SKIP() << "only root can change its user";
  in_processes(1, [&](int) {
    ASSERT_EQ(seteuid(nobody), 0);
    EXPECT_EQ(DiskStore({.folder = folder.path()}).folder(), "");
  });
}

TEST_F(DiskStores, ItsOptionsReachEachDevice) {
  const auto start = [](const DeviceEnvironment& environment) -> detail::Target* {
    fail(Code::internal, "started with ", DiskStore(environment.disk_store).folder());
  };
  const std::array kinds{detail::DeviceSet::Kind{.type = "BOARD", .start = start}};
  const Options options{.threads = 1, .disk_store = {.folder = folder.path()}};
  EXPECT_TRUE(fails(Code::internal, {"started with", folder.path()},
                    [&] { const detail::DeviceSet devices(kinds, options); }));
}

TEST_F(DiskStores, ItsOptionsBelongToTheDeviceManager) {
  const auto share = simulated_manager({.disk_store = {.folder = folder.path()}});
  const ContextPtr ctx = share({});
  const Scope on_cpu = ctx->on("CPU");
  EXPECT_TRUE(
      holds(jit([](const Tensor& x) { return x * 2 + 1; })(vector_of(*ctx, {1, 2})), {3, 5}));
  EXPECT_TRUE(fs::is_empty(folder.path()));
  EXPECT_TRUE(fails(Code::invalid_argument, {"disk_store", "DeviceManager"},
                    [&] { share({.disk_store = {.enabled = false}}); }));
}

}  // namespace
}  // namespace rt::test
