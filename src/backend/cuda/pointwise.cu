#include "backend/common/curves.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"

namespace isotrain::cuda {

namespace {

template <class T, int N>
struct Follow {
  static void run(const Pointwise& op, const Tiles& tiles) {
    const Curve curve = op.curve;
    const auto first = tiles.in<T>(0);
    const auto second = tiles.in<T>(1);
    const Tiled<T> result = tiles.out<T>(0);
    for_each(tiles, tiles.input(0).elements() / N, [=] __device__(int64_t pack) {
      const Floats<N> above = load<N>(first + pack * N);
      const Floats<N> x = second ? load<N>(second + pack * N) : above;
      store<N>(result + pack * N, [&](int i) {
        const CurvePoint point = point_on(curve, x[i]);
        return second ? above[i] * point.slope : point.value;
      });
    });
  }
};

void follow(const Pointwise& op, const Call& call) {
  dispatch<Follow>(as_one_row(call.tiles.inputs[0]), op, Tiles(call));
}

}  // namespace

void add_pointwise(KernelTable& table) { table.add(follow); }

}  // namespace isotrain::cuda
