#pragma once

namespace emulator {

/// Runs `entry(argument)` as each thread of a grid, one grid at a time. Each warp runs as far ahead
/// as the barriers let it, and every other grid runs backwards, so that a missing barrier shows.
void run_grid(void (*entry)(const void*), const void* argument, unsigned blocks, unsigned threads);

}  // namespace emulator
