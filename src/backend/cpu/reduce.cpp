#include "ir/primitives/reduce.h"

#include "backend/cpu/kernels.h"
#include "base/numerics/order.h"

namespace isotrain::cpu {

namespace {

float sum_of_row(const float* x, int64_t length) {
  std::array<float, kRowLanes> lanes{};
  int64_t first = 0;
  for (; first + kRowLanes <= length; first += kRowLanes) {
    for (int i = 0; i < kRowLanes; ++i) lanes[i] += x[first + i];
  }
  for (int64_t i = 0; first + i < length; ++i) lanes[i] += x[first + i];
  return halving_sum(lanes);
}

float max_of_row(const float* x, int64_t length) {
  float best = -std::numeric_limits<float>::infinity();
#pragma omp simd reduction(max : best)
  for (int64_t i = 0; i < length; ++i) best = std::max(best, Reduce::ordered(x[i]));
  return best;
}

void reduce(const Reduce& op, const Call& call) {
  const auto [outer, length, inner] = Reduce::Extents(call.tiles);
  const int64_t width = inner;
  const bool sums = op.kind == Reduce::Kind::Sum;
  const float* x = call.in(0);
  for (float* y = call.out(0); y < call.out(0) + outer * inner; y += inner, x += length * inner) {
    if (inner == 1) {
      *y = sums ? sum_of_row(x, length) : max_of_row(x, length);
      continue;
    }
    std::fill_n(y, inner, sums ? 0 : -std::numeric_limits<float>::infinity());
    for (const float* row = x; row < x + length * inner; row += inner) {
      if (sums) {
#pragma omp simd
        for (int64_t i = 0; i < width; ++i) y[i] += row[i];
      } else {
        for (int64_t i = 0; i < width; ++i) y[i] = std::max(y[i], Reduce::ordered(row[i]));
      }
    }
  }
}

}  // namespace

void add_reduce(KernelTable& table) { table.add(reduce); }

}  // namespace isotrain::cpu
