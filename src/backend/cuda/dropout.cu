#include "backend/common/dropout_mask.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"

namespace isotrain::cuda {

namespace {

template <class T, int N>
struct Masking {
  static void run(const Dropout& op, const Shape& samples, const Tiles& tiles) {
    constexpr int kGroup = DropoutMask::kGroup;
    const auto length = static_cast<int>(samples.c);
    const DropoutMask mask(op);
    const auto x = tiles.in<T>(0);
    const auto positions = tiles.in<std::int32_t>(1);
    const auto control = tiles.in<StepControl>(2);
    const auto residual = tiles.in<T>(3);
    const Tiled<T> y = tiles.out<T>(0);
    for_each_pack<N>(tiles, samples, [=] __device__(int sample, int element) {
      const int at = sample * length + element;
      const Floats<N> value = load<N>(x + at);
      const Floats<N> skipped = residual ? load<N>(residual + at) : Floats<N>{};
      std::array<float, kGroup> factors{};
      store<N>(y + at, [&](int i) {
        if (i % kGroup == 0)
          factors = mask.factors(control[0], positions[sample], (element + i) / kGroup);
        return value[i] * factors[(N == 1 ? element : i) % kGroup] + skipped[i];
      });
    });
  }
};

void dropout(const Dropout& op, const Call& call) {
  const Shape& shape = call.tiles.inputs[0];
  const Shape samples{.n = shape.n, .c = shape.elements() / shape.n, .type = shape.type};
  dispatch<Masking>(samples, op, samples, Tiles(call));
}

}  // namespace

void add_dropout(KernelTable& table) { table.add(dropout); }

}  // namespace isotrain::cuda
