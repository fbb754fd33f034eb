#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include <rt/exec/entry.hpp>

#include "support/checks.hpp"

namespace rt::test {
namespace {

using TextEntry = BasicEntry<std::string>;

TEST(Entries, TakeMovesAnOwnedValueOut) {
  using Shared = BasicEntry<std::shared_ptr<int>>;
  Shared entry(std::make_shared<int>(4));
  EXPECT_EQ(entry.state(), Shared::State::owned);
  EXPECT_EQ(*entry.get(), 4);
  const std::shared_ptr<int> taken = entry.take();
  EXPECT_EQ(taken.use_count(), 1);
  EXPECT_EQ(entry.state(), Shared::State::empty);
  EXPECT_TRUE(fails(Code::internal, {"no value"}, [&] { entry.get(); }));
}

TEST(Entries, AConstantIsBorrowedAndNeverMovedFrom) {
  const std::string text = "kept";
  TextEntry entry = TextEntry::constant(text);
  EXPECT_EQ(entry.state(), TextEntry::State::constant);
  EXPECT_EQ(&entry.get(), &text);
  EXPECT_EQ(entry.take(), text);
}

TEST(Entries, AReferenceIsASnapshotFromItsFirstRead) {
  std::string text = "first";
  std::mutex mutex;
  TextEntry entry = TextEntry::reference(text, mutex);
  EXPECT_EQ(entry.state(), TextEntry::State::reference);
  text = "second";
  EXPECT_EQ(entry.get(), "second");
  text = "third";
  EXPECT_EQ(entry.take(), "second");
}

TEST(Entries, SurviveSelfAssignmentAndAreEmptyAfterAMove) {
  const std::string text(40, 'x');
  constexpr AllocatorAttributes pinned{.gpu_compatible = true};
  TextEntry entry(text, pinned);
  TextEntry& same = entry;
  entry = same;
  entry = std::move(same);
  const TextEntry copy = entry;
  TextEntry moved = std::move(entry);
  EXPECT_EQ(moved.get(), text);
  EXPECT_EQ(moved.attributes(), pinned);
  EXPECT_EQ(copy.attributes(), pinned);
  EXPECT_FALSE(entry.has_value());  // NOLINT(*-use-after-move,*.Move)
  moved.set_attributes({});
  EXPECT_EQ(moved.attributes(), AllocatorAttributes{});
}

TEST(Entries, GoFromAnyStateToAnyOther) {
  using Shared = BasicEntry<std::shared_ptr<int>>;
  std::shared_ptr<int> value = std::make_shared<int>(4);
  std::mutex mutex;
  {
    const auto all = {Shared(), Shared(value), Shared::constant(value),
                      Shared::reference(value, mutex)};
    for (const Shared& before : all) {
      for (const Shared& after : all) {
        Shared entry = before;
        entry = after;
        EXPECT_EQ(entry.state(), after.state());
        EXPECT_TRUE(!entry.has_value() || entry.get() == value);
      }
    }
  }
  EXPECT_EQ(value.use_count(), 1);
}

TEST(Entries, AVectorHoldsFourWithinItself) {
  EntryVector entries;
  const Entry* within = entries.data();
  for (int i = 0; i < 4; ++i) entries.emplace_back();
  EXPECT_EQ(entries.data(), within);
}

using TensorEntries = OnCpu;

TEST_F(TensorEntries, ForwardABufferThatNothingElseHolds) {
  for (const int size : {4, 1000}) {
    Entry entry(ctx.arange(size, float32) + 1);
    const std::byte* data = entry.get().state().data;
    const Tensor output = entry.forward({float32, {2, size / 2}}, ctx.device("CPU"));
    ASSERT_TRUE(output.has_value());
    EXPECT_EQ(output.state().data, data);
    EXPECT_TRUE(identical(output, reshape(ctx.arange(size, float32) + 1, {2, size / 2})));
    EXPECT_FALSE(entry.has_value());
  }
}

TEST_F(TensorEntries, ForwardNothingThatIsSharedBorrowedOrDifferent) {
  const auto forwards = [&](Entry entry, const Spec& spec = {float32, {4}},
                            AllocatorAttributes wanted = {}) {
    const bool is_forwarded = entry.forward(spec, ctx.device("CPU"), wanted).has_value();
    EXPECT_NE(is_forwarded, entry.has_value());
    return is_forwarded;
  };
  const auto fresh = [&] { return vec({1, 2, 3, 4}); };
  Tensor held = fresh();
  std::mutex mutex;
  EXPECT_FALSE(forwards(Entry::constant(held)));
  EXPECT_FALSE(forwards(Entry::reference(held, mutex)));
  EXPECT_FALSE(forwards(Entry(held)));
  EXPECT_FALSE(forwards(Entry(reshape(held, {2, 2}))));
  Entry whole(reshape(fresh(), {2, 2}));
  Entry part(slice(fresh(), 0, 0, 2));
  Entry reversed(flip(fresh(), 0));
  EXPECT_TRUE(forwards(std::move(whole)));
  EXPECT_FALSE(forwards(std::move(part), {float32, {2}}));
  EXPECT_FALSE(forwards(std::move(reversed)));
  EXPECT_FALSE(forwards(Entry(fresh()), {int32, {4}}));
  EXPECT_FALSE(forwards(Entry(fresh()), {float32, {3}}));
  constexpr AllocatorAttributes pinned{.gpu_compatible = true};
  EXPECT_FALSE(forwards(Entry(fresh()), {float32, {4}}, pinned));
  EXPECT_TRUE(forwards(Entry(fresh(), pinned), {float32, {4}}, pinned));
  EXPECT_TRUE(forwards(Entry(fresh(), pinned)));

  const Scope async = ctx.with_async();
  Entry pending(flip(held, 0) + 1);  // With a dense input it would run at once.
  ctx.synchronize();
  EXPECT_FALSE(forwards(std::move(pending)));
}

TEST(MirroredEntries, AreNotForwardedAndNeitherIsOneOnAnotherDevice) {
  const ContextPtr ctx = make_silent();
  const Spec spec{float32, {100}};
  Entry entry(ctx->ones({100}));
  EXPECT_FALSE(entry.forward(spec, ctx->device("CPU")).has_value());
  const Scope scope = ctx->on("CPU");
  EXPECT_TRUE(holds(sum(entry.get()), {100}));
  EXPECT_FALSE(entry.forward(spec, ctx->device("SIM")).has_value());
}

}  // namespace
}  // namespace rt::test
