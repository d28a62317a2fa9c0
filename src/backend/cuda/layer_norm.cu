#include "backend/common/formulas.h"
#include "backend/cuda/columns.cuh"
#include "backend/cuda/kernels.h"
#include "ir/ops/layer_norm.h"

// A team of threads takes a row, in strips. It is a warp or, for a narrow row in 16 bits, a part of
// one. If one strip is the whole row, that stays in registers, and is read only once.

namespace isotrain::cuda {

namespace {

template <int N, int kPacks, bool kWhole>
struct Strips {
  /// One thread's packs of a strip.
  using Share = Group<kPacks, 0, kWarpSize * N>;
  static constexpr int kWidth = kPacks * kWarpSize * N;
  static constexpr bool kIsWholeRow = kWhole;

  /// A team has 2 to this many threads.
  static constexpr int team_bits(int /*width*/) { return 5; }

  /// `member` counts the threads of the team.
  __device__ static Share share(int row, int strip, int member, int width) {
    const int column = strip + member * N;
    return {row, column, (width - column + kWarpSize * N - 1) / (kWarpSize * N)};
  }

  /// Calls `visit(first column)` for each.
  template <class Visit>
  __device__ static void for_each(int width, Visit visit) {
    if constexpr (kWhole) {
      visit(0);
    } else {
      for (int strip = 0; strip < width; strip += kWidth) visit(strip);
    }
  }
};

/// Rows of up to 384 elements, in teams of 4, 8 or 16.
struct NarrowRows : Strips<8, 3, true> {
  using Share = GroupAcross<3>;

  static constexpr int team_bits(int width) { return width <= 96 ? 2 : width <= 192 ? 3 : 4; }

  __device__ static Share share(int row, int /*strip*/, int member, int width) {
    const int bits = team_bits(width);
    return {{row, member * 8, (width / 8 - member + (1 << bits) - 1) >> bits}, 8 << bits};
  }
};

/// A thread's place in its team. Past the tile's last row it has no packs, but still takes part in
/// its warp's exchanges.
template <class InStrips>
struct Team {
  __device__ Team(int thread, int row_width)
      : width(row_width),
        bits(InStrips::team_bits(width)),
        number(thread >> bits),
        member(thread & ((1 << bits) - 1)) {}

  __device__ InStrips::Share share(int row, int rows, int strip) const {
    auto at = InStrips::share(std::min(row, rows - 1), strip, member, width);
    if (row >= rows) at.inside = 0;
    return at;
  }

  __device__ float mean(float term) const {
    return Warp::sum(term, 1 << bits) / static_cast<float>(width);
  }

  int width, bits, number, member;
};

/// Calls `Kernel<T, N, Strips>::run` with the narrowest strip that holds a row: up to 768 or 1024
/// elements. Rows that are wider, or odd in 16 bits, take several.
template <template <class, int, class> class Kernel>
struct ByWidth {
  template <class T>
  struct Of {
    template <class Either>
    static void run(const Either& op, const Tiles& tiles) {
      // In fp32 a thread takes single elements, so that a row has the lanes that it has on the CPU.
      constexpr int kN = sizeof(T) == 4 ? 1 : 8;
      const int64_t width = tiles.input(0).c;
      if (width % kN != 0) return Kernel<T, 1, Strips<1, 8, false>>::run(op, tiles);
      if constexpr (kN == 8) {
        if (width <= 384) return Kernel<T, kN, NarrowRows>::run(op, tiles);
      }
      if (width <= 768) return Kernel<T, kN, Strips<kN, 24 / kN, true>>::run(op, tiles);
      if (width <= 1024) return Kernel<T, kN, Strips<kN, 32 / kN, true>>::run(op, tiles);
      Kernel<T, kN, Strips<kN, kN == 1 ? 8 : 2, false>>::run(op, tiles);
    }
  };

  template <class Either>
  static void run(const Either& op, const Call& call) {
    dispatch_type<Of>(call.tiles.inputs[0].type, op, Tiles(call).backwards());
  }
};

template <class T, int N, class InStrips>
struct NormalizeRows {
  using Share = InStrips::Share;

