#pragma once

#include <array>
#include <bit>

#include "backend/cuda/platform.cuh"
#include "ir/shape.h"

namespace isotrain::cuda {

template <class... Arguments>
void launch(void (*kernel)(Arguments...), dim3 blocks, dim3 threads, void* stream,
            Arguments... arguments) {
  launch_with_shared_memory(kernel, blocks, threads, 0, stream, arguments...);
}

// A thread moves 16 bytes of a tile at a time where the rows' length allows, and one element
// otherwise. It computes in fp32.

template <int N>
using Floats = std::array<float, N>;

template <class T, int N>
struct alignas(sizeof(T) * N) Pack {
  T values[N];
};

template <class T>
__device__ T fetch(const T* from) {
  touch(from, sizeof(T), false);
  return *from;
}

template <class T>
__device__ void put(T* to, const T& value) {
  touch(to, sizeof(T), true);
  *to = value;
}

template <int N, class T>
__device__ Pack<T, N> fetch_pack(const T* from) {
  return fetch(reinterpret_cast<const Pack<T, N>*>(from));
}

template <class T, int N>
__device__ void put_pack(T* to, const Pack<T, N>& pack) {
  if constexpr (sizeof(pack) == 16) {
    touch(to, sizeof(pack), true);
    store_at_once(to, std::bit_cast<std::array<uint32_t, 4>>(pack));
  } else {
    put(reinterpret_cast<Pack<T, N>*>(to), pack);
  }
}

template <class T, int N>
__device__ Floats<N> widened(const Pack<T, N> pack) {
  Floats<N> values;
  for (int i = 0; i < N; ++i) values[i] = static_cast<float>(pack.values[i]);
  return values;
}

template <int N, class T>
__device__ Floats<N> load(const T* from) {
  return widened(fetch_pack<N>(from));
}

/// The same from what has an element for each channel or so, and stays in cache.
template <int N, class T>
__device__ Floats<N> look_up(const T* from) {
  return widened(*reinterpret_cast<const Pack<T, N>*>(from));
}

template <int N>
__device__ Floats<N> filled(float with) {
  Floats<N> values;
  for (float& value : values) value = with;
  return values;
}

/// Stands for a term that is absent. Adding -0 changes nothing, not even the sign of a zero.
template <int N>
__device__ Floats<N> no_term() {
  return filled<N>(-0.0F);
}

/// Stores `of(i)` for each element of a pack.
template <int N, class T, class Of>
__device__ void store(T* to, Of of) {
  Pack<T, N> pack;
  for (int i = 0; i < N; ++i) pack.values[i] = T(of(i));
  put_pack(to, pack);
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

/// Calls `Kernel<T, N>::run` with the type of `rows`, and its `pack_elements`.
template <template <class, int> class Kernel, class... Arguments>
void dispatch(const Shape& rows, const Arguments&... arguments) {
  dispatch_type<WidestPack<Kernel>::template Of>(rows.type, rows.c, arguments...);
}

/// A tile as one row, for an op that treats all elements alike.
constexpr Shape as_one_row(const Shape& tile) { return flat(tile.elements(), tile.type); }

}  // namespace isotrain::cuda
