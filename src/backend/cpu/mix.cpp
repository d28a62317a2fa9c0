#include "backend/common/mixing.h"
#include "backend/cpu/kernels.h"

namespace isotrain::cpu {
namespace {

void mix_images(const Mix& /*op*/, const Call& call) {
  const Shape& shape = call.tiles.inputs[0];
  const int64_t length = shape.elements() / shape.n;
  const StepControl& control = *call.in<StepControl>(2);
  for (int64_t sample = 0; sample < shape.n; ++sample) {
    const int64_t other = shape.n - 1 - sample;
    const Mixing of_own = call.in<Mixing>(1)[sample];
    const Mixing of_partner = call.in<Mixing>(1)[other];
    const float* own = call.in(0) + sample * length;
    const float* partner = call.in(0) + other * length;
    float* y = call.out(0) + sample * length;
    for (int i = 0, row = 0; row < shape.h; ++row) {
      for (int column = 0; column < shape.w; ++column) {
        for (int channel = 0; channel < shape.c; ++channel, ++i)
          y[i] = mixed(control, of_own, own[i], of_partner, partner[i], row, column, i);
      }
    }
  }
}

}  // namespace

void add_mix(KernelTable& table) { table.add(mix_images); }

}  // namespace isotrain::cpu
