#pragma once

#include <type_traits>

#include "backend/cuda/packs.cuh"
#include "base/host_device.h"

namespace isotrain::cuda {

// A trip to memory takes so long that each multiprocessor must have some 16 KB under way to use the
// bandwidth. So a thread starts the loads of a group of packs before it looks at any of them.

/// Where the packs of a group lie in a tile: the first, and more at equal steps down or across.
template <int kPacks, int kRowStep, int kColumnStep = 0>
struct Group {
  static constexpr int kSize = kPacks;

  /// Calls `visit(i)` for each that lies within the tile.
  template <class Visit>
  __device__ void for_each(Visit visit) const {
    ISOTRAIN_UNROLL
    for (int i = 0; i < kPacks; ++i) {
      if (i < inside) visit(i);
    }
  }

  __device__ int row_of(int i) const { return row + i * kRowStep; }
  __device__ int column_of(int i) const { return column + i * kColumnStep; }
  /// The index of the first element, in a matrix whose rows have `width` elements.
  __device__ int first(int width) const { return row * width + column; }
  __device__ static int step(int width) { return kRowStep * width + kColumnStep; }

  int row, column;
  int inside = kPacks;  ///< it may be more than there are
};

using OnePack = Group<1, 0>;

/// A group across a row, whose step is known only as the kernel runs.
template <int kPacks>
struct GroupAcross : Group<kPacks, 0> {
  __device__ int column_of(int i) const { return this->column + i * column_step; }
  __device__ int step(int /*width*/) const { return column_step; }

  int column_step;
};

/// A pack that waits in registers. It is kept as words, since the compiler would otherwise take
/// 16-bit elements apart as soon as they are loaded, and so wait for each load.
template <class T, int N>
class Held {
 public:
  __device__ static Held from(const T* memory) {
    Held held;
    held.bits_ = fetch(reinterpret_cast<const Bits*>(memory));
    return held;
  }

  /// Rounds `of(i)` for each element.
  template <class Of>
  __device__ static Held of_each(Of of) {
    Pack<T, N> pack;
    for (int i = 0; i < N; ++i) pack.values[i] = T(of(i));
    Held held;
    held.bits_ = std::bit_cast<Bits>(pack);
    return held;
  }

  __device__ Pack<T, N> pack() const { return std::bit_cast<Pack<T, N>>(bits_); }
  __device__ Floats<N> floats() const { return widened(pack()); }

 private:
  using Bits =
      std::conditional_t<(sizeof(T) * N > 4), Pack<uint32_t, (sizeof(T) * N + 3) / 4>, Pack<T, N>>;
  Bits bits_{};
};

template <class T, int N, class At>
using HeldGroup = std::array<Held<T, N>, At::kSize>;

/// Starts the loads of a group, whose packs are `step` elements apart.
template <int N, class T, class At>
__device__ HeldGroup<T, N, At> fetch_group(const T* first, int64_t step, const At& at) {
  HeldGroup<T, N, At> packs;
  at.for_each([&](int i) { packs[i] = Held<T, N>::from(first + i * step); });
  return packs;
}

/// The same from a tile whose rows have `width` elements.
template <int N, class T, class At>
__device__ HeldGroup<T, N, At> fetch_from_rows(const T* tile, int width, const At& at) {
  return fetch_group<N>(tile + at.first(width), at.step(width), at);
}

}  // namespace isotrain::cuda
