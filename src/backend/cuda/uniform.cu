#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "ir/primitives/uniform.h"

namespace isotrain::cuda {

namespace {

void run_uniform(const Uniform& op, const Call& call) {
  const Tiles tiles(call);
  const Shape& shape = tiles.output(0);
  const int length = narrow_count(shape.elements()) / static_cast<int>(shape.n);
  const int layer = op.layer;
  const auto positions = tiles.in<int32_t>(0);
  const auto control = tiles.in<StepControl>(1);
  const Tiled<float> y = tiles.out(0);
  for_each_pack<1>(tiles, {.n = shape.n, .c = ceil_div(length, 4)},
                   [=] __device__(int sample, int group) {
                     const std::array<float, 4> numbers =
                         Uniform::draw(control[0], layer, positions[sample], group);
                     for (int i = 0; i < 4; ++i) {
                       if (4 * group + i < length)
                         put(y + (sample * length + 4 * group + i), numbers[i]);
                     }
                   });
}

}  // namespace

void add_uniform(KernelTable& table) { table.add(run_uniform); }

}  // namespace isotrain::cuda
