#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "backend/cuda/tiles.cuh"

namespace isotrain::cuda {

// The shapes that most kernels have: a thread for each pack, or a warp for each row.
// Within a tile they count in 32 bits.

inline constexpr int kThreads = 256;
inline constexpr int kWarpSize = 32;

__device__ inline int64_t thread_number() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }

/// A block's place in its tile.
__device__ inline int block_number(bool is_backwards) {
  return static_cast<int>(is_backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
}

template <class Visit>
__global__ void __launch_bounds__(kThreads) each_kernel(int64_t count, const Visit visit) {
  if (thread_number() < count) visit(thread_number());
}

/// Calls `visit(i)` for each i below `count`.
template <class Visit>
void for_each(const Where& where, int64_t count, Visit visit) {
  launch(each_kernel<Visit>, where.blocks(ceil_div(count, kThreads)), kThreads, where.stream, count,
         visit);
}

template <int N, class Visit>
__global__ void __launch_bounds__(kThreads)
    pack_kernel(int packs, Divisor packs_in_row, bool is_backwards, const Visit visit) {
  const int pack = block_number(is_backwards) * kThreads + static_cast<int>(threadIdx.x);
  const auto [row, within] = packs_in_row.divide(pack);
  if (pack < packs) visit(row, within * N);
}

/// Calls `visit(row, first column)` for each pack of a tile.
template <int N, class Visit>
void for_each_pack(const Where& where, const Shape& tile, Visit visit) {
  const int packs = narrow_count(tile.elements()) / N;
  launch(pack_kernel<N, Visit>, where.blocks(ceil_div(packs, kThreads)), kThreads, where.stream,
         packs, Divisor(tile.c / N), where.is_backwards, visit);
}

template <int kRows, class Visit>
struct Grouped {
  __device__ void operator()(int band, int column) const {
    visit(Group<kRows, 1>{band * kRows, column, rows - band * kRows});
  }

  int rows;
  Visit visit;
};

/// Calls `visit(Group)` for each pack of each `kRows` rows of a tile.
template <int N, int kRows, class Visit>
void for_each_group(const Where& where, const Shape& tile, Visit visit) {
  const int rows = narrow_count(tile.elements()) / static_cast<int>(tile.c);
  for_each_pack<N>(where, {.n = ceil_div(rows, kRows), .c = tile.c},
                   Grouped<kRows, Visit>{rows, visit});
}

/// The 32 threads that share a row. All of them must make each call, and all get its result.
struct Warp {
  int lane;

  template <class T>
  __device__ static T exchange(T value, int distance) {
    return __shfl_xor_sync(0xFFFFFFFFU, value, distance);
  }

  /// A bit for each lane.
  __device__ static unsigned vote(bool holds) { return __ballot_sync(0xFFFFFFFFU, holds); }

  /// Over so many neighbouring lanes, a power of two.
  template <class T>
  __device__ static T sum(T value, int lanes = kWarpSize) {
    for (int distance = lanes / 2; distance > 0; distance /= 2) value += exchange(value, distance);
    return value;
  }

  /// Over the lanes that are a multiple of `apart`, a power of two, from each other.
  template <size_t N>
  __device__ static void sum_across(std::array<float, N>& values, int apart) {
    for (int distance = apart; distance < kWarpSize; distance *= 2) {
      for (float& value : values) value += exchange(value, distance);
    }
  }

  template <class T>
  __device__ static T max(T value) {
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      const T other = exchange(value, distance);
      value = other > value ? other : value;
    }
    return value;
  }

  // What the formulas that the CPU shares ask of a team.

  __device__ bool leads() const { return lane == 0; }
  __device__ static void meet() { __syncwarp(); }

  template <class Visit>
  __device__ void for_each(int64_t count, Visit visit) const {
    for (int64_t i = lane; i < count; i += kWarpSize) visit(i);
  }

  template <class Term>
  __device__ auto total(int64_t count, Term term) const {
    decltype(term(0)) own = 0;
    for_each(count, [&](int64_t i) { own += term(i); });
    return sum(own);
  }

  template <class Term>
  __device__ auto largest(int64_t count, Term term) const {
    auto own = term(0);
    for_each(count, [&](int64_t i) { own = std::max(own, term(i)); });
    return max(own);
  }
};

static_assert(kWarpSize == kRowLanes, "a warp sums a row in the order that the CPU keeps");

template <class Visit>
__global__ void __launch_bounds__(kThreads)
    row_kernel(int64_t rows, bool is_backwards, const Visit visit) {
  const int64_t row = (int64_t{block_number(is_backwards)} * kThreads + threadIdx.x) / kWarpSize;
  if (row < rows) visit(row, Warp{static_cast<int>(threadIdx.x % kWarpSize)});
}

/// Calls `visit(row, warp)` in each thread of a row's warp.
template <class Visit>
void for_each_row(const Where& where, int64_t rows, Visit visit) {
  launch(row_kernel<Visit>, where.blocks(ceil_div(rows * kWarpSize, kThreads)), kThreads,
         where.stream, rows, where.is_backwards, visit);
}

/// Copies rows of `rows.c` elements, which are `from_stride` and `to_stride` elements apart.
void copy_rows(const Where& where, const Shape& rows, Tiled<const std::byte> from,
               int64_t from_stride, Tiled<std::byte> to, int64_t to_stride);

/// Rounds fp32 values to the type of `tile`.
void round_floats(const Where& where, const Shape& tile, Tiled<const float> from,
                  Tiled<std::byte> to);

/// The table's entry for an op whose first input sets the type and the pack.
template <class AnyOp, template <class, int> class Kernel>
void by_first_input(const AnyOp& op, const Call& call) {
  dispatch<Kernel>(call.tiles.inputs[0], op, Tiles(call));
}

/// The same for an op that lies between two products.
template <class AnyOp, template <class, int> class Kernel>
void backwards_by_first_input(const AnyOp& op, const Call& call) {
  dispatch<Kernel>(call.tiles.inputs[0], op, Tiles(call).backwards());
}

}  // namespace isotrain::cuda