  static void run(const LayerNorm& op, const Tiles& tiles) {
    const int width =
        narrow_count(tiles.input(0).elements()) / static_cast<int>(tiles.input(0).rows());
    const double epsilon = op.epsilon;
    const Source<T> x = tiles.source<T>(0);
    // A thread reads back only what it has kept itself.
    const Source<T> again = x.again();
    const auto scales = tiles.in<T>(1);
    const auto shifts = tiles.in<T>(2);
    const Tiled<T> y = tiles.out<T>(0);
    const Tiled<float> saved = tiles.out(1);
    const auto rows = static_cast<int>(tiles.input(0).rows());
    const int in_warp = kWarpSize >> InStrips::team_bits(width);
    for_each_row(tiles, ceil_div(rows, in_warp), [=] __device__(int64_t number, Warp warp) {
      const Team<InStrips> team(warp.lane, width);
      const int row = static_cast<int>(number) * in_warp + team.number;
      HeldGroup<T, N, Share> values;
      float sum = 0;
      InStrips::for_each(width, [&](int strip) {
        const Share at = team.share(row, rows, strip);
        values = x.template read<N>(at);
        x.template keep<N>(at, values);
        at.for_each([&](int pack) {
          for (const float value : values[pack].floats()) sum += value;
        });
      });
      // Calls `visit(first column, floats)` for each of the thread's packs.
      const auto once_more = [&](auto visit) {
        InStrips::for_each(width, [&](int strip) {
          const Share at = team.share(row, rows, strip);
          if (!InStrips::kIsWholeRow) values = again.template read<N>(at);
          at.for_each([&](int pack) { visit(at.column_of(pack), values[pack].floats()); });
        });
      };
      const float mean = team.mean(sum);
      float squares = 0;
      once_more([&](int /*column*/, const Floats<N>& pack) {
        for (const float value : pack) squares += (value - mean) * (value - mean);
      });
      const float variance = team.mean(squares);
      const auto inverse = static_cast<float>(inverse_deviation(variance, epsilon));
      T* const result = y + row * width;
      once_more([&](int column, const Floats<N>& value) {
        const Floats<N> scale = look_up<N>(scales + column);
        const Floats<N> shift = look_up<N>(shifts + column);
        store<N>(result + column,
                 [&](int i) { return standardize(value[i], mean, inverse) * scale[i] + shift[i]; });
      });
      if (team.member < 2 && row < rows)
        saved[int64_t{2} * row + team.member] = team.member == 0 ? mean : inverse;
    });
  }
};

template <class T>
struct GradientOperands {
  Source<T> dy;
  Tiled<const T> x, scales;
  Tiled<const float> saved;
  Sink<T> dx;
  int rows, rows_in_run;
};

/// Along a row, the sums or the means of dy times the scale, and of that times the standardized x.
struct RowSums {
  template <class InStrips>
  __device__ RowSums means(const Team<InStrips>& team) const {
    return {team.mean(scaled), team.mean(slope)};
  }

  float scaled, slope;
};

/// A thread's share of a strip of one row.
template <class T, int N, class Share>
class GradientShare {
 public:
  __device__ GradientShare(const GradientOperands<T>& on, Share at)
      : on_(on),
        at_(at),
        above_(on.dy.template start<N>(at)),
        x_(fetch_from_rows<N>(on.x.own(), on.dy.channels, at)),
        moments_(look_up<2>(on.saved + 2 * at.row)) {
    on.dy.template complete<N>(at, above_);
  }

  __device__ void add_to(RowSums& sums) const {
    at_.for_each([&](int pack) {
      const Terms terms = terms_of(pack);
      for (int i = 0; i < N; ++i) {
        sums.scaled += terms.scaled[i];
        sums.slope += terms.scaled[i] * terms.normal[i];
      }
    });
  }

  /// Writes dx, and adds to each pack's sums of dscale and dshift.
  __device__ void finish(RowSums means, std::array<ColumnSums<2, N>, Share::kSize>& sums) const {
    on_.dx.template write<N>(at_, [&](int pack) {
      const Terms terms = terms_of(pack);
      Floats<N> dx;
      for (int i = 0; i < N; ++i) {
        dx[i] = layer_norm_gradient(terms.scaled[i], terms.normal[i], means.scaled, means.slope,
                                    moments_[1]);
        sums[pack][0][i] += terms.above[i] * terms.normal[i];
        sums[pack][1][i] += terms.above[i];
      }
      return dx;
    });
  }

 private:
  /// Of a pack: dy, that times the scale, and the standardized x.
  struct Terms {
    Floats<N> above, scaled, normal;
  };

  __device__ Terms terms_of(int pack) const {
    Terms terms{above_[pack].floats(), look_up<N>(on_.scales + at_.column_of(pack)),
                x_[pack].floats()};
    for (int i = 0; i < N; ++i) {
      terms.scaled[i] *= terms.above[i];
      terms.normal[i] = standardize(terms.normal[i], moments_[0], moments_[1]);
    }
    return terms;
  }

