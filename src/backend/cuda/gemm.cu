#include "backend/common/formulas.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"

// A matrix product in the order of base/numerics/order.h. Threads go across the outputs, and each
// keeps the chains of its own.

namespace isotrain::cuda {

namespace {

/// A factor, as lines along the depth: the rows of a, or the columns of b.
struct Factor {
  const float* data;
  int64_t lines, line_stride, term_stride, batch_stride;
};

struct Runs {
  constexpr int64_t of_segment() const { return ceil_div(segment, kRun); }
  constexpr int64_t count() const {
    return depth / segment * of_segment() + ceil_div(depth % segment, kRun);
  }

  int64_t depth, segment;
};

struct Output {
  float* data;
  int64_t stride, batch_stride;
  float scale;
  bool accumulate;
};

/// A launch takes `runs` runs from `first_run` on, or if they are split, each of them by itself and
/// as one more of the batch.
struct Problem {
  Factor a, b;
  Output c;
  Runs all_runs;
  int first_run, runs;
  bool split;
  int side_by_side;
};

/// The terms that a block has in shared memory. They lie in one run.
struct Stage {
  __device__ Stage(const Runs& runs, int run)
      : depth(static_cast<int>(runs.depth)),
        segment(static_cast<int>(runs.segment)),
        segment_end(run / static_cast<int>(runs.of_segment()) * segment + segment),
        term(segment_end - segment + run % static_cast<int>(runs.of_segment()) * int{kRun}) {
    start_run();
  }

  /// Returns whether the run has ended.
  __device__ bool advance(int step) {
    term += step;
    if (term < run_end) return false;
    term = run_end;
    if (term == segment_end) segment_end += segment;
    start_run();
    return true;
  }

  __device__ void start_run() {
    run_end = std::min(term + int{kRun}, std::min(segment_end, depth));
  }

  int depth, segment, segment_end;
  int term, run_end = 0;
};

/// A block's 16 x 16 threads each compute kPacks x kPacks squares of 4 x 4 outputs.
template <int kPacks>
struct Tiling {
  static constexpr int kSide = 64 * kPacks;
  static constexpr int kStep = 4 * kThreads / kSide;  ///< so that a thread fetches four of each

  /// From one term of a line to the next. The padding spreads their stores over the banks.
  static constexpr int kPitch = kSide + 4;

  struct alignas(16) Shared {
    float terms[kStep * kPitch];
  };
};

/// Moves four elements of a factor's tile, which lie side by side, from global memory to registers,
/// and from there to shared memory. They are one load if the factor is `kInPacks`.
template <int kPacks, bool kInPacks>
class Fetcher {
 public:
  using Tiles = Tiling<kPacks>;

  __device__ Fetcher(const Factor& factor, int64_t batch, int64_t first_line)
      : along_lines_(factor.term_stride != 1) {
    const int first = 4 * static_cast<int>(threadIdx.x);
    const int line = along_lines_ ? first % Tiles::kSide : first / Tiles::kStep;
    term_ = along_lines_ ? first / Tiles::kSide : first % Tiles::kStep;
    place_ = term_ * Tiles::kPitch + line;
    lines_left_ =
        static_cast<int>(std::min<int64_t>(factor.lines - first_line, Tiles::kSide)) - line;
    first_ = factor.data + batch * factor.batch_stride + (first_line + line) * factor.line_stride +
             term_ * factor.term_stride;
  }

  /// Terms beyond the run, and lines beyond the matrix, are zeros.
  __device__ void fetch(const Factor& factor, const Stage& stage) {
    const int terms_left = stage.run_end - stage.term - term_;
    const float* const from = first_ + stage.term * factor.term_stride;
    const bool has_any = terms_left > 0 && lines_left_ > 0;
    values_ = {};
    if constexpr (kInPacks) {
      if (has_any) values_ = fetch_pack<4>(from);
    } else {
      ISOTRAIN_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (has_any && i < (along_lines_ ? lines_left_ : terms_left)) values_.values[i] = from[i];
      }
    }
  }

  __device__ void put(Tiles::Shared& tile) const {
    float* const to = &tile.terms[place_];
    if (along_lines_) {
      *reinterpret_cast<Pack<float, 4>*>(to) = values_;
      return;
    }
    ISOTRAIN_UNROLL
    for (int i = 0; i < 4; ++i) to[i * Tiles::kPitch] = values_.values[i];
  }

 private:
  bool along_lines_;
  int term_, place_, lines_left_;
  const float* first_;
  Pack<float, 4> values_{};
};

/// A thread's outputs.
template <int kPacks>
class Sums {
 public:
  using Tiles = Tiling<kPacks>;

