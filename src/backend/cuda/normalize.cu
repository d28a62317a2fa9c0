#include "backend/common/formulas.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "ir/ops/normalize.h"

namespace isotrain::cuda {

namespace {

template <class T, int N>
struct NormalizeKernel {
  static void run(const Normalize& op, const Call& call) {
    const Tiles tiles(call);
    const Divisor channels(tiles.input(0).c);
    auto* table = reinterpret_cast<float*>(call.at.workspace);  // one for all tiles
    for (int channel = 0; channel < channels.value(); ++channel) {
      const double mean = op.mean[channel];
      const double deviation = op.stddev[channel];
      for_each(tiles.stream, 256, [=] __device__(int64_t pixel) {
        table[channel * 256 + pixel] = normalized_pixel(static_cast<int>(pixel), mean, deviation);
      });
    }
    const auto pixels = tiles.in<uint8_t>(0);
    const Tiled<T> y = tiles.out<T>(0);
    for_each_pack<N>(tiles, as_one_row(tiles.input(0)), [=] __device__(int /*row*/, int at) {
      const Pack<uint8_t, N> pack = fetch_pack<N>(pixels + at);
      store<N>(y + at, [&](int i) {
        return table[channels.divide(at + i).remainder * 256 + pack.values[i]];
      });
    });
  }
};

void normalize(const Normalize& op, const Call& call) {
  dispatch<NormalizeKernel>(as_one_row(call.tiles.outputs[0]), op, call);
}

}  // namespace

void add_normalize(KernelTable& table) { table.add(normalize); }

}  // namespace isotrain::cuda
