// Prints the GFLOP/s of one core on nothing but fp32 multiply-adds in its widest vectors.

#include <fmt/format.h>
#include <immintrin.h>

#include <algorithm>

#include "base/clock.h"

namespace {

/// Enough independent sums to hide the latency of two units, and few enough for 16 registers.
constexpr int kChains = 12;
constexpr int kPasses = 1 << 22;
constexpr int kTrials = 20;

// Each returns the floats in its vector. The empty assembly keeps every sum alive, in a register.

[[gnu::target("avx512f")]] int spin_512() {
  __m512 sums[kChains] = {};
  const __m512 half = _mm512_set1_ps(0.5F);
  for (int pass = 0; pass < kPasses; ++pass) {
#pragma GCC unroll 12
    for (__m512& sum : sums) {
      sum = _mm512_fmadd_ps(sum, half, half);
      asm volatile("" : "+v"(sum));
    }
  }
  return 16;
}

[[gnu::target("avx2,fma")]] int spin_256() {
  __m256 sums[kChains] = {};
  const __m256 half = _mm256_set1_ps(0.5F);
  for (int pass = 0; pass < kPasses; ++pass) {
#pragma GCC unroll 12
    for (__m256& sum : sums) {
      sum = _mm256_fmadd_ps(sum, half, half);
      asm volatile("" : "+x"(sum));
    }
  }
  return 8;
}

}  // namespace

int main() {
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const isotrain::Stopwatch watch;
    const int floats = __builtin_cpu_supports("avx512f") ? spin_512() : spin_256();
    best = std::max(best, 2.0 * floats * kChains * kPasses / watch.seconds());
  }
  fmt::print("{:.1f}\n", best / 1e9);
}
