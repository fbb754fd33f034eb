// The libtorch counterpart of add_with_rt.cpp.
#include <torch/torch.h>

int main() {
  const torch::Tensor total = torch::ones({1}) + torch::ones({1});
  return total.item<float>() == 2 ? 0 : 1;
}