  /// Calls `visit(row in the tile, column in it, total)` for each.
  template <class Visit>
  __device__ void for_each_total(Visit visit) {
    for_each_output([&](int i, int j) {
      visit(first_row() + place(i), first_column() + place(j), totals_[i][j]);
    });
  }

  __device__ void extend_chains(const Tiles::Shared& a, const Tiles::Shared& b) {
    ISOTRAIN_UNROLL
    for (int k = 0; k < Tiles::kStep; ++k) {
      Floats<4> left[kPacks], right[kPacks];
      ISOTRAIN_UNROLL
      for (int pack = 0; pack < kPacks; ++pack) {
        left[pack] = load<4>(&a.terms[k * Tiles::kPitch + first_row() + place(4 * pack)]);
        right[pack] = load<4>(&b.terms[k * Tiles::kPitch + first_column() + place(4 * pack)]);
      }
      for_each_output([&](int i, int j) {
        chains_[i][j] = fused(left[i / 4][i % 4], right[j / 4][j % 4], chains_[i][j]);
      });
    }
  }

  __device__ void close_run() {
    for_each_output([&](int i, int j) {
      totals_[i][j] += chains_[i][j];
      chains_[i][j] = 0;
    });
  }

 private:
  static constexpr int kOwn = 4 * kPacks;

  __device__ static int first_row() { return static_cast<int>(threadIdx.x) / 16 * 4; }
  __device__ static int first_column() { return static_cast<int>(threadIdx.x) % 16 * 4; }
  static constexpr int place(int own) { return own / 4 * 64 + own % 4; }

  template <class Visit>
  __device__ static void for_each_output(Visit visit) {
    ISOTRAIN_UNROLL
    for (int i = 0; i < kOwn; ++i) {
      ISOTRAIN_UNROLL
      for (int j = 0; j < kOwn; ++j) visit(i, j);
    }
  }

