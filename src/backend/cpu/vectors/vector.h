#pragma once

#include "backend/cpu/vectors/outside.h"

// The including file sets ISOTRAIN_LANES, and ISOTRAIN_VECTORS to a namespace of its own.

namespace isotrain::cpu::ISOTRAIN_VECTORS {

inline constexpr int kLanes = ISOTRAIN_LANES;

template <int N>
struct VectorTypes {
  using Floats [[gnu::vector_size(4 * N)]] = float;
  using Unaligned [[gnu::vector_size(4 * N), gnu::aligned(4), gnu::may_alias]] = float;
  using Words [[gnu::vector_size(4 * N)]] = uint32_t;
};

template <int N = kLanes>
using Vector = VectorTypes<N>::Floats;

template <int N = kLanes>
Vector<N> load(const float* from) {
  return *reinterpret_cast<const VectorTypes<N>::Unaligned*>(from);
}

template <class V>
void store(float* to, V value) {
  *reinterpret_cast<VectorTypes<sizeof(V) / 4>::Unaligned*>(to) = value;
}

/// The first `count` floats, or all that a vector holds, and zeros after them.
inline Vector<> load_some(const float* from, int64_t count) {
  if (count >= kLanes) return load(from);
  Vector<> value{};
  for (int64_t i = 0; i < count; ++i) value[i] = from[i];
  return value;
}

inline void store_some(float* to, Vector<> value, int64_t count) {
  if (count >= kLanes) return store(to, value);
  for (int64_t i = 0; i < count; ++i) to[i] = value[i];
}

/// Asks for the line at `address` to be brought into the second-level cache.
inline void prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

/// `value` in every lane. Subtracting zero keeps the sign of a zero, so it costs nothing.
template <class V = Vector<>>
V splat(float value) {
  return value - V{};
}

/// a x b + c, rounded once. `b` and `c` may be numbers.
template <class V, class B, class C>
V fused(V a, B b, C c) {
  const V factor = b - V{};
  V sum = c - V{};
#if defined(__x86_64__) && !defined(__clang__)
  // Given the choice of three forms, GCC moves a loop's sums from register to register.
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(factor));
#else
  for (size_t i = 0; i < sizeof(V) / 4; ++i) sum[i] = std::fma(a[i], factor[i], sum[i]);
#endif
  return sum;
}

/// The same, where `b` is used once. AVX-512 reads it as part of the instruction.
template <class V>
V fused_from_memory(V a, const float& b, V c) {
#if ISOTRAIN_LANES == 16
  asm("vfmadd231ps %2%{1to%c3%}, %1, %0" : "+v"(c) : "v"(a), "m"(b), "i"(sizeof(V) / 4));
  return c;
#else
  return fused(a, b, c);
#endif
}

/// By Horner's rule, from the highest power's coefficient down.
template <class... Lower>
Vector<> polynomial(Vector<> x, float highest, Lower... lower) {
  Vector<> sum = splat(highest);
  ((sum = fused(sum, x, lower)), ...);
  return sum;
}

/// e^x for x up to 88, within 2 units in the last place. It is 0 below -60, so that no product of
/// it becomes a denormal, which is slow. A NaN stays one.
inline Vector<> exponential(Vector<> x) {
  using Words = VectorTypes<kLanes>::Words;
  constexpr float kShifter = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits
  constexpr float kLn2 = std::numbers::ln2_v<float>;
  const Vector<> shifted = fused(x, std::numbers::log2e_v<float>, kShifter);
  const Vector<> halvings = kShifter - shifted;
  const Vector<> rest =
      fused(halvings, static_cast<float>(std::numbers::ln2 - kLn2), fused(halvings, kLn2, x));
  // A minimax fit on [-ln 2 / 2, ln 2 / 2], with a relative error of 3e-9.
  const Vector<> mantissa = polynomial(rest, 0.0013814567F, 0.008368738F, 0.04166839F, 0.16666521F,
                                       0.49999994F, 1.0F, 1.0F);
  const auto power = reinterpret_cast<Vector<>>((reinterpret_cast<Words>(shifted) + 127U) << 23U);
  return x < -60.0F ? Vector<>{} : mantissa * power;
}

}  // namespace isotrain::cpu::ISOTRAIN_VECTORS
