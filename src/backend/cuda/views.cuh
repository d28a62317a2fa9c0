#pragma once

#include "backend/cuda/divisor.h"
#include "backend/cuda/groups.cuh"
#include "ir/ops/batched.h"

namespace isotrain::cuda {

// A kernel's operands, as its threads see them.

/// Points into the tile of the block that uses it. Null for an absent operand.
template <class T>
struct Tiled {
  Tiled(T* only = nullptr, int64_t to_next_grain = 0, int64_t to_next_slice = 0)
      : first(only), grain_stride(to_next_grain), slice_stride(to_next_slice) {}

  explicit constexpr operator bool() const { return first != nullptr; }
  __device__ T* own() const {
    return first + (blockIdx.y * grain_stride + blockIdx.z * slice_stride);
  }
  __device__ T* operator+(int64_t at) const { return own() + at; }
  __device__ T& operator[](int64_t at) const { return own()[at]; }

  Tiled<const T> read_only() const { return {first, grain_stride, slice_stride}; }
  Tiled from(int64_t at) const { return {first + at, grain_stride, slice_stride}; }

  T* first;
  int64_t grain_stride, slice_stride;
};

/// Where a group lies, in a tile whose channels may be in several parts. A group that goes across
/// must stay within one.
struct Parts {
  template <class At>
  __device__ int64_t first(const At& at) const {
    const auto [part, within] = width.divide(at.column);
    return part * stride + (at.row * width.value() + within);
  }

  Divisor width;
  int64_t stride = 0;
};

/// An input that is read through its `FusedOperand`. A kernel with several inputs starts them all
/// before it completes any.
template <class T>
struct Source {
  explicit constexpr operator bool() const { return static_cast<bool>(terms[0]); }

  /// Starts the loads of the first term.
  template <int N, class At>
  __device__ HeldGroup<T, N, At> start(const At& at) const {
    return term<N>(0, at);
  }

  /// Adds all else to that, with one more trip to memory for each term or pair of them.
  template <int N, class At>
  __device__ void complete(const At& at, HeldGroup<T, N, At>& sum) const {
    if (terms[1]) add<N, At>(sum, term<N>(1, at));
    if (terms[2]) {
      HeldGroup<T, N, At> right = term<N>(2, at);
      add<N, At>(right, term<N>(3, at));
      add<N, At>(sum, right);
    }
    if (!bias && !addend) return;
    HeldGroup<T, N, At> last;
    last.fill(Held<T, N>::of_each([](int /*element*/) { return -0.0F; }));
    if (addend) last = fetch_from_rows<N>(addend.own(), channels, at);
    at.for_each([&](int i) {
      const Floats<N> value = sum[i].floats();
      const Floats<N> shift = bias ? look_up<N>(bias + at.column_of(i)) : no_term<N>();
      const Floats<N> other = last[i].floats();
      sum[i] = Held<T, N>::of_each([&](int k) { return value[k] + shift[k] + other[k]; });
    });
  }

  template <int N, class At>
  __device__ HeldGroup<T, N, At> read(const At& at) const {
    HeldGroup<T, N, At> sum = start<N>(at);
    complete<N>(at, sum);
    return sum;
  }

  /// A load for the first pass, which visits each pack once.
  template <int N, class At>
  __device__ void keep(const At& at, const HeldGroup<T, N, At>& sum) const {
    if (!kept) return;
    T* const first = kept + at.first(channels);
    at.for_each([&](int i) { put_pack(first + i * at.step(channels), sum[i].pack()); });
  }

  /// The source that later passes read.
  Source again() const { return kept ? plain(kept.read_only(), channels) : *this; }

  static Source plain(Tiled<const T> tile, int64_t width) {
    Source source;
    source.terms[0] = tile;
    source.channels = static_cast<int>(width);
    source.parts.width = Divisor(width);
    return source;
  }

  template <int N, class At>
  __device__ HeldGroup<T, N, At> term(int number, const At& at) const {
    return fetch_group<N>(terms[number] + parts.first(at), at.step(parts.width.value()), at);
  }

  template <int N, class At>
  __device__ static void add(HeldGroup<T, N, At>& sum, const HeldGroup<T, N, At>& more) {
    ISOTRAIN_UNROLL
    for (int i = 0; i < At::kSize; ++i) {
      const Floats<N> left = sum[i].floats();
      const Floats<N> right = more[i].floats();
      sum[i] = Held<T, N>::of_each([&](int k) { return left[k] + right[k]; });
    }
  }

  std::array<Tiled<const T>, kMostViewedTerms> terms;
  Parts parts;
  int channels = 0;
  Tiled<const T> bias, addend;
  Tiled<T> kept;
};

/// An output that is written through its `FusedOperand`.
template <class T>
struct Sink {
  explicit constexpr operator bool() const { return static_cast<bool>(tile); }

  /// `of(i)` gives the floats of each pack of the group.
  template <int N, class At, class Of>
  __device__ void write(const At& at, Of of) const {
    const int64_t first = parts.first(at);
    const int step = at.step(parts.width.value());
    HeldGroup<T, N, At> others;
    if (addend) others = fetch_group<N>(addend + first, step, at);
    at.for_each([&](int i) {
      Floats<N> value = of(i);
      if (addend) {
        const Floats<N> other = others[i].floats();
        for (int k = 0; k < N; ++k) value[k] = rounded_to<T>(value[k]) + other[k];
      }
      store<N>(tile + first + i * step, [&](int k) { return value[k]; });
    });
  }

  /// Reads what has been stored, for a destination without an addend.
  Source<T> read_back(int64_t channels) const {
    Source<T> source = Source<T>::plain(tile.read_only(), channels);
    source.parts = parts;
    return source;
  }

  Tiled<T> tile;
  Parts parts;
  Tiled<const T> addend;
};

}  // namespace isotrain::cuda
