#include "backend/common/averaging.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/long_sums.cuh"
#include "ir/ops/pool.h"

namespace isotrain::cuda {

namespace {

template <class T, int N>
struct MeanForward {
  static void run(const MeanPool& /*op*/, const Tiles& tiles) {
    const auto width = static_cast<int>(tiles.input(0).c);
    const int pixels =
        narrow_count(tiles.input(0).elements()) / width / static_cast<int>(tiles.input(0).n);
    add_up<N>(tiles, tiles.output(0), pixels, static_cast<float>(pixels), tiles.in<T>(0),
              tiles.out<T>(0), RowsOfSample{pixels, width});
  }
};

template <class T, int N>
struct MeanGradient {
  static void run(const MeanPoolGradient& /*op*/, const Tiles& tiles) {
    const Shape& shape = tiles.output(0);
    const auto width = static_cast<int>(shape.c);
    const Divisor pixels(shape.h * shape.w);
    const float share = 1 / static_cast<float>(pixels.value());
    const auto dy = tiles.in<T>(0);
    const Tiled<T> dx = tiles.out<T>(0);
    for_each_pack<N>(tiles, shape, [=] __device__(int pixel, int column) {
      const Floats<N> above = load<N>(dy + (pixels.divide(pixel).quotient * width + column));
      store<N>(dx + (pixel * width + column), [&](int i) { return above[i] * share; });
    });
  }
};

template <class T, int N>
struct Averages {
  static void run(const AveragePool& op, const Tiles& tiles) {
    const Averaging averaging(op, tiles.input(0), tiles.output(0));
    const int width =
        narrow_count(tiles.input(0).elements()) / static_cast<int>(tiles.input(0).rows());
    const auto from = tiles.in<T>(0);
    const Tiled<T> to = tiles.out<T>(0);
    for_each_pack<N>(tiles, tiles.output(0), [=] __device__(int pixel, int column) {
      Floats<N> sum{};
      averaging.for_each_term(pixel, [&](int source, float share) {
        const Floats<N> term = load<N>(from + (source * width + column));
        for (int i = 0; i < N; ++i) sum[i] += term[i] * share;
      });
      store<N>(to + (pixel * width + column), [&](int i) { return sum[i]; });
    });
  }
};

}  // namespace

void add_pool(KernelTable& table) {
  table.add(by_first_input<AveragePool, Averages>);
  table.add(by_first_input<MeanPool, MeanForward>);
  table.add(by_first_input<MeanPoolGradient, MeanGradient>);
}

}  // namespace isotrain::cuda
