#if defined(ISOTRAIN_SEVERAL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ISOTRAIN_SEVERAL_INL_H
#undef ISOTRAIN_SEVERAL_INL_H
#else
#define ISOTRAIN_SEVERAL_INL_H
#endif

#include "backend/cpu/vectors/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

/// Vectors that go through a formula side by side. One alone would leave the core waiting for the
/// result of each step of a long formula.
struct Several {
  static constexpr int kCount = 4;

  /// Of `vector(i)`.
  template <class Of>
  HWY_INLINE static Several of(Of vector) {
    return {{vector(0), vector(1), vector(2), vector(3)}};
  }

  Vector<> at[kCount];
};

HWY_INLINE Vector<> member(const Several& x, int i) { return x.at[i]; }
HWY_INLINE Vector<> member(Vector<> x, int /*i*/) { return x; }
HWY_INLINE Vector<> member(float x, int /*i*/) { return splat(x); }

#define ISOTRAIN_SEVERAL(expression) \
  return Several::of([&](int i) __attribute__((always_inline)) { return expression; })

#define ISOTRAIN_OF_SEVERAL(sign)                                 \
  template <class A, class B>                                     \
    requires std::same_as<A, Several> || std::same_as<B, Several> \
  HWY_INLINE Several operator sign(const A& a, const B& b) {      \
    ISOTRAIN_SEVERAL(member(a, i) sign member(b, i));             \
  }
ISOTRAIN_OF_SEVERAL(+)
ISOTRAIN_OF_SEVERAL(-)
ISOTRAIN_OF_SEVERAL(*)
ISOTRAIN_OF_SEVERAL(/)
#undef ISOTRAIN_OF_SEVERAL

HWY_INLINE Several fused(const Several& a, const auto& b, const auto& c) {
  ISOTRAIN_SEVERAL(fused(a.at[i], member(b, i), member(c, i)));
}
HWY_INLINE Several if_below(const Several& x, float bound, const auto& then,
                            const auto& otherwise) {
  ISOTRAIN_SEVERAL(if_below(x.at[i], bound, member(then, i), member(otherwise, i)));
}
HWY_INLINE Several if_above(const Several& x, float bound, const auto& then,
                            const auto& otherwise) {
  ISOTRAIN_SEVERAL(if_above(x.at[i], bound, member(then, i), member(otherwise, i)));
}
HWY_INLINE Several magnitude(const Several& x) { ISOTRAIN_SEVERAL(magnitude(x.at[i])); }
HWY_INLINE Several reciprocal(const Several& x) { ISOTRAIN_SEVERAL(reciprocal(x.at[i])); }
HWY_INLINE Several low_bits_as_exponent(const Several& x) {
  ISOTRAIN_SEVERAL(low_bits_as_exponent(x.at[i]));
}
#undef ISOTRAIN_SEVERAL

/// Stores `formula(input(first, count))` for each vector of a row, through `output(first, count,
/// value)`.
template <class Input, class Formula, class Output>
HWY_INLINE HWY_FLATTEN void map_row(int64_t length, Input input, Formula formula, Output output) {
  int64_t first = 0;
  for (; first + Several::kCount * kLanes <= length; first += Several::kCount * kLanes) {
    const Several values =
        formula(Several::of([&](int i) { return input(first + i * kLanes, kLanes); }));
    ISOTRAIN_UNROLL
    for (int i = 0; i < Several::kCount; ++i) output(first + i * kLanes, kLanes, values.at[i]);
  }
  for (; first < length; first += kLanes)
    output(first, length - first, formula(input(first, length - first)));
}

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
