#pragma once

#include <algorithm>

#include "base/numerics/order.h"

namespace isotrain::cpu {

/// Does alone what the 32 threads of a GPU's `Warp` do together, with the same bits.
struct SingleThread {
  static bool leads() { return true; }
  static void meet() {}

  template <class Visit>
  static void for_each(int64_t count, Visit visit) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) visit(i);
  }

  template <class Term>
  static auto total(int64_t count, Term term) {
    std::array<decltype(term(0)), kRowLanes> lanes{};
    for (int64_t i = 0; i < count; ++i) lanes[i % kRowLanes] += term(i);
    return halving_sum(lanes);
  }

  template <class Term>
  static auto largest(int64_t count, Term term) {
    auto best = term(0);
    for (int64_t i = 1; i < count; ++i) best = std::max(best, term(i));
    return best;
  }
};

}  // namespace isotrain::cpu
