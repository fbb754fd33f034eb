// The smallest rt program. It constructs a context, so it compiles the whole runtime.
#include <rt/rt.hpp>

int main() {  // NOLINT(bugprone-exception-escape)
  rt::Context ctx;
  const rt::Tensor total = ctx.ones({1}) + ctx.ones({1});
  return total.item<float>() == 2 ? 0 : 1;
}
