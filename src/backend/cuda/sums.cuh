#pragma once

#include "backend/cuda/loops.cuh"
#include "base/numerics/wide_sum.h"

namespace isotrain::cuda {

// Exact sums across threads. Integer atomics give one result in any order.

using Word = unsigned long long;

__device__ inline void add_atomically(void* total, Word term) {
  if (term != 0) atomicAdd(static_cast<Word*>(total), term);
}

__device__ inline void add_atomically(WideSum* total, const WideSum& term) {
  const auto words = std::bit_cast<std::array<Word, WideSum::kWords>>(term);
  for (int i = 0; i < WideSum::kWords; ++i)
    add_atomically(reinterpret_cast<Word*>(total) + i, words[i]);
}

/// These add the terms of a whole warp.
__device__ inline void add_atomically(Warp warp, void* total, Word own) {
  const Word sum = Warp::sum(own);
  if (warp.lane == 0) add_atomically(total, sum);
}

__device__ inline void add_atomically(Warp warp, WideSum* total, const WideSum& own) {
  const auto words = std::bit_cast<std::array<Word, WideSum::kWords>>(own);
  for (int i = 0; i < WideSum::kWords; ++i)
    add_atomically(warp, reinterpret_cast<Word*>(total) + i, words[i]);
}

/// A `WideSum` of which each of four neighbouring threads has two words. All four are given each
/// term.
class SharedWideSum {
 public:
  static constexpr int kSharers = WideSum::kWords / 2;

  __device__ explicit SharedWideSum(Warp warp) : warp_(warp) {}

  __device__ void add(double term) {
    for (int i = 0; i < 2; ++i) words_[i] += WideSum::addition_to(first() + i, term);
  }

  __device__ void add_to(WideSum* total) const {
    for (int i = 0; i < 2; ++i)
      add_atomically(reinterpret_cast<Word*>(total) + first() + i, words_[i]);
  }

  /// Adds those of the whole warp.
  __device__ void add_all_to(WideSum* total) {
    for (int distance = kSharers; distance < kWarpSize; distance *= 2) {
      for (Word& word : words_) word += Warp::exchange(word, distance);
    }
    if (warp_.lane < kSharers) add_to(total);
  }

 private:
  __device__ int first() const { return 2 * (warp_.lane % kSharers); }

  Warp warp_;
  std::array<Word, 2> words_{};
};

/// The table's entry for an op whose first input is fp32 values or fixed-point sums.
template <class SumOp, template <class> class Kernel>
void by_sum_type(const SumOp& op, const Call& call) {
  call.tiles.inputs[0].type == DType::F32 ? Kernel<float>::run(op, call)
                                          : Kernel<uint64_t>::run(op, call);
}

}  // namespace isotrain::cuda
