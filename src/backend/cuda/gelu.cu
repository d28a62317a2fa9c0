#include "backend/common/formulas.h"
#include "backend/cuda/columns.cuh"
#include "backend/cuda/kernels.h"
#include "ir/ops/gelu.h"

namespace isotrain::cuda {

namespace {

template <class T, int N>
struct GeluKernel {
  static void run(const Gelu& /*op*/, const Tiles& tiles) {
    const auto width = static_cast<int>(tiles.input(0).c);
    const auto x = tiles.in<T>(0);
    const auto bias = tiles.in<T>(1);
    const Tiled<T> y = tiles.out<T>(0);
    using Rows = Group<4, 1>;
    for_each_group<N, Rows::kSize>(tiles, tiles.input(0), [=] __device__(Rows at) {
      const auto values = fetch_from_rows<N>(x.own(), width, at);
      const Floats<N> shift = bias ? look_up<N>(bias + at.column) : no_term<N>();
      T* const first = y + at.first(width);
      at.for_each([&](int row) {
        const Floats<N> value = values[row].floats();
        store<N>(first + row * width, [&](int i) { return gelu(value[i] + shift[i]); });
      });
    });
  }
};

template <class T, int N>
struct GeluGradientKernel {
  static void run(const GeluGradient& op, const Tiles& tiles) {
    const auto width = static_cast<int>(tiles.input(0).c);
    const auto dy = tiles.in<T>(0);
    const auto x = tiles.in<T>(1);
    const Tiled<T> dx = tiles.out<T>(0);
    if (!op.has_bias) {
      return for_each(tiles, tiles.input(0).elements() / N, [=] __device__(int64_t pack) {
        const Floats<N> above = load<N>(dy + pack * N);
        const Floats<N> value = load<N>(x + pack * N);
        store<N>(dx + pack * N, [&](int i) { return above[i] * gelu_slope(value[i]); });
      });
    }
    const auto bias = tiles.in<T>(2);
    const Tiled<T> dbias = tiles.out<T>(1);
    Workspace workspace = tiles.workspace(op);
    sum_columns<1, N>(
        tiles, workspace,
        [=] __device__(int column, Lane rows, ColumnSums<1, N>& sums) {
          const Floats<N> shift = look_up<N>(bias + column);
          rows.in_groups(column, [&](LaneGroup at) {
            const auto aboves = fetch_from_rows<N>(dy.own(), width, at);
            const auto values = fetch_from_rows<N>(x.own(), width, at);
            T* const first = dx + at.first(width);
            at.for_each([&](int row) {
              const Floats<N> above = aboves[row].floats();
              const Floats<N> value = values[row].floats();
              store<N>(first + row * LaneGroup::step(width), [&](int i) {
                const float gradient = above[i] * gelu_slope(value[i] + shift[i]);
                sums[0][i] += gradient;
                return gradient;
              });
            });
          });
        },
        [=] __device__(int column, std::array<double, 1> sums) {
          dbias[column] = T(static_cast<float>(sums[0]));
        });
  }
};

}  // namespace

void add_gelu(KernelTable& table) {
  table.add(backwards_by_first_input<Gelu, GeluKernel>);
  table.add(backwards_by_first_input<GeluGradient, GeluGradientKernel>);
}

}  // namespace isotrain::cuda
