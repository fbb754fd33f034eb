#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "mpi/ranks.hpp"

namespace rt::test {
namespace {

using Communicators = OnWorld;
using OneThread = OnWorld;

/// The ranks of one colour.
class Split {
 public:
  explicit Split(int colour) { MPI_Comm_split(MPI_COMM_WORLD, colour, 0, &handle); }
  Split(const Split&) = delete;
  Split& operator=(const Split&) = delete;
  ~Split() { MPI_Comm_free(&handle); }

  MPI_Comm handle = MPI_COMM_NULL;
};

TEST_F(Communicators, SpanOnlyTheRanksThatWereGivenAndOutliveTheOriginal) {
  const Communicator alike(ctx, Split(rank % 2).handle);
  std::vector<int> members;
  for (int each = rank % 2; each < size; each += 2) members.push_back(each);
  EXPECT_EQ(alike.rank(), rank / 2);
  EXPECT_EQ(all_gather(ctx.scalar(rank), alike).to_vector<int>(), members);
}

TEST_F(Communicators, LeaveTheApplicationsTrafficAndErrorHandlerAlone) {
  // On one communicator, these would be two collectives in a different order on rank 0.
  int own = rank + 1;
  MPI_Request pending = MPI_REQUEST_NULL;
  const auto start = [&] {
    MPI_Iallreduce(MPI_IN_PLACE, &own, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD, &pending);
  };
  if (rank == 0) start();
  EXPECT_EQ(all_reduce(ctx.scalar(1), world).item<int>(), size);
  if (rank != 0) start();
  MPI_Wait(&pending, MPI_STATUS_IGNORE);
  EXPECT_EQ(own, size);

  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
  EXPECT_EQ(handler, MPI_ERRORS_ARE_FATAL);
  MPI_Errhandler_free(&handler);
}

TEST_F(Communicators, RefuseWhatIsNoGroupOfRanks) {
  EXPECT_TRUE(fails(Code::invalid_argument, {"MPI_COMM_NULL"},
                    [&] { const Communicator none(ctx, MPI_COMM_NULL); }));
  const Split side(rank == 0 ? 0 : 1);
  MPI_Comm bridge = MPI_COMM_NULL;
  MPI_Intercomm_create(side.handle, 0, MPI_COMM_WORLD, rank == 0 ? 1 : 0, 0, &bridge);
  EXPECT_TRUE(fails(Code::invalid_argument, {"intercommunicator"},
                    [&] { const Communicator between(ctx, bridge); }));
  MPI_Comm_free(&bridge);
}

TEST_F(Communicators, ThrowTheErrorsOfMpi) {
  const Split pair(rank / 2);
  const Communicator unchecked(ctx, pair.handle, {.checks = false});
  if (rank == 1) {
    EXPECT_TRUE(fails(Code::internal, {"broadcast", "MPI_ERR_TRUNCATE"},
                      [&] { broadcast(ctx.ones({2}), unchecked); }));
  } else {
    broadcast(ctx.ones({8}), unchecked);
  }
  EXPECT_EQ(all_reduce(ctx.scalar(1), unchecked).item<int>(), unchecked.size());
}

TEST_F(Communicators, FinishQueuedWorkWhenDestroyedAndThenRefuseAnyMore) {
  auto brief = std::make_unique<Communicator>(ctx, MPI_COMM_WORLD);
  const auto total = jit([&](const Tensor& x) { return all_reduce(x, *brief); });
  const Tensor x = ctx.ones({});
  Tensor queued;
  {
    const Scope mode = ctx.with_async();
    for (int i = 0; i < 50; ++i) queued = total(x);
  }
  Tape tape(ctx);
  tape.watch(x);
  Tensor recorded;
  {
    const Scope mode = ctx.with_async();
    recorded = all_reduce(x, *brief);
  }
  tape.stop();
  brief.reset();
  EXPECT_TRUE(identical(queued, x * size));
  EXPECT_TRUE(identical(recorded, x * size));
  EXPECT_TRUE(fails(Code::failed_precondition, {"destroyed"}, [&] { total(x); }));
  EXPECT_TRUE(fails(Code::failed_precondition, {"destroyed"}, [&] { tape.gradient(recorded, x); }));
}

TEST_F(Communicators, ServeAThreadEach) {
  const Communicator second(ctx, MPI_COMM_WORLD);
  in_threads(2, [&](int thread) {
    for (int i = 0; i < 50; ++i) {
      const Tensor total = all_reduce(ctx.scalar(i + thread), thread == 0 ? world : second);
      EXPECT_EQ(total.item<int>(), (i + thread) * size);
    }
  });
}

TEST_F(OneThread, IsEnoughForAFunctionWhoseBranchesCouldRunSideBySide) {
  const auto wide = jit([&](const Tensor& x) {
    Tensor total = ctx.zeros({});
    for (int i = 1; i <= 4; ++i) total += mean(all_reduce(matmul(x * i, x), world));
    return total;
  });
  for (int call = 0; call < 20; ++call) {
    EXPECT_EQ(wide(ctx.ones({128, 128})).item<float>(), static_cast<float>(10 * 128 * size));
  }
}

TEST_F(OneThread, AnyOtherIsRefused) {
  constexpr Code refused = Code::failed_precondition;
  const Tensor x = ctx.ones({});
  std::thread([&] {
    EXPECT_TRUE(fails(refused, {"MPI_THREAD_MULTIPLE"}, [&] { all_reduce(x, world); }));
    EXPECT_TRUE(
        fails(refused, {"thread level"}, [&] { const Communicator c(ctx, MPI_COMM_WORLD); }));
  }).join();
  EXPECT_TRUE(fails(refused, {"async mode", "MPI_THREAD_MULTIPLE"}, [&] {
    const Scope mode = ctx.with_async();
    all_reduce(x, world);
    ctx.synchronize();
  }));
  EXPECT_TRUE(identical(all_reduce(x, world), x * size));
}

TEST(WholeProcess, NothingReachesMpiBeforeItStartsOrAfterItEnds) {
  constexpr Code refused = Code::failed_precondition;
  const ContextPtr ctx = make_cpu();
  const auto construct = [&] { const Communicator unused(*ctx, MPI_COMM_WORLD); };
  EXPECT_TRUE(fails(refused, {"MPI_Init"}, construct));

  MPI_Init(nullptr, nullptr);
  const Communicator world(*ctx, MPI_COMM_WORLD);
  std::optional<Communicator> brief(std::in_place, *ctx, MPI_COMM_WORLD);
  const auto total = jit([&](const Tensor& x) { return all_reduce(x, *brief); });
  const Tensor one = ctx->scalar(1);
  EXPECT_EQ(total(one).item<int>(), world.size());
  std::thread([&] { brief.reset(); }).join();
  MPI_Finalize();

  EXPECT_TRUE(fails(refused, {"MPI_Finalize"}, construct));
  EXPECT_TRUE(fails(refused, {"MPI_Finalize"}, [&] { all_reduce(one, world); }));
  EXPECT_TRUE(fails(refused, {"MPI_Finalize"}, [&] { total(one); }));
}

}  // namespace
}  // namespace rt::test
