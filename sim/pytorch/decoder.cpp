#include "sim/pytorch/decoder.h"

#include "base/errors.h"
#include "ir/autodiff.h"
#include "ir/ops/add.h"
#include "ir/ops/attention.h"
#include "ir/ops/bias.h"
#include "ir/ops/conv.h"
#include "ir/ops/gelu.h"
#include "ir/ops/layer_norm.h"
#include "ir/primitives/gather.h"
#include "ir/primitives/map.h"

namespace isotrain {

namespace {

class MegatronLayers {
 public:
  MegatronLayers(Builder& b, const DecoderConfig& config) : b_(b), c_(config) {}

  ValueId all(ValueId tokens) const {
    const Outputs classes = Outputs::sharded(c_.vocabulary);
    Symbol x = embedding("embedding", {b_, b_.begin_block("embedding", tokens)}, c_.vocabulary,
                         c_.width, classes.unit);
    if (!c_.is_llama) x = x + weight(b_, "positions", x.dims(), {});
    ValueId y = dropout(b_, x, {c_.embedding_dropout});
    for (int i = 0; i < c_.layers; ++i) {
      const std::string layer = fmt::format("layers.{}", i);
      y = mlp(layer, self_attention(layer, b_.begin_block(layer, y)));
    }
    y = layer_norm(b_, "norm", b_.begin_block("head", y), c_.epsilon);
    const ValueId logits = linear(b_, c_.is_tied ? "embedding" : "head", y, classes, {});
    Value loss = b_.like(logits, [](Shape& tile) { tile = flat(1); });
    if (loss.tiles.size() > 1) loss.sharding = Sharding::Partial;
    b_.score(b_.apply(make_op<LibraryOp>(LibraryOp::Kind::CrossEntropy), {logits}, {loss}));
    return logits;
  }

 private:
  ValueId project(const std::string& name, ValueId x, const Outputs& outputs, bool has_bias) const {
    const ValueId y = linear(b_, name, x, outputs, {});
    return has_bias ? bias(b_, name, y) : y;
  }

  ValueId join(const std::string& name, ValueId y, ValueId x, bool has_bias) const {
    y = project(name, y, Outputs::replicated(c_.width), has_bias);
    return add(b_, dropout(b_, y, {c_.residual_dropout}), x);
  }

  ValueId self_attention(const std::string& layer, ValueId x) const {
    const int64_t queries = c_.heads / c_.kv_heads;  // of a group
    const int64_t group = (queries + 2) * c_.head_width;
    const Outputs outputs = c_.is_llama ? Outputs{c_.kv_heads * group, group}
                                        : Outputs{int64_t{3} * c_.width, c_.head_width, 3};
    ValueId y = project(layer + ".qkv", layer_norm(b_, layer + ".norm1", x, c_.epsilon), outputs,
                        c_.has_attention_bias);
    if (c_.is_llama) {
      Value rotated =
          b_.like(y, [&](Shape& tile) { tile.c = tile.c / (queries + 2) * 3 * queries; });
      if (rotated.tiles.size() > 1) rotated.groups = 3;
      y = b_.apply(make_op<LibraryOp>(LibraryOp::Kind::Rotary), {y}, {rotated});
    }
    y = attention(b_, y, c_.head_width, {.is_causal = true, .dropout = c_.attention_dropout});
    return join(layer + ".proj", y, x, c_.has_attention_bias);
  }

  ValueId mlp(const std::string& layer, ValueId x) const {
    const int64_t halves = c_.is_llama ? 2 : 1;
    ValueId y = project(layer + ".fc1", layer_norm(b_, layer + ".norm2", x, c_.epsilon),
                        {halves * c_.mlp_width, halves}, c_.has_mlp_bias);
    y = c_.is_llama ? b_.apply(make_op<LibraryOp>(LibraryOp::Kind::Swiglu), {y},
                               {b_.like(y, [](Shape& tile) { tile.c /= 2; })})
                    : gelu(b_, y);
    return join(layer + ".fc2", y, x, c_.has_mlp_bias);
  }

  Builder& b_;
  const DecoderConfig& c_;
};

}  // namespace

std::string LibraryOp::describe() const {
  return fmt::format("{}{}", std::array{"rotary", "swiglu", "loss"}.at(static_cast<size_t>(kind)),
                     is_gradient ? "_grad" : "");
}

void LibraryOp::differentiate(Backward& backward) const {
  backward.emit(make_op<LibraryOp>(kind, true), {backward.output_gradient(), backward.input(0)},
                {0});
}

Network megatron_decoder(const DecoderConfig& config, int tokens, const GraphOptions& options) {
  if (options.max_tp > config.kv_heads)
    refuse("--tp {} needs a head of keys for each rank, and the model has {}; lower it",
           options.max_tp, config.kv_heads);
  return build_network([&](Builder& b, ValueId x) { return MegatronLayers(b, config).all(x); },
                       flat(tokens), options, Loss::Custom);
}

}  // namespace isotrain
