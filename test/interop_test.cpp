#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <rt/dlpack.hpp>
#include <rt/eigen.hpp>

#include "support/checks.hpp"

namespace rt::test {
namespace {

using Borrow = OnCpu;
using ToSpan = OnCpu;
using EigenInterop = OnCpu;
using DLPack = OnCpu;
using RowMajor = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

constexpr Code invalid = Code::invalid_argument;

Floats counting(std::size_t count) {
  Floats values(count);
  std::ranges::iota(values, 0);
  return values;
}

template <class Values>
concept Borrowable = requires(AbstractContext& ctx) { borrow(ctx, std::declval<Values>(), {1}); };
static_assert(Borrowable<Floats&> && Borrowable<std::span<const int>> && Borrowable<double*>);
static_assert(!Borrowable<Floats>, "a temporary would dangle");

TEST_F(Borrow, SharesThePointerAndSeesLaterWrites) {
  Floats values{1, 2, 3, 4};
  for (const Tensor& x :
       {borrow(ctx, values, {2, 2}), borrow(ctx, values.data(), {2, 2}),
        borrow(ctx, std::span(values), {2, 2}), borrow(ctx, values.data(), {float32, {2, 2}})}) {
    values[0] = 1;
    const Tensor before = x * 2;
    values[0] = 5;
    EXPECT_EQ(to_span<float>(x).data(), values.data());
    EXPECT_TRUE(holds(x * 2 - before, {8, 0, 0, 0}));
  }
}

TEST_F(Borrow, AnyStridesGiveWhatADenseCopyGives) {
  const Floats values = counting(400);
  const auto work = [](const Tensor& x) {
    return matmul(x, matrix_transpose(x)) + sum(reshape(x, {-1})) + max(flip(x, 1));
  };
  for (const Strides& strides : std::vector<Strides>{
           {9, 1}, {1, 7}, {20, 2}, {-9, 1}, {3, -20}, {-1, -7}, {0, 1}, {0, 0}, {1, 1}}) {
    Floats dense;
    for (std::int64_t i = 0; i < 63; ++i) {
      const std::int64_t index = 200 + i / 9 * strides[0] + i % 9 * strides[1];
      dense.push_back(static_cast<float>(index));
    }
    on_each_target([&](AbstractContext& context) {
      const Tensor expected = work(context.tensor(dense, {7, 9}));
      for (const bool is_constant : {false, true}) {
        const Tensor x =
            borrow(context, &values[200], {7, 9}, {.strides = strides, .is_constant = is_constant});
        EXPECT_EQ(x.to_vector<float>(), dense) << strides;
        EXPECT_TRUE(identical(work(x), expected)) << strides;
        EXPECT_TRUE(identical(jit(work)(x), expected)) << strides;
        EXPECT_TRUE(identical(jit(context, [&] { return work(x); })(), expected)) << strides;
      }
    });
  }
}

TEST_F(Borrow, HasGradients) {
  const Floats values{1, 2, 3, 4};
  const Tensor x = borrow(ctx, values, {2}, {.strides = {2}});
  EXPECT_TRUE(holds(grad([](const Tensor& t) { return sum(t * t); })(x), {2, 6}));
}

TEST_F(Borrow, TheDeleterRunsOnceAfterTheLastViewEvenPastTheContext) {
  const Floats values{1, 2, 3};
  int deleted = 0;
  Tensor view = slice(borrow(ctx, values, {3}, {.deleter = [&] { ++deleted; }}), 0, 1, 3);
  owner.reset();
  EXPECT_TRUE(holds(view, {2, 3}));
  EXPECT_EQ(deleted, 0);
  view = {};
  EXPECT_EQ(deleted, 1);
}

TEST_F(Borrow, BadArgumentsAreRefusedAndStillRunTheDeleter) {
  const Floats values = counting(6);
  int deleted = 0;
  const auto refuses = [&](Code code, Words words, const auto& source, const Shape& shape,
                           BorrowOptions options = {}) {
    options.deleter = [&] { ++deleted; };
    EXPECT_TRUE(fails(code, words, [&] { return borrow(ctx, source, shape, options); }));
    EXPECT_EQ(std::exchange(deleted, 0), 1);
  };
  refuses(invalid, {"6 values", "[2, 2]"}, values, {2, 2});
  refuses(invalid, {"negative"}, values, {-6});
  refuses(invalid, {"[1]", "[2, 3]"}, values, {2, 3}, {.strides = {1}});
  refuses(Code::out_of_range, {"0 to 6 of 6"}, values, {2, 3}, {.strides = {4, 1}});
  refuses(Code::out_of_range, {"-1 to 0"}, values, {2}, {.strides = {-1}});
  refuses(invalid, {"2^59"}, values.data(), {3}, {.strides = {INT64_MIN}});
  refuses(invalid, {"null"}, static_cast<const float*>(nullptr), {1});
  refuses(invalid, {"stream", "CPU:0"}, values, {6}, {.stream = Stream{}});
  const ContextPtr other = make_cpu();
  refuses(invalid, {"another context"}, values, {6}, {.device = &other->device("CPU")});
  EXPECT_TRUE(fails(invalid, {"multiple of the 4"}, [&] {
    return borrow(ctx, std::as_bytes(std::span(values)).data() + 1, {float32, {1}});
  }));
  EXPECT_TRUE(holds(sum(borrow(ctx, static_cast<const float*>(nullptr), {0, 3})), {0}));
}

TEST_F(Borrow, AnAdoptedVectorIsNeverCopied) {
  Floats values{1, 2, 3};
  const float* first = values.data();
  const Variable variable(adopt(ctx, std::move(values), {3}));
  EXPECT_EQ(to_span<float>(variable).data(), first);
  EXPECT_TRUE(holds(adopt(ctx, std::array{4, 5}, {2}), {4, 5}));
}

TEST_F(ToSpan, KeepsItsTensorAndContextAlive) {
  const HostSpan<std::int64_t> held = to_span<std::int64_t>(slice(ctx.arange(100), 0, 97, 100));
  ctx.zeros({100}, int64);
  owner.reset();
  const std::span<const std::int64_t> span = held;
  EXPECT_TRUE(std::ranges::equal(span, std::array{97, 98, 99}));
  EXPECT_EQ(held[1], 98);
}

TEST_F(ToSpan, WaitsForAsyncOpsAndPutsAStridedViewInOrder) {
  const Scope async = ctx.with_async();
  EXPECT_TRUE(std::ranges::equal(to_span<float>(flip(vec({1, 2, 3}) * 2, 0)), Floats{6, 4, 2}));
  EXPECT_TRUE(to_span<float>(ctx.zeros({0})).empty());
}

TEST_F(ToSpan, RefusesWhatTheHostCannotRead) {
  EXPECT_TRUE(
      fails(invalid, {"to_span", "int32", "float32"}, [&] { return to_span<int>(vec({1})); }));
  EXPECT_TRUE(fails(invalid, {"SIM:0", "to(\"CPU\")"},
                    [&] { return to_span<float>(make_silent()->ones({1})); }));
  EXPECT_TRUE(fails(Code::failed_precondition, {"to_span", "traced"}, [&] {
    jit([](const Tensor& x) { static_cast<void>(to_span<float>(x)); })(vec({1}));
  }));
}

TEST_F(EigenInterop, NamedMatricesBlocksAndMapsAreBorrowed) {
  Eigen::MatrixXf columns{{0, 1, 2}, {3, 4, 5}};
  const RowMajor rows = columns;
  auto block = columns.rightCols(2);
  auto row = columns.row(1);
  const std::vector tensors{from_eigen(ctx, columns), from_eigen(ctx, block), from_eigen(ctx, row),
                            from_eigen(ctx, Eigen::Map<RowMajor>(columns.data(), 3, 2))};
  columns(1, 2) = 9;
  EXPECT_TRUE(identical(tensors[0], reshape(vec({0, 1, 2, 3, 4, 9}), {2, 3})));
  EXPECT_TRUE(identical(tensors[1], reshape(vec({1, 2, 4, 9}), {2, 2})));
  EXPECT_TRUE(identical(tensors[2], vec({3, 4, 9})));
  EXPECT_TRUE(identical(tensors[3], reshape(vec({0, 3, 1, 4, 2, 9}), {3, 2})));
  EXPECT_EQ(to_span<float>(from_eigen(ctx, rows)).data(), rows.data());
  EXPECT_TRUE(holds(from_eigen(ctx, rows), {0, 1, 2, 3, 4, 5}));
}

TEST_F(EigenInterop, TemporariesAreOwned) {
  Eigen::MatrixXf source{{0, 1}, {2, 3}};
  const std::vector tensors{from_eigen(ctx, source + source), from_eigen(ctx, source.transpose()),
                            from_eigen(ctx, Eigen::MatrixXf(source).col(1)),
                            from_eigen(ctx, Eigen::Array2i(4, 5))};
  source.setConstant(7);
  EXPECT_TRUE(holds(tensors[0], {0, 2, 4, 6}));
  EXPECT_TRUE(holds(tensors[1], {0, 2, 1, 3}));
  EXPECT_TRUE(holds(tensors[2], {1, 3}));
  EXPECT_TRUE(identical(tensors[3], ctx.tensor({4, 5}, {2})));

  const float* first = source.data();
  EXPECT_EQ(to_eigen<Eigen::MatrixXf>(from_eigen(ctx, std::move(source))).data(), first);
  EXPECT_EQ(from_eigen(ctx, Eigen::MatrixXd(0, 3)).spec(), (Spec{float64, {0, 3}}));
  EXPECT_TRUE(
      identical(from_eigen(ctx, Eigen::Vector2<Eigen::half>::Ones()), ctx.ones({2}, float16)));
}

TEST_F(EigenInterop, EitherStorageOrderMapsAnyView) {
  const Tensor x = reshape(ctx.arange(6, float32), {2, 3});
  const Eigen::MatrixXf expected{{0, 1, 2}, {3, 4, 5}};
  EXPECT_TRUE(to_eigen<Eigen::MatrixXf>(x) == expected);
  EXPECT_TRUE(to_eigen<RowMajor>(x) == expected);
  EXPECT_TRUE(to_eigen<RowMajor>(matrix_transpose(x)) == expected.transpose());
  EXPECT_EQ(to_eigen<RowMajor>(matrix_transpose(x)).data(), to_span<float>(x).data());
  EXPECT_TRUE(to_eigen<RowMajor>(flip(x, 1)) == expected.rowwise().reverse());
  EXPECT_TRUE(to_eigen<Eigen::VectorXf>(slice(x, 1, 1, 2)) == expected.col(1));
  const Tensor evens = slice(reshape(x, {6}), 0, 0, 6, 2);
  EXPECT_TRUE(to_eigen<Eigen::Vector3f>(evens) == Eigen::Vector3f(0, 2, 4));
  EXPECT_TRUE(to_eigen<Eigen::RowVectorXf>(evens) == Eigen::RowVector3f(0, 2, 4));

  const auto kept = to_eigen<Eigen::ArrayXXf>(ctx.full({9, 9}, 2));
  ctx.zeros({9, 9});
  EXPECT_EQ(kept.sum(), 162);
}

TEST_F(EigenInterop, AShapeOrScalarThatDiffersIsRefused) {
  const Tensor x = ctx.zeros({2, 3});
  EXPECT_TRUE(fails(invalid, {"[2, 3]", "[3, 3]"}, [&] { return to_eigen<Eigen::Matrix3f>(x); }));
  EXPECT_TRUE(fails(invalid, {"[-1, 1]"}, [&] { return to_eigen<Eigen::VectorXf>(x); }));
  EXPECT_TRUE(fails(invalid, {"reshape"}, [&] { return to_eigen<RowMajor>(vec({1})); }));
  EXPECT_TRUE(fails(invalid, {"float64"}, [&] { return to_eigen<Eigen::MatrixXd>(x); }));
}

/// Another framework's tensor: 1 to 6, as 2 by 3, after an offset.
struct Producer {
  DLManagedTensor* offer() {
    managed.manager_ctx = this;
    managed.deleter = [](DLManagedTensor* self) {
      ++static_cast<Producer*>(self->manager_ctx)->deleted;
    };
    return &managed;
  }

