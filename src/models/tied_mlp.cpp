#include "models/tied_mlp.h"

#include <cmath>

#include "base/errors.h"
#include "ir/ops/add.h"
#include "ir/ops/bias.h"
#include "ir/ops/conv.h"
#include "ir/ops/dropout.h"
#include "ir/ops/gelu.h"
#include "ir/ops/layer_norm.h"

namespace isotrain {

namespace {

constexpr int kLayers = 2;
constexpr int kApplications = 4;

}  // namespace

std::string TiedMlp::describe() const {
  return fmt::format("tied_mlp width={} hidden={}", width, hidden_width);
}

ValueId TiedMlp::build(Builder& b, ValueId x, int classes) const {
  const Shape image = b.value(x).tiles[0];
  if (image.h != image.w) {
    refuse("tied_mlp needs square images, and these are {}x{}; add --image-size", image.h, image.w);
  }
  x = conv(b, "stem", x, Outputs::replicated(width), {image.h, image.h, 0},
           Initializer::by_fan_in(image.elements()));
  x = bias(b, "stem", x);
  for (int i = 0; i < kApplications; ++i) {
    const std::string layer = fmt::format("layers.{}", i % kLayers);
    x = b.begin_block(fmt::format("{}/{}", layer, i / kLayers + 1), x);
    ValueId y = layer_norm(b, layer + ".norm", x, 1e-5);
    y = linear(b, layer + ".fc1", y, Outputs::sharded(hidden_width), Initializer::by_fan_in(width));
    y = gelu(b, bias(b, layer + ".fc1", y));
    y = linear(b, layer + ".fc2", y, Outputs::replicated(width),
               Initializer::by_fan_in(hidden_width));
    y = bias(b, layer + ".fc2", y);
    x = add(b, dropout(b, y, {b.options().dropout, b.drop_path_at(i, kApplications)}), x);
  }
  x = linear(b, "head", b.begin_block("head", x), Outputs::replicated(classes),
             Initializer::by_fan_in(width));
  return bias(b, "head", x);
}

}  // namespace isotrain
