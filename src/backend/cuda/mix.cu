#include "backend/common/mixing.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"

namespace isotrain::cuda {

namespace {

template <class T, int N>
struct MixImages {
  static void run(const Tiles& tiles) {
    const Shape& shape = tiles.input(0);
    const auto samples = static_cast<int>(shape.n);
    const int length = narrow_count(shape.elements()) / samples;
    const Divisor channels(shape.c);
    const Divisor width(shape.w);
    const auto x = tiles.in<T>(0);
    const auto records = tiles.in<std::byte>(1);
    const auto control = tiles.in<std::byte>(2);
    const Tiled<T> y = tiles.out<T>(0);
    for_each_pack<N>(tiles, {.n = samples, .c = length}, [=] __device__(int sample, int at) {
      const int other = samples - 1 - sample;
      const auto* mixings = reinterpret_cast<const Mixing*>(records.own());
      const Floats<N> own = load<N>(x + (sample * length + at));
      const Floats<N> partner = load<N>(x + (other * length + at));
      store<N>(y + (sample * length + at), [&](int i) {
        const auto [row, column] = width.divide(channels.divide(at + i).quotient);
        return mixed(*reinterpret_cast<const StepControl*>(control.own()), mixings[sample], own[i],
                     mixings[other], partner[i], row, column, at + i);
      });
    });
  }
};

void mix_images(const Mix& /*op*/, const Call& call) {
  const Shape& shape = call.tiles.inputs[0];
  dispatch<MixImages>(flat(shape.elements() / shape.n, shape.type), Tiles(call));
}

}  // namespace

void add_mix(KernelTable& table) { table.add(mix_images); }

}  // namespace isotrain::cuda