  const GradientOperands<T>& on_;
  Share at_;
  HeldGroup<T, N, Share> above_, x_;
  Floats<2> moments_;
};

/// A block takes a run of rows, and each of its teams a lane of that. It goes down each strip, for
/// dx and for the sums of dscale and dshift at once. Rows of several strips are summed before that.
/// Where the registers allow two blocks on a multiprocessor, one loads while the other computes.
template <class T, int N, class InStrips>
__global__ void __launch_bounds__(kThreads, InStrips::kWidth <= 768 && sizeof(T) == 2 ? 2 : 1)
    layer_norm_gradient_kernel(const GradientOperands<T> on, const RunSums<2> partial) {
  static_assert(kThreads == kWarpSize * kColumnLanes);
  using Share = InStrips::Share;
  __shared__ RowSums row_means[InStrips::kIsWholeRow ? 1 : kRun];
  const auto thread = static_cast<int>(threadIdx.x);
  const int run = block_number(true);
  const int first = run * on.rows_in_run;
  const int width = on.dy.channels;
  const int end = std::min(on.rows, first + on.rows_in_run);
  const Team<InStrips> team(thread, width);
  const auto for_each_own_row = [&](auto visit) {
    const int first_of_warp = first + (thread / kWarpSize * kWarpSize >> team.bits);
    for (int down = 0; first_of_warp + down < end; down += kThreads >> team.bits)
      visit(first + team.number + down);
  };
  const auto read = [&](int row, int strip) {
    return GradientShare<T, N, Share>(on, team.share(row, end, strip));
  };

  if constexpr (!InStrips::kIsWholeRow) {
    for_each_own_row([&](int row) {
      RowSums sums{};
      InStrips::for_each(width, [&](int strip) { read(row, strip).add_to(sums); });
      const RowSums means = sums.means(team);
      if (team.member == 0) row_means[row - first] = means;
    });
    Warp::meet();
  }

  InStrips::for_each(width, [&](int strip) {
    std::array<ColumnSums<2, N>, Share::kSize> sums{};
    for_each_own_row([&](int row) {
      const auto share = read(row, strip);
      if constexpr (InStrips::kIsWholeRow) {
        RowSums own{};
        share.add_to(own);
        share.finish(own.means(team), sums);
      } else {
        share.finish(row_means[row - first], sums);
      }
    });
    // All threads join each pack that the first of them has.
    InStrips::share(0, strip, 0, width).for_each([&](int pack) {
      for (Floats<N>& sum : sums[pack]) Warp::sum_across(sum, 1 << team.bits);
      const int column = InStrips::share(0, strip, team.member, width).column_of(pack);
      __syncthreads();
      partial.join<N>(sums[pack], thread / kWarpSize, kWarpSize, run, column,
                      column < width && thread % kWarpSize == team.member);
    });
  });
}

template <class T>
struct StoreSums {
  __device__ void operator()(int column, std::array<double, 2> sums) const {
    dscale[column] = T(static_cast<float>(sums[0]));
    dshift[column] = T(static_cast<float>(sums[1]));
  }

  Tiled<T> dscale, dshift;
};

template <class T, int N, class InStrips>
struct DifferentiateRows {
  static void run(const LayerNormGradient& op, const Tiles& tiles) {
    const Shape& shape = tiles.input(0);
    const GradientOperands<T> operands{tiles.source<T>(0),
                                       tiles.in<T>(1),
                                       tiles.in<T>(2),
                                       tiles.in(3),
                                       tiles.sink<T>(0),
                                       narrow_count(shape.elements()) / static_cast<int>(shape.c),
                                       static_cast<int>(layer_norm_run(shape))};
    Workspace workspace = tiles.workspace(op);
    const RunSums<2> partial(tiles, shape, workspace, operands.rows_in_run);
    launch(layer_norm_gradient_kernel<T, N, InStrips>, tiles.blocks(partial.runs), kThreads,
           tiles.stream, operands, partial);
    finish_columns(tiles, shape.c, partial, StoreSums<T>{tiles.out<T>(1), tiles.out<T>(2)});
  }
};

}  // namespace

void add_layer_norm(KernelTable& table) {
  table.add(ByWidth<NormalizeRows>::run<LayerNorm>);
  table.add(ByWidth<DifferentiateRows>::run<LayerNormGradient>);
}

}  // namespace isotrain::cuda
