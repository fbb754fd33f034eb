// Linked in place of support/contexts.cpp, it compares a worker with the CPU in other tests.
#include "remote/workers.hpp"

namespace rt::test {
namespace {

ContextPtr make_local(Settings settings) {
  return make_remote({.threads = settings.threads, .seed = settings.seed});
}

ContextPtr make_with_worker(Settings settings) {
  static const WorkerProcess worker;
  return make_remote({.seed = settings.seed, .remote = options_for({worker.address})});
}

}  // namespace

ContextPtr make_cpu(Settings settings) { return make_local(settings); }

const std::vector<Target>& targets() {
  static const std::vector<Target> all{{"cpu", make_local}, {"remote", make_with_worker}};
  return all;
}

}  // namespace rt::test
