#pragma once

#include <cstdint>
#include <functional>

namespace isotrain::stand_in {

// CUDA's threads, as coroutines on one thread of the host. Each runs until it must wait for others.

struct Extent {
  constexpr Extent(unsigned width = 1, unsigned height = 1, unsigned depth = 1)
      : x(width), y(height), z(depth) {}
  unsigned x, y, z;
};

/// Of the thread that is running.
struct Position {
  Extent thread, block, blocks;
};

inline Position& position() {
  static constinit Position current;
  return current;
}

struct Grid {
  Extent blocks;
  unsigned threads;
  size_t shared_bytes = 0;
};

void require_valid(const Grid& grid);

/// Runs `kernel` for each thread of each block. No thread may wait for others that never come.
void run_grid(const Grid& grid, const std::function<void()>& kernel);

/// As much as the running grid has asked for.
void* dynamic_shared_memory();

void wait_for_block();
void wait_for_warp();

/// With the thread whose number differs in the bits of `distance`, which is 1 to 31.
std::uint64_t exchange_in_warp(std::uint64_t value, int distance);

}  // namespace isotrain::stand_in
