#include "ir/ops/tokens.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/kernels.h"

namespace isotrain::cpu {
namespace {

void embed(const AddClassAndPosition& /*op*/, const Call& call) {
  const Shape& shape = call.tiles.outputs[0];
  const TokenIndices indices(call.tiles.inputs[0], call.tiles.inputs[2], shape);
  const float* patch = call.in(0);
  float* y = call.out(0);
  for (int64_t row = 0; row < shape.rows(); ++row, y += shape.c) {
    const auto token = static_cast<int>(row % shape.w);
    const float* x = call.in(1);
    if (token > 0)
      x = token < indices.prefix ? call.in(3) + (token - 1) * shape.c
                                 : std::exchange(patch, patch + shape.c);
    if (indices.position(token) < 0) {
      std::copy_n(x, shape.c, y);
    } else {
      std::transform(x, x + shape.c, call.in(2) + indices.position(token) * shape.c, y,
                     std::plus());
    }
  }
}

void embed_gradient(const AddClassAndPositionGradient& /*op*/, const Call& call) {
  const Shape& shape = call.tiles.inputs[0];
  const TokenIndices indices(call.tiles.outputs[0], call.tiles.outputs[2], shape);
  const int64_t length = shape.w * shape.c;
  const int64_t patches = indices.patches * shape.c;
  for (int64_t sample = 0; sample < shape.n; ++sample)
    std::copy_n(call.in(0) + (sample + 1) * length - patches, patches,
                call.out(0) + sample * patches);
  for (int token = 0; token < shape.w; ++token) {
    float* sum = call.out(1);
    if (token > 0)
      sum = token < indices.prefix ? call.out(3) + (token - 1) * shape.c
                                   : call.out(2) + indices.position(token) * shape.c;
    std::fill_n(sum, shape.c, 0.0F);
    for (int64_t sample = 0; sample < shape.n; ++sample)
      std::transform(sum, sum + shape.c, call.in(0) + sample * length + token * shape.c, sum,
                     std::plus());
  }
  if (indices.class_positions > 0) std::copy_n(call.out(1), shape.c, call.out(2));
}

}  // namespace

void add_tokens(KernelTable& table) {
  table.add(embed);
  table.add(embed_gradient);
}

}  // namespace isotrain::cpu
