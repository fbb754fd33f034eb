#pragma once

namespace bench {

/// Registers the cases "executor/...", which no peer competes in.
void add_executor_cases();

}  // namespace bench
