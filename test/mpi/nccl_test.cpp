// Linked with CUDA and NCCL, and again with stand-ins for both.
#include <string>
#include <vector>

#include <rt/mpi/nccl.hpp>

#include "cuda/contexts.hpp"
#include "mpi/ranks.hpp"

namespace rt::test {
namespace {

/// Each rank has the GPU of its number. The expected values are computed on the CPU.
class Nccl : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    int gpus = 0;
    if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus < world_size()) return;
    ncclUniqueId id{};
    ASSERT_EQ(world_rank() == 0 ? ncclGetUniqueId(&id) : ncclSuccess, ncclSuccess);
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    ASSERT_EQ(cudaSetDevice(world_rank()), cudaSuccess);
    ASSERT_EQ(ncclCommInitRank(&handle, world_size(), id, world_rank()), ncclSuccess);
  }
  static void TearDownTestSuite() {
    if (handle != nullptr) ncclCommDestroy(handle);
  }
  void SetUp() override {
    if (handle == nullptr) GTEST_SKIP() << "needs a GPU for each rank";
  }

  [[nodiscard]] Communicator connect() const {
    return {ctx, MPI_COMM_WORLD, {.gpu = mpi::nccl(handle)}};
  }

  static inline ncclComm_t handle = nullptr;
  ContextPtr owner = make_cuda();
  AbstractContext& ctx = *owner;
  int rank = world_rank();
  std::string gpu = detail::join("GPU:", rank);
  Scope on_cpu = ctx.on("CPU");
};

TEST_F(Nccl, TakesEachTypeThatItKnowsAndNarrowOnes) {
  const Communicator world = connect();
  for (const DType dtype : {int8, int32, int64, uint32, uint64, bfloat16, float32, float64}) {
    const Tensor all = inputs_of_all(ctx, {2, 6}, dtype);
    const Tensor own = row_of(all, rank).to(gpu);
    for (const Case& each : cases_for(dtype)) {
      const Tensor result = each.run(own, world);
      EXPECT_EQ(home(result), gpu);
      EXPECT_TRUE(identical(result.to("CPU"), each.expect(all, rank)))
          << each.name << to_string(dtype);
    }
  }
  EXPECT_EQ(all_gather(ctx.ones({0, 3}).to(gpu), world).shape(), (Shape{0, 3}));
}

TEST_F(Nccl, KeepsACompiledGradientOnTheGpu) {
  const Communicator world = connect();
  const auto slope = jit(grad([&](const Tensor& x) {
    const std::vector<Tensor> sums = all_reduce({x, x * 2}, world);
    return sum(all_gather(sums[0] + sums[1], world));
  }));
  const Scope scope = ctx.on(gpu);
  const Tensor x = ctx.ones({5});
  EXPECT_EQ(slope.plan(x).transfers, 0U);
  const auto expected = static_cast<float>(3 * world.size() * world.size());
  for (int call = 0; call < 5; ++call) EXPECT_EQ(slope(x).to_vector<float>(), Floats(5, expected));
}

TEST_F(Nccl, LeavesHostTensorsToMpiWhichAlsoServesAGpuWithoutIt) {
  const Communicator world = connect();
  const Communicator plain(ctx, MPI_COMM_WORLD);
  const Tensor x = ctx.ones({3});
  EXPECT_TRUE(identical(all_reduce(x, world), x * world.size()));
  const Tensor staged = all_reduce(x.to(gpu), plain);
  EXPECT_EQ(home(staged), gpu);
  EXPECT_TRUE(identical(staged.to("CPU"), x * world.size()));
}

TEST_F(Nccl, RefusesOtherRanksAndThrowsItsErrors) {
  EXPECT_TRUE(fails(Code::invalid_argument, {"null"}, [] { mpi::nccl(nullptr); }));
  mpi::GpuTransport transport = mpi::nccl(handle);
  ++transport.size;
  EXPECT_TRUE(fails(Code::invalid_argument, {"for MPI", "on its GPU"},
                    [&] { const Communicator other(ctx, MPI_COMM_WORLD, {.gpu = transport}); }));

  --transport.size;
  transport.run = [run = transport.run](mpi::Collective collective, const KernelCall& call) {
    collective.root = world_size();
    run(collective, call);
  };
  const Communicator faulty(ctx, MPI_COMM_WORLD, {.gpu = transport});
  EXPECT_TRUE(fails(Code::internal, {"broadcast", "NCCL", "invalid argument"},
                    [&] { broadcast(ctx.ones({3}).to(gpu), faulty); }));
}

}  // namespace
}  // namespace rt::test