  float chains_[kOwn][kOwn] = {};
  float totals_[kOwn][kOwn] = {};
};

/// While the block multiplies one stage, it fetches the next, into the other half of its memory.
template <int kPacks, bool kInPacks>
__global__ void __launch_bounds__(kThreads) gemm_kernel(Problem p) {
  using Tiles = Tiling<kPacks>;
  __shared__ typename Tiles::Shared a_tiles[2], b_tiles[2];
  const auto across = static_cast<unsigned>(ceil_div(p.b.lines, Tiles::kSide));
  const auto down = static_cast<unsigned>(ceil_div(p.a.lines, Tiles::kSide));
  const int64_t first_column = int64_t{blockIdx.x % across} * Tiles::kSide;
  const int64_t first_row = int64_t{blockIdx.x / across % down} * Tiles::kSide;
  const auto result = static_cast<int>(blockIdx.x / across / down);
  const int batch = p.split ? result / p.runs : result;

  Sums<kPacks> sums;
  const auto for_each_in_c = [&](auto visit) {
    float* c = p.c.data + result * p.c.batch_stride + first_row * p.c.stride + first_column;
    sums.for_each_total([&](int row, int column, float& total) {
      if (first_row + row < p.a.lines && first_column + column < p.b.lines)
        visit(c[row * p.c.stride + column], total);
    });
  };
  if (p.c.accumulate) for_each_in_c([](float stored, float& total) { total = stored; });

  Fetcher<kPacks, kInPacks> a(p.a, batch, first_row), b(p.b, batch, first_column);
  Stage stage(p.all_runs, p.first_run + (p.split ? result % p.runs : 0));
  a.fetch(p.a, stage);
  b.fetch(p.b, stage);
  for (int half = 0, runs_left = p.split ? 1 : p.runs; runs_left > 0; half = 1 - half) {
    a.put(a_tiles[half]);
    b.put(b_tiles[half]);
    const bool ends_run = stage.advance(Tiles::kStep);
    runs_left -= ends_run ? 1 : 0;
    if (runs_left > 0) {
      a.fetch(p.a, stage);
      b.fetch(p.b, stage);
    }
    // ptxas moves no load past a barrier. Were this earlier, it would sink them below the products.
    __syncthreads();
    sums.extend_chains(a_tiles[half], b_tiles[half]);
    if (ends_run) sums.close_run();
  }
  for_each_in_c([&](float& stored, float total) { stored = total * p.c.scale; });
}

/// About two for each multiprocessor of a large GPU. No choice that follows from it changes a bit.
constexpr int64_t kEnoughBlocks = 256;

int64_t tiles_of(const Problem& p, int side) {
  return ceil_div(p.a.lines, side) * ceil_div(p.b.lines, side);
}

/// Whether each four elements that a `Fetcher` takes are aligned, and all inside or all outside.
bool lies_in_packs(const Factor& factor, const Runs& runs) {
  const int64_t all = factor.term_stride != 1 ? factor.term_stride | factor.lines
                                              : factor.line_stride | runs.depth | runs.segment;
  return (all | factor.batch_stride) % 4 == 0 &&
         reinterpret_cast<std::uintptr_t>(factor.data) % 16 == 0;
}

template <int kPacks>
void launch_tiles(const Problem& p, int64_t results, void* stream) {
  const bool in_packs = lies_in_packs(p.a, p.all_runs) && lies_in_packs(p.b, p.all_runs);
  launch(in_packs ? gemm_kernel<kPacks, true> : gemm_kernel<kPacks, false>,
         static_cast<unsigned>(tiles_of(p, Tiling<kPacks>::kSide) * results), kThreads, stream, p);
}

void launch_gemm(const Problem& p, int64_t results, void* stream) {
  const bool large = std::min(p.a.lines, p.b.lines) > Tiling<1>::kSide &&
                     2 * tiles_of(p, Tiling<2>::kSide) * results * p.side_by_side >= kEnoughBlocks;
  large ? launch_tiles<2>(p, results, stream) : launch_tiles<1>(p, results, stream);
}

/// Adds the sums of `runs` runs to c, in their order.
void add_runs(void* stream, const Problem& p, int64_t batch, const float* sums, int64_t runs,
              Output c) {
  const int64_t columns = p.b.lines;
  const int64_t elements = p.a.lines * columns;
  for_each(stream, batch * elements, [=] __device__(int64_t i) {
    const int64_t at = i % elements;
    float& stored = c.data[i / elements * c.batch_stride + at / columns * c.stride + at % columns];
    float total = c.accumulate ? stored : 0;
    for (int64_t run = 0; run < runs; ++run)
      total += sums[(i / elements * runs + run) * elements + at];
    stored = total * c.scale;
  });
}

/// Gives each run blocks of its own, for a result that is too small to occupy the GPU.
void launch_split(const Problem& whole, int64_t batch, int at_once, float* sums, void* stream) {
  for (int first = 0; first < whole.runs; first += at_once) {
    Problem part = whole;
    part.c = {sums, whole.b.lines, whole.a.lines * whole.b.lines, 1, false};
    part.first_run = first;
    part.runs = std::min(at_once, whole.runs - first);
    part.split = true;
    launch_gemm(part, batch * part.runs, stream);
    Output c = whole.c;
    c.accumulate = c.accumulate || first > 0;
    if (first + part.runs < whole.runs) c.scale = 1;
    add_runs(stream, whole, batch, sums, part.runs, c);
  }
}

Factor lines_of(const Matrix& matrix, int64_t lines, bool are_rows) {
  const bool lie_whole = are_rows != matrix.transposed;
  return {nullptr, lines, lie_whole ? matrix.stride : 1, lie_whole ? 1 : matrix.stride,
          matrix.batch_stride};
}

}  // namespace

Gemm ordered_gemm(const GemmShape& shape, int side_by_side) {
  const Runs runs{shape.depth, shape.segment > 0 ? shape.segment : shape.depth};
  const Problem unbound{
      lines_of(shape.a, shape.rows, true),
      lines_of(shape.b, shape.columns, false),
      {nullptr, shape.c.stride, shape.c.batch_stride, shape.scale, shape.accumulate},
      runs,
      0,
      static_cast<int>(runs.count()),
      false,
      side_by_side};
  const int64_t batch = shape.batch;
  const auto at_once = static_cast<int>(std::min(
      runs.count(), shape.workspace_bytes / flat(batch * shape.rows * shape.columns).bytes()));
  const bool splits =
      at_once > 2 && 2 * batch * side_by_side * tiles_of(unbound, Tiling<1>::kSide) < kEnoughBlocks;
  return [=](const void* a, const void* b, void* c, void* workspace, void* stream) {
    Problem problem = unbound;
    problem.a.data = static_cast<const float*>(a);
    problem.b.data = static_cast<const float*>(b);
    problem.c.data = static_cast<float*>(c);
    if (splits)
      return launch_split(problem, batch, at_once, static_cast<float*>(workspace), stream);
    launch_gemm(problem, batch, stream);
  };
}

}  // namespace isotrain::cuda
