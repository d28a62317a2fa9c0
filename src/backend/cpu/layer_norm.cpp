#include "ir/ops/layer_norm.h"

#include "backend/common/formulas.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/rows.h"

namespace isotrain::cpu {
namespace {

void forward(const LayerNorm& op, const Call& call) {
  const Shape& shape = call.tiles.inputs[0];
  const auto scale = row(call.in(1), 0, shape.c);
  const auto shift = row(call.in(2), 0, shape.c);
  float* saved = call.out(1);
  for (int64_t i = 0; i < shape.rows(); ++i) {
    const auto x = row(call.in(0), i, shape.c);
    const float mean = x.mean();
    const auto inverse =
        static_cast<float>(inverse_deviation((x - mean).square().mean(), op.epsilon));
    row(call.out(0), i, shape.c) = standardize(x, mean, inverse) * scale + shift;
    saved[2 * i] = mean;
    saved[2 * i + 1] = inverse;
  }
}

void gradient(const LayerNormGradient& /*op*/, const Call& call) {
  const Shape& shape = call.tiles.inputs[0];
  const auto scale = row(call.in(2), 0, shape.c);
  const float* saved = call.in(3);
  auto dscale = row(call.out(1), 0, shape.c);
  auto dshift = row(call.out(2), 0, shape.c);
  dscale.setZero();
  dshift.setZero();
  for (int64_t i = 0; i < shape.rows(); ++i) {
    const auto dy = row(call.in(0), i, shape.c);
    const float inverse = saved[2 * i + 1];
    auto normal = row(call.out(0), i, shape.c);  // dx takes its place at the end
    normal = standardize(row(call.in(1), i, shape.c), saved[2 * i], inverse);
    dscale += dy * normal;
    dshift += dy;
    const float mean = (dy * scale).mean();
    const float slope = (dy * scale * normal).mean();
    normal = layer_norm_gradient(dy * scale, normal, mean, slope, inverse);
  }
}

}  // namespace

void add_layer_norm(KernelTable& table) {
  table.add(forward);
  table.add(gradient);
}

}  // namespace isotrain::cpu
