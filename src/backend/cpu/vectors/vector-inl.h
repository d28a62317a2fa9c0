#if defined(ISOTRAIN_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ISOTRAIN_VECTOR_INL_H
#undef ISOTRAIN_VECTOR_INL_H
#else
#define ISOTRAIN_VECTOR_INL_H
#endif

// Highway compiles a source that includes <hwy/foreach_target.h> once for each instruction set, and
// with it the headers of this folder. All sets give the same bits.

#include <hwy/highway.h>

#include <algorithm>
#include <concepts>

#include "backend/common/formulas.h"
#include "base/numerics/order.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr int kLanes = HWY_LANES(float);
inline constexpr int kRegisters = HWY_TARGET == HWY_AVX2 ? 16 : 32;

template <int N>
using Lanes = hn::FixedTag<float, N>;
template <int N = kLanes>
using Vector = hn::Vec<Lanes<N>>;

template <class V>
concept AnyVector = requires(V vector) { vector.raw; };

template <int N = kLanes>
HWY_INLINE Vector<N> zeros() {
  return hn::Zero(Lanes<N>());
}

/// A vector as it is, or a number in every lane.
template <AnyVector V = Vector<>, class X>
HWY_INLINE V splat(X value) {
  if constexpr (AnyVector<X>) {
    return value;
  } else {
    return hn::Set(hn::DFromV<V>(), value);
  }
}

template <int N = kLanes>
HWY_INLINE Vector<N> load(const float* from) {
  return hn::LoadU(Lanes<N>(), from);
}

template <AnyVector V>
HWY_INLINE void store(float* to, V value) {
  hn::StoreU(value, hn::DFromV<V>(), to);
}

/// The first `count` floats, or all that a vector holds, and zeros after them.
HWY_INLINE Vector<> load(const float* from, int64_t count) {
  if (count >= kLanes) return load(from);
#if HWY_MEM_OPS_MIGHT_FAULT
  std::array<float, kLanes> values{};
  std::copy_n(from, count, values.begin());
  return load(values.data());
#else
  return hn::MaskedLoad(hn::FirstN(Lanes<kLanes>(), count), Lanes<kLanes>(), from);
#endif
}

HWY_INLINE void store(float* to, Vector<> value, int64_t count) {
  if (count >= kLanes) return store(to, value);
#if HWY_MEM_OPS_MIGHT_FAULT
  std::array<float, kLanes> values;
  store(values.data(), value);
  std::copy_n(values.begin(), count, to);
#else
  hn::BlendedStore(value, hn::FirstN(Lanes<kLanes>(), count), Lanes<kLanes>(), to);
#endif
}

/// Calls `visit(first, count)` for each vector of `length` floats.
template <class Visit>
HWY_INLINE HWY_FLATTEN void for_each_vector(int64_t length, Visit visit) {
  int64_t first = 0;
  for (; first + kLanes <= length; first += kLanes) visit(first, int64_t{kLanes});
  if (first < length) visit(first, length - first);
}

/// Asks for the line at `address`, as far as the first-level cache. On a Zen 5, a line that is
/// asked only into the second often does not arrive.
HWY_INLINE void prefetch(const void* address) { __builtin_prefetch(address, 0, 3); }

#define ISOTRAIN_WITH_NUMBERS(sign)          \
  template <AnyVector V>                     \
  HWY_INLINE V operator sign(V a, float b) { \
    return a sign splat<V>(b);               \
  }                                          \
  template <AnyVector V>                     \
  HWY_INLINE V operator sign(float a, V b) { \
    return splat<V>(a) sign b;               \
  }
ISOTRAIN_WITH_NUMBERS(+)
ISOTRAIN_WITH_NUMBERS(-)
ISOTRAIN_WITH_NUMBERS(*)
ISOTRAIN_WITH_NUMBERS(/)
#undef ISOTRAIN_WITH_NUMBERS

/// a x b + c, rounded once.
template <AnyVector V>
HWY_INLINE V fused(V a, auto b, auto c) {
  static_assert(HWY_NATIVE_FMA, "the order of operations needs a fused multiply-add");
  return hn::MulAdd(a, splat<V>(b), splat<V>(c));
}

template <AnyVector V>
HWY_INLINE V if_below(V x, float bound, auto then, auto otherwise) {
  return hn::IfThenElse(hn::Lt(x, splat<V>(bound)), splat<V>(then), splat<V>(otherwise));
}

template <AnyVector V>
HWY_INLINE V if_above(V x, float bound, auto then, auto otherwise) {
  return hn::IfThenElse(hn::Gt(x, splat<V>(bound)), splat<V>(then), splat<V>(otherwise));
}

HWY_INLINE Vector<> magnitude(Vector<> x) { return hn::Abs(x); }

HWY_INLINE Vector<> reciprocal(Vector<> x) { return 1.0F / x; }

HWY_INLINE Vector<> low_bits_as_exponent(Vector<> x) {
  const hn::RebindToUnsigned<Lanes<kLanes>> words;
  return hn::BitCast(Lanes<kLanes>(), hn::ShiftLeft<23>(hn::BitCast(words, x)));
}

#include "base/numerics/lanewise.inc"

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
