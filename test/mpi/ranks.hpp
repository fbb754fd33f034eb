#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include <rt/mpi.hpp>

#include "support/each_way.hpp"

namespace rt::test {

using mpi::Communicator;
using mpi::Reduce;

constexpr std::array every_dtype{bool_,  int8,   int16,   int32,    int64,   uint8,  uint16,
                                 uint32, uint64, float16, bfloat16, float32, float64};

int world_rank();
int world_size();

/// A fixture with the default context, and every rank.
class OnWorld : public OnCpu {
 protected:
  Communicator world{ctx, MPI_COMM_WORLD};
  int rank = world.rank();
  int size = world.size();
};

/// `on_each_target`, with every rank.
void on_each_world(const std::function<void(AbstractContext&, const Communicator&)>& test);

/// The input of every rank, along a first axis: small integers that differ between the ranks.
Tensor inputs_of_all(AbstractContext& context, const Shape& shape, DType dtype);
Tensor row_of(const Tensor& all, int rank);

/// A collective, and what one process computes for a rank from the inputs of all.
struct Case {
  std::string name;
  std::function<Tensor(const Tensor& own, const Communicator&)> run;
  std::function<Tensor(const Tensor& all, int rank)> expect;
};

/// Each collective in each form that a dtype allows. They take a matrix whose sizes the number of
/// ranks divides.
std::vector<Case> cases_for(DType dtype);

}  // namespace rt::test
