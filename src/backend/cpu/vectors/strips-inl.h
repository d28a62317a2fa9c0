#if defined(ISOTRAIN_STRIPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ISOTRAIN_STRIPS_INL_H
#undef ISOTRAIN_STRIPS_INL_H
#else
#define ISOTRAIN_STRIPS_INL_H
#endif

#include "backend/cpu/vectors/chains-inl.h"
#include "backend/cpu/vectors/lookahead-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

// The innermost loops of a large product.

/// The result is computed in strips of rows, a panel of columns at a time.
constexpr int kStripRows = 6;
constexpr int kPanelVectors = kRegisters / 8;
constexpr int64_t kPanelColumns = kPanelVectors * kLanes;

struct Strip {
  std::array<const float*, kStripRows> a;
  std::array<float*, kStripRows> c;
  int64_t a_step;  ///< from one term to the next
  int64_t rows, depth;
  bool accumulate;
};

/// Some columns of the right factor.
struct Panel {
  const float* b;
  int64_t step;  ///< from one term to the next
  int64_t column, columns;
};

/// The terms of one run. `b_step` is a number or a constant.
template <int Rows, int Vectors, class Step>
HWY_INLINE void add_terms(Chains<kLanes, Rows, Vectors>& chains, const Strip& strip, const float* b,
                          Step b_step, Lookahead::Cursor& cursor) {
  constexpr int kRound = 8;
  const std::array a = strip.a;
  const int64_t a_step = strip.a_step;
  int64_t at = 0;
  int64_t left = strip.depth;
  // With a lambda for the step, GCC would keep the chains in memory.
  for (; left >= kRound; left -= kRound) {
    ISOTRAIN_UNROLL
    for (int offset = 0; offset < kRound; ++offset, b += b_step) {
      cursor.ask(offset);
      chains.add([&](int i) { return a[i] + at; }, b);
      at += a_step;
      asm("" : "+r"(at));  // or it keeps each step's offsets, and spills them
      if constexpr (std::integral<Step>) asm("" : "+r"(b));
    }
  }
  for (; left > 0; --left, at += a_step, b += b_step)
    chains.add([&](int i) { return a[i] + at; }, b);
}

/// One run of a whole strip, for the first `count` panels, which are whole and packed. They lie
/// `distance` apart. A call for each would leave the multipliers idle in between.
template <bool kAccumulates>
HWY_NOINLINE HWY_FLATTEN void multiply_whole_panels(const Strip& shared, const float* b,
                                                    int64_t distance, int64_t count,
                                                    Lookahead::Cursor& ahead) {
  const Strip strip = shared;
  Lookahead::Cursor cursor = ahead;
  for (int64_t column = 0; column < count * kPanelColumns; column += kPanelColumns, b += distance) {
    Chains<kLanes, kStripRows, kPanelVectors> chains;
    add_terms(chains, strip, b, std::integral_constant<int64_t, kPanelColumns>(), cursor);
    ISOTRAIN_UNROLL
    for (int i = 0; i < kStripRows; ++i) {
      ISOTRAIN_UNROLL
      for (int j = 0; j < kPanelVectors; ++j) {
        float* c = shared.c[i] + column + j * kLanes;
        store(c, (kAccumulates ? load(c) : zeros()) + chains.sums[i][j]);
      }
    }
  }
  ahead.place = cursor.place;
}

/// One run of any strip, for any one panel.
template <int Rows, int Vectors>
HWY_NOINLINE HWY_FLATTEN void multiply_panel(const Strip& strip, const Panel& panel,
                                             Lookahead::Cursor& ahead) {
  Chains<kLanes, Rows, Vectors> chains;
  Lookahead::Cursor cursor = ahead;
  add_terms(chains, strip, panel.b, panel.step, cursor);
  ahead.place = cursor.place;

  const auto finish = [&](auto value, int64_t last_count) {
    ISOTRAIN_UNROLL
    for (int i = 0; i < Rows; ++i) {
      if (i == Rows - 1 && i == strip.rows) break;
      float* c = strip.c[i] + panel.column;
      ISOTRAIN_UNROLL
      for (int j = 0; j < Vectors; ++j) {
        const int64_t count = j < Vectors - 1 ? kLanes : last_count;
        store(c + j * kLanes, value(c + j * kLanes, count) + chains.sums[i][j], count);
      }
    }
  };
  const auto stored = [](const float* c, int64_t count) { return load(c, count); };
  const auto nothing = [](const float* /*c*/, int64_t /*count*/) { return zeros(); };
  const int64_t last = panel.columns - (Vectors - 1) * kLanes;
  if (last == kLanes) return strip.accumulate ? finish(stored, kLanes) : finish(nothing, kLanes);
  finish([&](const float* c, int64_t count) { return strip.accumulate ? load(c, count) : zeros(); },
         last);
}

template <int Vectors = kPanelVectors>
void multiply_any_panel(const Strip& strip, const Panel& panel, Lookahead::Cursor& ahead) {
  if constexpr (Vectors > 1) {
    if (panel.columns <= (Vectors - 1) * kLanes)
      return multiply_any_panel<Vectors - 1>(strip, panel, ahead);
  }
  if (strip.rows > 4) return multiply_panel<6, Vectors>(strip, panel, ahead);
  if (strip.rows > 2) return multiply_panel<4, Vectors>(strip, panel, ahead);
  multiply_panel<2, Vectors>(strip, panel, ahead);
}

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
