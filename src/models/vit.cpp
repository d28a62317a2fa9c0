#include "models/vit.h"

#include "base/errors.h"
#include "ir/ops/add.h"
#include "ir/ops/attention.h"
#include "ir/ops/bias.h"
#include "ir/ops/conv.h"
#include "ir/ops/dropout.h"
#include "ir/ops/gelu.h"
#include "ir/ops/layer_norm.h"
#include "ir/ops/tokens.h"

namespace isotrain {
namespace {

constexpr int64_t kMostPatches = 1 << 16;

// The slices share the heads, and the MLP's hidden channels. They talk once in each sublayer.

ValueId attention_sublayer(Builder& b, const Vit& vit, const std::string& layer, ValueId x,
                           double drop_path) {
  const Initializer initial = Initializer::normal(vit.initial_deviation);
  const int64_t head_width = vit.width / vit.heads;
  ValueId y = layer_norm(b, layer + ".norm1", x, vit.epsilon);
  y = linear(b, layer + ".attn.qkv", y, {int64_t{3} * vit.width, head_width, 3}, initial);
  if (vit.qkv_bias) y = bias(b, layer + ".attn.qkv", y, 3);
  y = attention(b, y, head_width);
  y = linear(b, layer + ".attn.proj", y, Outputs::replicated(vit.width), initial);
  return add(b, dropout(b, bias(b, layer + ".attn.proj", y), {b.options().dropout, drop_path}), x);
}

ValueId mlp_sublayer(Builder& b, const Vit& vit, const std::string& layer, ValueId x,
                     double drop_path) {
  const Initializer initial = Initializer::normal(vit.initial_deviation);
  ValueId y = layer_norm(b, layer + ".norm2", x, vit.epsilon);
  y = linear(b, layer + ".mlp.fc1", y, Outputs::sharded(vit.mlp_width), initial);
  y = gelu(b, bias(b, layer + ".mlp.fc1", y));
  y = linear(b, layer + ".mlp.fc2", y, Outputs::replicated(vit.width), initial);
  return add(b, dropout(b, bias(b, layer + ".mlp.fc2", y), {b.options().dropout, drop_path}), x);
}

}  // namespace

std::string Vit::describe() const {
  return fmt::format(
      "vit patch={} width={} depth={} heads={} mlp={} qkv_bias={} epsilon={} init={}", patch, width,
      depth, heads, mlp_width, qkv_bias, epsilon, initial_deviation);
}

ValueId Vit::build(Builder& b, ValueId x, int classes) const {
  const Initializer initial = Initializer::normal(initial_deviation);
  x = conv(b, "patch_embed.proj", x, Outputs::replicated(width), {patch, patch, 0}, initial);
  if (const int64_t patches = b.value(x).tiles[0].rows(); patches > kMostPatches) {
    refuse(
        "an image would have {} patches, and the limit is {}; use larger patches or a smaller "
        "--image-size",
        patches, kMostPatches);
  }
  x = embed(b, bias(b, "patch_embed.proj", x), initial);
  x = dropout(b, x, {b.options().dropout});

  for (int i = 0; i < depth; ++i) {
    const std::string layer = fmt::format("blocks.{}", i);
    const double drop_path = b.drop_path_at(i, depth);
    x = attention_sublayer(b, *this, layer, b.begin_block(layer + ".attn", x), drop_path);
    x = mlp_sublayer(b, *this, layer, b.begin_block(layer + ".mlp", x), drop_path);
  }

  // LayerNorm treats each token by itself, so only the one that is used needs it.
  x = layer_norm(b, "norm", first_token(b, b.begin_block("head", x)), epsilon);
  return bias(b, "head", linear(b, "head", x, Outputs::replicated(classes), initial));
}

}  // namespace isotrain
