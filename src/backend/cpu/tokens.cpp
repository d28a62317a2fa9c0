#include "ir/ops/tokens.h"

#include "backend/cpu/kernels.h"

namespace isotrain::cpu {
namespace {

void embed(const Embed& /*op*/, const Call& call) {
  const Shape& shape = call.tiles.outputs[0];
  const int64_t patches = (shape.w - 1) * shape.c;
  const float* first = call.in(1);
  const float* positions = call.in(2);
  for (int64_t sample = 0; sample < shape.n; ++sample) {
    const float* x = call.in(0) + sample * patches;
    float* y = call.out(0) + sample * shape.w * shape.c;
    for (int64_t i = 0; i < shape.c; ++i) y[i] = first[i] + positions[i];
    for (int64_t i = 0; i < patches; ++i) y[shape.c + i] = x[i] + positions[shape.c + i];
  }
}

void embed_gradient(const EmbedGradient& /*op*/, const Call& call) {
  const Shape& shape = call.tiles.inputs[0];
  const int64_t length = shape.w * shape.c;
  const int64_t patches = length - shape.c;
  float* dpositions = call.out(2);
  std::fill_n(dpositions, length, 0.0F);
  for (int64_t sample = 0; sample < shape.n; ++sample) {
    const float* dy = call.in(0) + sample * length;
    std::copy_n(dy + shape.c, patches, call.out(0) + sample * patches);
    for (int64_t i = 0; i < length; ++i) dpositions[i] += dy[i];
  }
  std::copy_n(dpositions, shape.c, call.out(1));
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
  table.add(first_token);
  table.add(first_token_gradient);
}

}  // namespace isotrain::cpu
