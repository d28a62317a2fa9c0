#pragma once

#include <algorithm>
#include <bit>

#include "backend/common/kernel_table.h"
#include "backend/cuda/packs.cuh"

namespace isotrain::cuda {

// The three shapes that every kernel has: a thread for each pack, a warp for each row, and sums
// down the columns.

inline constexpr int kThreads = 256;
inline constexpr int kWarpSize = 32;

inline dim3 blocks_for(int64_t threads) {
  return {static_cast<unsigned>(ceil_div(threads, kThreads))};
}

__device__ inline int64_t thread_number() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }

template <class Visit>
__global__ void __launch_bounds__(kThreads) each_kernel(int64_t count, Visit visit) {
  if (thread_number() < count) visit(thread_number());
}

/// Calls `visit(i)` for each i below `count`.
template <class Visit>
void for_each(void* stream, int64_t count, Visit visit) {
  launch(each_kernel<Visit>, blocks_for(count), kThreads, stream, count, visit);
}

template <int N, class Visit>
__global__ void __launch_bounds__(kThreads)
    pack_kernel(int64_t packs, int64_t packs_in_row, Visit visit) {
  if (thread_number() < packs)
    visit(thread_number() / packs_in_row, thread_number() % packs_in_row * N);
}

/// Calls `visit(row, first column)` for each pack of a tile.
template <int N, class Visit>
void for_each_pack(void* stream, const Shape& tile, Visit visit) {
  launch(pack_kernel<N, Visit>, blocks_for(tile.elements() / N), kThreads, stream,
         tile.elements() / N, tile.c / N, visit);
}

/// The 32 threads that share a row. All of them must make each call, and all get its result.
struct Warp {
  int lane;

  template <class T>
  __device__ static T exchange(T value, int distance) {
    return __shfl_xor_sync(0xFFFFFFFFU, value, distance);
  }

  template <class T>
  __device__ static T sum(T value) {
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
      value += exchange(value, distance);
    return value;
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
__global__ void __launch_bounds__(kThreads) row_kernel(int64_t rows, Visit visit) {
  const int64_t row = thread_number() / kWarpSize;
  if (row < rows) visit(row, Warp{static_cast<int>(threadIdx.x % kWarpSize)});
}

/// Calls `visit(row, warp)` in each thread of a row's warp.
template <class Visit>
void for_each_row(void* stream, int64_t rows, Visit visit) {
  launch(row_kernel<Visit>, blocks_for(rows * kWarpSize), kThreads, stream, rows, visit);
}

/// K running sums for each column of a pack.
template <int K, int N>
using ColumnSums = std::array<Floats<N>, K>;

/// A block has `width` packs of a row, and as many runs of rows as its threads allow, with a thread
/// for each lane of a run. It leaves the sum of each run of each of its columns.
template <int K, int N, class AddTerms>
__global__ void __launch_bounds__(kThreads)
    column_kernel(int64_t rows, int64_t columns, int width, float* partial, AddTerms add_terms) {
  __shared__ float shared[K * N][kThreads];
  const int thread = static_cast<int>(threadIdx.x);
  const int lane = thread / width % kColumnLanes;
  const int64_t strips = ceil_div(columns, width * N);
  const int64_t column = (blockIdx.x % strips * width + thread % width) * N;
  const int64_t run = (blockIdx.x / strips * kThreads + thread) / (width * kColumnLanes);
  const int64_t end = column < columns ? std::min(rows, (run + 1) * kRun) : 0;
  ColumnSums<K, N> sums{};
  for (int64_t row = run * kRun + lane; row < end; row += kColumnLanes)
    add_terms(row, column, sums);
  for (int i = 0; i < K * N; ++i) shared[i][thread] = sums[i / N][i % N];
  __syncthreads();

  for (int i = lane; run * kRun < end && i < K * N; i += kColumnLanes) {
    std::array<float, kColumnLanes> lanes;
    for (int other = 0; other < kColumnLanes; ++other)
      lanes[other] = shared[i][thread + (other - lane) * width];
    partial[((column + i % N) * K + i / N) * ceil_div(rows, kRun) + run] = halving_sum(lanes);
  }
}

template <int K, class Finish>
__global__ void __launch_bounds__(kThreads)
    column_end_kernel(int64_t columns, int64_t parts, const float* partial, Finish finish) {
  const int64_t column = thread_number() / kWarpSize;
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  if (column >= columns) return;
  std::array<double, K> sums{};
  for (int k = 0; k < K; ++k) {
    for (int64_t part = lane; part < parts; part += kWarpSize)
      sums[k] += partial[(column * K + k) * parts + part];
    sums[k] = Warp::sum(sums[k]);
  }
  if (lane == 0) finish(column, sums);
}

/// Calls `add_terms(row, first column, ColumnSums&)` once for each pack of a tile, and then
/// `finish(column, K doubles)` for each column. The op must declare `column_sums_workspace`.
template <int K, int N, class AddTerms, class Finish>
void sum_columns(void* stream, const Shape& tile, Workspace& workspace, AddTerms add_terms,
                 Finish finish) {
  static_assert(K <= 2);
  const auto width = static_cast<int>(
      std::min<uint64_t>(std::bit_ceil<uint64_t>(tile.c / N), kThreads / kColumnLanes));
  const int64_t runs = ceil_div(tile.rows(), kRun);
  const int64_t blocks =
      ceil_div(tile.c / N, width) * ceil_div(runs * width * kColumnLanes, kThreads);
  auto* partial = workspace.take<float>(runs * K * tile.c);
  launch(column_kernel<K, N, AddTerms>, static_cast<unsigned>(blocks), kThreads, stream,
         tile.rows(), tile.c, width, partial, add_terms);
  launch(column_end_kernel<K, Finish>, blocks_for(tile.c * kWarpSize), kThreads, stream, tile.c,
         runs, static_cast<const float*>(partial), finish);
}

/// Copies rows of `rows.c` elements, which are `from_stride` and `to_stride` elements apart.
void copy_rows(void* stream, const Shape& rows, const void* from, int64_t from_stride, void* to,
               int64_t to_stride);

/// Rounds fp32 values to the type of `tile`.
void round_floats(void* stream, const Shape& tile, const float* from, void* to);

/// The table's entry for an op without attributes, whose first input sets the type and the pack.
template <class PlainOp, template <class, int> class Kernel>
void by_first_input(const PlainOp& /*op*/, const Call& call) {
  dispatch<Kernel>(call.tiles.inputs[0], call);
}

}  // namespace isotrain::cuda
