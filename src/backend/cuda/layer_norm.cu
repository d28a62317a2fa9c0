#include "backend/common/formulas.h"
#include "backend/cuda/columns.cuh"
#include "backend/cuda/kernels.h"
#include "ir/ops/layer_norm.h"

namespace isotrain::cuda {

namespace {

/// Calls `visit(first column)` for each pack of a row that one thread of its warp takes.
template <int N, class Visit>
__device__ void for_own_packs(Warp warp, int width, Visit visit) {
  for (int column = warp.lane * N; column < width; column += kWarpSize * N) visit(column);
}

template <class T, int N>
struct Forward {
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
    for_each_row(tiles, tiles.input(0).rows(), [=] __device__(int64_t number, Warp warp) {
      const auto row = static_cast<int>(number);
      float sum = 0;
      for_own_packs<N>(warp, width, [&](int c) {
        for (const float value : x.template read_and_keep<N>(row, c)) sum += value;
      });
      const float mean = Warp::sum(sum) / static_cast<float>(width);
      float squares = 0;
      for_own_packs<N>(warp, width, [&](int c) {
        for (const float value : again.template read<N>(row, c))
          squares += (value - mean) * (value - mean);
      });
      const float variance = Warp::sum(squares) / static_cast<float>(width);
      const auto inverse = static_cast<float>(inverse_deviation(variance, epsilon));
      for_own_packs<N>(warp, width, [&](int c) {
        const Floats<N> value = again.template read<N>(row, c);
        const Floats<N> scale = look_up<N>(scales + c);
        const Floats<N> shift = look_up<N>(shifts + c);
        store<N>(y + (row * width + c),
                 [&](int i) { return standardize(value[i], mean, inverse) * scale[i] + shift[i]; });
      });
      if (warp.lane < 2) saved[2 * number + warp.lane] = warp.lane == 0 ? mean : inverse;
    });
  }
};

template <class T, int N>
struct GradientOperands {
  /// Of a pack: dy, that times the scale, and the standardized x.
  struct Terms {
    Floats<N> above, scaled, normal;
  };

  __device__ Terms read(int row, int column) const {
    Terms terms{dy.template read<N>(row, column), look_up<N>(scales + column),
                load<N>(x + (row * dy.channels + column))};
    const Floats<2> moments = look_up<2>(saved + 2 * row);
    for (int i = 0; i < N; ++i) {
      terms.scaled[i] *= terms.above[i];
      terms.normal[i] = standardize(terms.normal[i], moments[0], moments[1]);
    }
    return terms;
  }

  Source<T> dy;
  Tiled<const T> x, scales;
  Tiled<const float> saved;
  Sink<T> dx;
  int rows, rows_in_run;
};

/// A block takes a run of rows, and each of its warps a lane of that. It first sums along the rows.
/// Then it goes down the columns, for dx and for the sums of dscale and dshift at once.
template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    gradient_kernel(const GradientOperands<T, N> on, const RunSums<2> partial) {
  static_assert(kThreads == kWarpSize * kColumnLanes);
  __shared__ float row_means[kRun][2];
  const Warp warp{static_cast<int>(threadIdx.x % kWarpSize)};
  const int lane = static_cast<int>(threadIdx.x / kWarpSize);
  const int run = static_cast<int>(blockIdx.x);
  const int first = run * on.rows_in_run;
  const int width = on.dy.channels;
  const Lane rows{first + lane, std::min(on.rows, first + on.rows_in_run)};

  rows.for_each([&](int row) {
    float mean = 0;
    float slope = 0;
    for_own_packs<N>(warp, width, [&](int column) {
      const auto terms = on.read(row, column);
      for (int i = 0; i < N; ++i) {
        mean += terms.scaled[i];
        slope += terms.scaled[i] * terms.normal[i];
      }
    });
    mean = Warp::sum(mean) / static_cast<float>(width);
    slope = Warp::sum(slope) / static_cast<float>(width);
    if (warp.lane < 2) row_means[row - first][warp.lane] = warp.lane == 0 ? mean : slope;
  });

  for (int strip = 0; strip < width; strip += kWarpSize * N) {
    __syncthreads();
    const int column = strip + warp.lane * N;
    ColumnSums<2, N> sums{};
    (column < width ? rows : Lane{0, 0}).for_each([&](int row) {
      const auto terms = on.read(row, column);
      const float* means = row_means[row - first];
      const float inverse = on.saved[2 * row + 1];
      on.dx.template write<N>(row, column, [&](int i) {
        return layer_norm_gradient(terms.scaled[i], terms.normal[i], means[0], means[1], inverse);
      });
      for (int i = 0; i < N; ++i) {
        sums[0][i] += terms.above[i] * terms.normal[i];
        sums[1][i] += terms.above[i];
      }
    });
    partial.join<N>(sums, lane, kWarpSize, run, column, column < width);
  }
}

template <class T, int N>
struct Gradient {
  static void run(const LayerNormGradient& op, const Tiles& tiles) {
    const Shape& shape = tiles.input(0);
    const GradientOperands<T, N> operands{
        tiles.source<T>(0),
        tiles.in<T>(1),
        tiles.in<T>(2),
        tiles.in(3),
        tiles.sink<T>(0),
        narrow_count(shape.elements()) / static_cast<int>(shape.c),
        static_cast<int>(layer_norm_run(shape.type))};
    Workspace workspace = tiles.workspace(op);
    const RunSums<2> partial(tiles, shape, workspace, operands.rows_in_run);
    launch(gradient_kernel<T, N>, tiles.blocks(partial.runs), kThreads, tiles.stream, operands,
           partial);
    const Tiled<T> dscale = tiles.out<T>(1);
    const Tiled<T> dshift = tiles.out<T>(2);
    finish_columns(tiles, shape.c, partial, [=] __device__(int column, std::array<double, 2> sums) {
      dscale[column] = T(static_cast<float>(sums[0]));
      dshift[column] = T(static_cast<float>(sums[1]));
    });
  }
};

/// In fp32 a thread takes single elements, so that a row has the lanes that it has on the CPU.
template <class Either, template <class, int> class Kernel>
void by_rows(const Either& op, const Call& call) {
  const Shape& rows = call.tiles.inputs[0];
  dispatch<Kernel>(rows.type == DType::F32 ? flat(1) : rows, op, Tiles(call));
}

}  // namespace

void add_layer_norm(KernelTable& table) {
  table.add(by_rows<LayerNorm, Forward>);
  table.add(by_rows<LayerNormGradient, Gradient>);
}

}  // namespace isotrain::cuda
