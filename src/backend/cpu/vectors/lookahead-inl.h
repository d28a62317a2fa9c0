#if defined(ISOTRAIN_LOOKAHEAD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ISOTRAIN_LOOKAHEAD_INL_H
#undef ISOTRAIN_LOOKAHEAD_INL_H
#else
#define ISOTRAIN_LOOKAHEAD_INL_H
#endif

#include <bit>
#include <utility>

#include "backend/cpu/product.h"
#include "backend/cpu/vectors/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

/// The cache lines that the next strip needs. They are asked for at an even pace, between the
/// arithmetic of this one: a burst would take all of the core's room for misses.
class Lookahead {
 public:
  struct Cursor {
    /// Before each term of a round of eight. It moves on by at most one pair of lines at a time.
    HWY_INLINE void ask(int term) {
      if (term % kTermsOfPair == 0) {
        pair = std::bit_cast<const char*>(pairs[place >> 16U]);
        place += pace;
        prefetch(pair);
      } else if (term % kTermsOfPair == kTermsOfPair / 2) {
        prefetch(pair + kLineBytes);
      }
    }

    const uintptr_t* pairs;
    uint64_t place, pace;
    const char* pair = nullptr;
  };

  Lookahead() { pairs_[0] = reinterpret_cast<uintptr_t>(this); }

  /// `count` elements from `column` on, of some rows.
  template <class T>
  HWY_INLINE void add(const Rows<T> matrix, int64_t first, int64_t end, int64_t column,
                      int64_t count) {
    const bool is_aligned = (matrix.stride | column) * sizeof(T) % kLineBytes == 0;
    const int64_t each =
        ceil_div(count * int64_t{sizeof(T)} + (is_aligned ? 0 : kLineBytes), kPairBytes);
    int64_t used = end_;
    const hn::FixedTag<uint64_t, kAtOnce> words;
    const auto offsets = hn::ShiftLeft<std::countr_zero<unsigned>(kPairBytes)>(hn::Iota(words, 0));
    for (int64_t row = first; row < end && used + each <= kMostPairs; ++row, used += each) {
      const auto start = reinterpret_cast<uintptr_t>(matrix.row(row) + column);
      // More are written than are kept, so that these are whole vectors.
      for (int64_t pair = 0; pair < each; pair += kAtOnce)
        hn::StoreU(hn::Set(words, start + pair * kPairBytes) + offsets, words,
                   &pairs_[used + pair]);
    }
    end_ = used;
  }

  /// Spreads what has been added over the `terms` that all kernels of a strip take together.
  Cursor take(int64_t terms) {
    const int64_t calls = terms / kTermsOfPair + 1;
    return {pairs_.data(), 0,
            static_cast<uint64_t>((std::min(std::exchange(end_, 0), calls) << 16U) / calls)};
  }

 private:
  static constexpr int kLineBytes = 64;
  static constexpr int kPairBytes = 2 * kLineBytes;
  /// A kernel asks for a pair of lines in so many terms. Wider vectors use up lines faster.
  static constexpr int kTermsOfPair = kLanes == 16 ? 2 : 8;
  static constexpr int kMostPairs = 1024;
  static constexpr int kAtOnce = kLanes / 2;

  std::array<uintptr_t, kMostPairs + kAtOnce> pairs_;
  int64_t end_ = 0;
};

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
