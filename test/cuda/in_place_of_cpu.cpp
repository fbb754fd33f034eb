// Linked in place of support/contexts.cpp, it moves a program of other tests to the GPU.
#include "cuda/contexts.hpp"

namespace rt::test {
namespace {

ContextPtr make_with_gpus(Settings settings, int count) {
  ContextPtr context = make_cuda(
      {.threads = settings.threads, .seed = settings.seed, .device_count = {{"GPU", count}}});
  if (count > 0) static_cast<void>(context->device("GPU"));  // Throws if there is none.
  return context;
}

}  // namespace

ContextPtr make_cpu(Settings settings) { return make_with_gpus(settings, 1); }
ContextPtr make_without_cpu(Settings settings) { return make_cpu(settings); }

const std::vector<Target>& targets() {
  static const std::vector<Target> all{
      {"cpu", [](Settings settings) { return make_with_gpus(settings, 0); }}, {"cuda", make_cpu}};
  return all;
}

}  // namespace rt::test
