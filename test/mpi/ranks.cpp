#include "mpi/ranks.hpp"

#include <cstdint>

namespace rt::test {
namespace {

Tensor reduced(const Tensor& all, Reduce reduce) {
  const Tensor wide = astype(all, widened(all.dtype()));
  switch (reduce) {
    case Reduce::sum: return astype(sum(wide, {0}), all.dtype());
    case Reduce::mean: return astype(sum(wide, {0}) / all.size(0), all.dtype());
    case Reduce::min: return astype(min(wide, {0}), all.dtype());
    default: return astype(max(wide, {0}), all.dtype());
  }
}

Case gathering(int axis) {
  return {detail::join("all_gather along ", axis),
          [=](const Tensor& x, const Communicator& ranks) { return all_gather(x, ranks, axis); },
          [=](const Tensor& all, int /*rank*/) {
            std::vector<Tensor> rows;
            for (int rank = 0; rank < world_size(); ++rank) rows.push_back(row_of(all, rank));
            return concat(rows, axis);
          }};
}

Case scattering(Reduce reduce, int axis) {
  return {detail::join("reduce_scatter by ", reduce, " along ", axis),
          [=](const Tensor& x, const Communicator& ranks) {
            return reduce_scatter(x, ranks, reduce, axis);
          },
          [=](const Tensor& all, int rank) {
            const Tensor whole = reduced(all, reduce);
            const std::int64_t part = whole.size(axis) / world_size();
            return slice(whole, axis, rank * part, (rank + 1) * part);
          }};
}

Case reducing(Reduce reduce) {
  return {detail::join("all_reduce by ", reduce),
          [=](const Tensor& x, const Communicator& ranks) { return all_reduce(x, ranks, reduce); },
          [=](const Tensor& all, int /*rank*/) { return reduced(all, reduce); }};
}

Case broadcasting(int root) {
  return {detail::join("broadcast from ", root),
          [=](const Tensor& x, const Communicator& ranks) { return broadcast(x, ranks, root); },
          [=](const Tensor& all, int /*rank*/) { return row_of(all, root); }};
}

}  // namespace

int world_rank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

int world_size() {
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  return size;
}

void on_each_world(const std::function<void(AbstractContext&, const Communicator&)>& test) {
  on_each_target([&](AbstractContext& ctx) { test(ctx, Communicator(ctx, MPI_COMM_WORLD)); });
}

Tensor inputs_of_all(AbstractContext& context, const Shape& shape, DType dtype) {
  Shape stacked{world_size()};
  for (const std::int64_t each : shape) stacked.push_back(each);
  std::vector<std::int64_t> values;
  for (std::int64_t i = 0; i < stacked.product(); ++i) values.push_back(i * i % 101 % 7 - 3);
  return astype(context.tensor(values, stacked), dtype);
}

Tensor row_of(const Tensor& all, int rank) { return squeeze(slice(all, 0, rank, rank + 1), 0); }

std::vector<Case> cases_for(DType dtype) {
  std::vector cases{gathering(0), gathering(-1), broadcasting(0), broadcasting(world_size() - 1),
                    scattering(Reduce::sum, 1)};
  for (const Reduce reduce : {Reduce::sum, Reduce::mean, Reduce::min, Reduce::max}) {
    if (reduce == Reduce::mean && !is_floating(dtype)) continue;
    cases.push_back(reducing(reduce));
    cases.push_back(scattering(reduce, 0));
  }
  return cases;
}

}  // namespace rt::test
