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
  /// A kernel asks for a line after so many terms. Wider vectors use up lines faster.
  static constexpr int kTermsOfLine = kLanes == 16 ? 1 : 4;

  /// It moves on by at most one line a call.
  struct Cursor {
    HWY_INLINE void ask() {
      prefetch(std::bit_cast<const void*>(lines[place >> 16U]));
      place += pace;
    }

    const uintptr_t* lines;
    uint64_t place, pace;
  };

  Lookahead() { lines_[0] = reinterpret_cast<uintptr_t>(this); }

  /// `count` elements from `column` on, of some rows.
  template <class T>
  HWY_INLINE void add(const Rows<T> matrix, int64_t first, int64_t end, int64_t column,
                      int64_t count) {
    const bool is_aligned = (matrix.stride | column) * sizeof(T) % kLineBytes == 0;
    const int64_t each = ceil_div(count * int64_t{sizeof(T)}, kLineBytes) + (is_aligned ? 0 : 1);
    int64_t used = end_;
    const hn::FixedTag<uint64_t, kAtOnce> words;
    const auto offsets = hn::ShiftLeft<std::countr_zero<unsigned>(kLineBytes)>(hn::Iota(words, 0));
    for (int64_t row = first; row < end && used + each <= kMostLines; ++row, used += each) {
      const auto start = reinterpret_cast<uintptr_t>(matrix.row(row) + column);
      // More are written than are kept, so that these are whole vectors.
      for (int64_t line = 0; line < each; line += kAtOnce)
        hn::StoreU(hn::Set(words, start + line * kLineBytes) + offsets, words,
                   &lines_[used + line]);
    }
    end_ = used;
  }

  /// Spreads what has been added over the `terms` that all kernels of a strip take together.
  Cursor take(int64_t terms) {
    const int64_t calls = terms / kTermsOfLine + 1;
    return {lines_.data(), 0,
            static_cast<uint64_t>((std::min(std::exchange(end_, 0), calls) << 16U) / calls)};
  }

 private:
  static constexpr int kLineBytes = 64;
  static constexpr int kMostLines = 2048;
  static constexpr int kAtOnce = kLanes / 2;

  std::array<uintptr_t, kMostLines + kAtOnce> lines_;
  int64_t end_ = 0;
};

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
