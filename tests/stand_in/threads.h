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

void require_valid_grid(Extent blocks, unsigned threads);

/// Runs `kernel` for each thread of each block. No thread may wait for others that never come.
void run_grid(Extent blocks, unsigned threads, const std::function<void()>& kernel);

void wait_for_block();
std::uint64_t exchange_in_warp(std::uint64_t value, int distance);

}  // namespace isotrain::stand_in