  Floats values = counting(7);
  Shape shape{2, 3};
  DLManagedTensor managed{
      {values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.begin(), nullptr, sizeof(float)},
      nullptr,
      nullptr};
  int deleted = 0;
};

TEST_F(DLPack, AnImportHonoursOffsetAndStridesAndDeletesOnce) {
  Producer producer;
  std::optional x = from_dlpack(ctx, producer.offer());
  producer.values[1] = 9;
  EXPECT_TRUE(identical(*x, reshape(vec({9, 2, 3, 4, 5, 6}), {2, 3})));
  EXPECT_EQ(producer.deleted, 0);
  x.reset();
  EXPECT_EQ(producer.deleted, 1);

  Strides strides{1, 2};
  producer.managed.dl_tensor.strides = strides.begin();
  producer.managed.deleter = nullptr;
  EXPECT_TRUE(holds(from_dlpack(ctx, &producer.managed), {9, 3, 5, 2, 4, 6}));
}

TEST_F(DLPack, AnImportThatIsRefusedIsDeletedToo) {
  const auto refuses = [&](Code code, Words words, void (*spoil)(DLTensor&)) {
    Producer producer;
    spoil(producer.managed.dl_tensor);
    EXPECT_TRUE(fails(code, words, [&] { return from_dlpack(ctx, producer.offer()); }));
    EXPECT_EQ(producer.deleted, 1);
  };
  refuses(Code::unimplemented, {"complex"}, [](DLTensor& t) { t.dtype = {kDLComplex, 64, 1}; });
  refuses(Code::unimplemented, {"4 lanes"}, [](DLTensor& t) { t.dtype.lanes = 4; });
  refuses(Code::not_found, {"GPU:1"}, [](DLTensor& t) { t.device = {kDLCUDA, 1}; });
  refuses(Code::not_found, {"type 8"}, [](DLTensor& t) { t.device = {kDLMetal, 0}; });
  refuses(invalid, {"ndim is 9"}, [](DLTensor& t) { t.ndim = 9; });
  refuses(invalid, {"multiple"}, [](DLTensor& t) { t.byte_offset = 1; });
}

TEST_F(DLPack, AnExportDescribesTheViewAndOutlivesTheContext) {
  DLManagedTensor* managed = to_dlpack(slice(reshape(ctx.arange(60), {6, 10}), 1, 1, 10, 3));
  owner.reset();
  const DLTensor& view = managed->dl_tensor;
  EXPECT_EQ(view.device.device_type, kDLCPU);
  EXPECT_EQ(Dims(view.dtype.code, view.dtype.bits, view.dtype.lanes), Dims(0, 64, 1));
  EXPECT_EQ(Dims(std::span(view.shape, view.shape + view.ndim)), Dims(6, 3));
  EXPECT_EQ(Dims(view.strides[0], view.strides[1], view.byte_offset), Dims(10, 3, 0));
  EXPECT_EQ(static_cast<const std::int64_t*>(view.data)[13], 14);
  managed->deleter(managed);
}

TEST_F(DLPack, EveryDTypeAndViewGoesThereAndBack) {
  for (int number = 0; number <= static_cast<int>(float64); ++number) {
    const Tensor x = astype(ctx.arange(3), static_cast<DType>(number));
    for (const Tensor& view : {x, flip(x, 0), broadcast_to(x, {2, 3}), slice(x, 0, 0, 0),
                               reshape(slice(x, 0, 1, 2), {})}) {
      DLManagedTensor* managed = to_dlpack(view);
      EXPECT_TRUE(view.rank() == 0 || managed->dl_tensor.strides[0] >= 0);
      EXPECT_TRUE(identical(from_dlpack(ctx, managed), view));
    }
  }
}

}  // namespace
}  // namespace rt::test
