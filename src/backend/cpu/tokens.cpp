#include "ir/ops/tokens.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/kernels.h"

namespace isotrain::cpu {
namespace {

void embed(const Embed& /*op*/, const Call& call) {
  const Shape& shape = call.tiles.outputs[0];
  const TokenPlaces places(call.tiles.inputs[0], call.tiles.inputs[2], shape);
  const float* patch = call.in(0);
  float* y = call.out(0);
  for (int64_t row = 0; row < shape.rows(); ++row, y += shape.c) {
    const auto token = static_cast<int>(row % shape.w);
    const float* x = call.in(1);
    if (token > 0)
      x = token < places.prefix ? call.in(3) + (token - 1) * shape.c
                                : std::exchange(patch, patch + shape.c);
    if (places.position(token) < 0) {
      std::copy_n(x, shape.c, y);
    } else {
      std::transform(x, x + shape.c, call.in(2) + places.position(token) * shape.c, y, std::plus());
    }
  }
}

void embed_gradient(const EmbedGradient& /*op*/, const Call& call) {
  const Shape& shape = call.tiles.inputs[0];
  const TokenPlaces places(call.tiles.outputs[0], call.tiles.outputs[2], shape);
  const int64_t length = shape.w * shape.c;
  const int64_t patches = places.patches * shape.c;
  for (int64_t sample = 0; sample < shape.n; ++sample)
    std::copy_n(call.in(0) + (sample + 1) * length - patches, patches,
                call.out(0) + sample * patches);
  for (int token = 0; token < shape.w; ++token) {
    float* sum = call.out(1);
    if (token > 0)
      sum = token < places.prefix ? call.out(3) + (token - 1) * shape.c
                                  : call.out(2) + places.position(token) * shape.c;
    std::fill_n(sum, shape.c, 0.0F);
    for (int64_t sample = 0; sample < shape.n; ++sample)
      std::transform(sum, sum + shape.c, call.in(0) + sample * length + token * shape.c, sum,
                     std::plus());
  }
  if (places.class_positions > 0) std::copy_n(call.out(1), shape.c, call.out(2));
}

void mean_of_tokens(const MeanOfTokens& op, const Call& call) {
  const Shape& shape = (op.is_gradient ? call.tiles.outputs : call.tiles.inputs)[0];
  const auto count = static_cast<float>(shape.w - op.first);
  std::fill_n(call.out(0), call.tiles.outputs[0].elements(), 0.0F);
  for (int64_t row = 0; row < shape.rows(); ++row) {
    const int64_t mean = row / shape.w * shape.c;
    for (int64_t i = 0; row % shape.w >= op.first && i < shape.c; ++i) {
      if (op.is_gradient) {
        call.out(0)[row * shape.c + i] = call.in(0)[mean + i] / count;
      } else {
        call.out(0)[mean + i] += call.in(0)[row * shape.c + i];
      }
    }
  }
  for (int64_t i = 0; !op.is_gradient && i < shape.n * shape.c; ++i) call.out(0)[i] /= count;
}

void first_token(const FirstToken& /*op*/, const Call& call) {
  const Shape& shape = call.tiles.inputs[0];
  for (int64_t sample = 0; sample < shape.n; ++sample) {
    std::copy_n(call.in(0) + sample * shape.w * shape.c, shape.c, call.out(0) + sample * shape.c);
  }
}

void first_token_gradient(const FirstTokenGradient& /*op*/, const Call& call) {
  const Shape& shape = call.tiles.outputs[0];
  std::fill_n(call.out(0), shape.elements(), 0.0F);
  for (int64_t sample = 0; sample < shape.n; ++sample) {
    std::copy_n(call.in(0) + sample * shape.c, shape.c, call.out(0) + sample * shape.w * shape.c);
  }
}

}  // namespace

void add_tokens(KernelTable& table) {
  table.add(embed);
  table.add(embed_gradient);
  table.add(mean_of_tokens);
  table.add(first_token);
  table.add(first_token_gradient);
}

}  // namespace isotrain::cpu
