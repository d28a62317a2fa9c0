#pragma once

#include "backend/cuda/loops.cuh"

namespace isotrain::cuda {

// Sums down the columns of a tile, in two launches: over each run of rows, and then over the runs.

/// K running sums for each column of a pack.
template <int K, int N>
using ColumnSums = std::array<Floats<N>, K>;

/// Rows that follow each other in a lane.
using LaneGroup = Group<4, kColumnLanes>;

/// The rows that one thread takes: a lane of a run.
struct Lane {
  /// Calls `visit(At)`, so that the groups cover the pack at `column` of each row.
  template <class At = LaneGroup, class Visit>
  __device__ void in_groups(int column, Visit visit) const {
    for (int row = first; row < end; row += At::kSize * kColumnLanes)
      visit(At{row, column, (end - row + kColumnLanes - 1) / kColumnLanes});
  }

  int first, end;
};

/// The sums of each run of each column, in the workspace.
template <int K>
struct RunSums {
  RunSums(const Tiles& tiles, const Shape& tile, Workspace& workspace, int64_t rows_in_run)
      : runs(static_cast<int>(ceil_div(tile.rows(), rows_in_run))),
        sums(tiles.take(workspace, runs * tile.c * K)) {
    static_assert(K <= 2);
  }

  /// Joins a run's lanes, whose threads are `width` apart. All threads of a block must call it.
  template <int N>
  __device__ void join(const ColumnSums<K, N>& own, int lane, int width, int run, int column,
                       bool is_inside) const {
    __shared__ float shared[K * N][kThreads];
    const int thread = static_cast<int>(threadIdx.x);
    for (int i = 0; i < K * N; ++i) shared[i][thread] = own[i / N][i % N];
    __syncthreads();
    for (int i = lane; is_inside && i < K * N; i += kColumnLanes) {
      std::array<float, kColumnLanes> lanes;
      for (int other = 0; other < kColumnLanes; ++other)
        lanes[other] = shared[i][thread + (other - lane) * width];
      sums[((column + i % N) * K + i / N) * runs + run] = halving_sum(lanes);
    }
  }

  int runs;
  Tiled<float> sums;
};

/// A block has 2^`width_bits` packs of a row, and as many runs of rows as its threads allow.
template <int K, int N, class AddTerms>
__global__ void __launch_bounds__(kThreads)
    column_kernel(int rows, int columns, int width_bits, Divisor strips, bool is_backwards,
                  const RunSums<K> partial, const AddTerms add_terms) {
  const int thread = static_cast<int>(threadIdx.x);
  const int width = 1 << width_bits;
  const int lane = (thread >> width_bits) % kColumnLanes;
  const auto [band, strip] = strips.divide(block_number(is_backwards));
  const int column = (strip * width + (thread & (width - 1))) * N;
  const int run = ((band * kThreads + thread) >> width_bits) / kColumnLanes;
  const bool is_inside = column < columns && run < partial.runs;
  ColumnSums<K, N> sums{};
  constexpr int kRows = kRun;
  if (is_inside)
    add_terms(column, Lane{run * kRows + lane, std::min(rows, (run + 1) * kRows)}, sums);
  partial.template join<N>(sums, lane, width, run, column, is_inside);
}

template <int K, class Finish>
__global__ void __launch_bounds__(kThreads)
    column_end_kernel(int columns, const RunSums<K> partial, const Finish finish) {
  const auto column = static_cast<int>(thread_number() / kWarpSize);
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  if (column >= columns) return;
  std::array<double, K> sums{};
  for (int k = 0; k < K; ++k) {
    for (int run = lane; run < partial.runs; run += kWarpSize)
      sums[k] += partial.sums[(column * K + k) * partial.runs + run];
    sums[k] = Warp::sum(sums[k]);
  }
  if (lane == 0) finish(column, sums);
}

/// Calls `finish(column, K doubles)` for each column.
template <int K, class Finish>
void finish_columns(const Where& where, int64_t columns, const RunSums<K>& partial, Finish finish) {
  launch(column_end_kernel<K, Finish>, where.blocks(ceil_div(columns * kWarpSize, kThreads)),
         kThreads, where.stream, static_cast<int>(columns), partial, finish);
}

/// Calls `add_terms(first column, Lane, ColumnSums&)` so that the lanes cover each pack of the
/// first input's shape once, and then finishes the columns. The op must declare
/// `column_sums_workspace`.
template <int K, int N, class AddTerms, class Finish>
void sum_columns(const Tiles& tiles, Workspace& workspace, AddTerms add_terms, Finish finish) {
  const Shape& tile = tiles.input(0);
  const int columns = narrow_count(tile.elements()) / static_cast<int>(tile.rows());
  const auto width =
      std::min<unsigned>(std::bit_ceil<unsigned>(columns / N), kThreads / kColumnLanes);
  const RunSums<K> partial(tiles, tile, workspace, kRun);
  const int64_t strips = ceil_div(columns / N, width);
  launch(column_kernel<K, N, AddTerms>,
         tiles.blocks(strips * ceil_div(int64_t{partial.runs} * width * kColumnLanes, kThreads)),
         kThreads, tiles.stream, static_cast<int>(tile.rows()), columns, std::countr_zero(width),
         Divisor(strips), tiles.is_backwards, partial, add_terms);
  finish_columns(tiles, columns, partial, finish);
}

}  // namespace isotrain::cuda
