#if defined(ISOTRAIN_CHAINS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ISOTRAIN_CHAINS_INL_H
#undef ISOTRAIN_CHAINS_INL_H
#else
#define ISOTRAIN_CHAINS_INL_H
#endif

#include "backend/cpu/vectors/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

/// sum += a x b, rounded once.
template <AnyVector V>
HWY_INLINE void extend(V& sum, V a, V b) {
#if HWY_ARCH_X86 && !HWY_COMPILER_CLANG
  // Given the choice of three forms, GCC moves a loop's sums from register to register.
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = fused(a, b, sum);
#endif
}

/// The same, where `b` is used once. AVX-512 reads it as part of the instruction.
template <AnyVector V>
HWY_INLINE void extend(V& sum, V a, const float& b) {
#if HWY_TARGET == HWY_AVX3 && !HWY_COMPILER_CLANG
  asm("vfmadd231ps %2%{1to%c3%}, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "m"(b), "i"(sizeof(V) / 4));
#else
  extend(sum, a, splat<V>(b));
#endif
}

/// A corner of a matrix product that stays in registers: for each of its elements, one chain of
/// fused multiply-adds from zero.
template <int N, int Rows, int Vectors>
struct Chains {
  HWY_INLINE Chains() {
    ISOTRAIN_UNROLL
    for (int i = 0; i < Rows; ++i) {
      ISOTRAIN_UNROLL
      for (int j = 0; j < Vectors; ++j) sums[i][j] = zeros<N>();
    }
  }

  /// Adds the products of `*left(row)` with the vectors at `right`.
  template <class Left>
  HWY_INLINE void add(Left left, const float* right) {
    Vector<N> factors[Vectors];
    ISOTRAIN_UNROLL
    for (int j = 0; j < Vectors; ++j) factors[j] = load<N>(right + j * N);
    ISOTRAIN_UNROLL
    for (int i = 0; i < Rows; ++i) {
      if constexpr (Vectors == 1) {
        extend(sums[i][0], factors[0], *left(i));
      } else {
        const auto factor = splat<Vector<N>>(*left(i));
        ISOTRAIN_UNROLL
        for (int j = 0; j < Vectors; ++j) extend(sums[i][j], factors[j], factor);
      }
    }
  }

  Vector<N> sums[Rows][Vectors];
};

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
