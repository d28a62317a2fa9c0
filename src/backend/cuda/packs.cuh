#pragma once

#include <array>

#include "backend/cuda/platform.cuh"
#include "ir/shape.h"

namespace isotrain::cuda {

// A thread moves 16 bytes of a tile at a time where the rows' length allows, and one element
// otherwise. It computes in fp32.

template <int N>
using Floats = std::array<float, N>;

template <class T, int N>
struct alignas(sizeof(T) * N) Pack {
  T values[N];
};

template <int N, class T>
__device__ Floats<N> load(const T* from) {
  const Pack<T, N> pack = *reinterpret_cast<const Pack<T, N>*>(from);
  Floats<N> values;
  for (int i = 0; i < N; ++i) values[i] = static_cast<float>(pack.values[i]);
  return values;
}

/// A term that may be absent. Adding -0 changes nothing, not even the sign of a zero.
template <int N, class T>
__device__ Floats<N> load_term(const T* tile, int64_t at) {
  if (tile != nullptr) return load<N>(tile + at);
  Floats<N> values;
  for (float& value : values) value = -0.0F;
  return values;
}

/// Stores `of(i)` for each element of a pack.
template <int N, class T, class Of>
__device__ void store(T* to, Of of) {
  Pack<T, N> pack;
  for (int i = 0; i < N; ++i) pack.values[i] = T(of(i));
  *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

template <class T>
__device__ float rounded_to(float value) {
  return static_cast<float>(T(value));
}

/// Calls `Kernel<T>::run` with the T of a float type.
template <template <class> class Kernel, class... Arguments>
void dispatch_type(DType type, const Arguments&... arguments) {
  if (type == DType::BF16) return Kernel<Bf16>::run(arguments...);
  if (type == DType::F16) return Kernel<Fp16>::run(arguments...);
  Kernel<float>::run(arguments...);
}

template <template <class, int> class Kernel>
struct WidestPack {
  template <class T>
  struct Of {
    template <class... Arguments>
    static void run(int64_t length, const Arguments&... arguments) {
      constexpr int kWidest = 16 / sizeof(T);
      length % kWidest == 0 ? Kernel<T, kWidest>::run(arguments...)
                            : Kernel<T, 1>::run(arguments...);
    }
  };
};

/// Calls `Kernel<T, N>::run` with the type of `rows`, and the widest pack that divides a row.
template <template <class, int> class Kernel, class... Arguments>
void dispatch(const Shape& rows, const Arguments&... arguments) {
  dispatch_type<WidestPack<Kernel>::template Of>(rows.type, rows.c, arguments...);
}

/// A tile as one row, for an op that treats all elements alike.
constexpr Shape as_one_row(const Shape& tile) { return flat(tile.elements(), tile.type); }

}  // namespace isotrain::cuda
