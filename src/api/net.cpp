#include "isotrain/net.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "ir/ops/add.h"
#include "ir/ops/attention.h"
#include "ir/ops/average_pool.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/bias.h"
#include "ir/ops/channels.h"
#include "ir/ops/conv.h"
#include "ir/ops/convert.h"
#include "ir/ops/dropout.h"
#include "ir/ops/gelu.h"
#include "ir/ops/grouped_conv.h"
#include "ir/ops/layer_norm.h"
#include "ir/ops/multiply.h"
#include "ir/ops/pointwise.h"
#include "ir/ops/pool.h"
#include "ir/ops/rearrange.h"
#include "ir/ops/relu.h"
#include "ir/ops/tokens.h"
#include "models/file/model_graph.h"

namespace isotrain {

namespace {

Outputs outputs_of(const std::string& name, int channels, const LayerOptions& options) {
  if (channels < 1) refuse("{} would have {} outputs; give it at least one", name, channels);
  return options.split ? Outputs::sharded(channels) : Outputs::replicated(channels);
}

ValueId finish_layer(Builder& b, const std::string& name, ValueId y, const LayerOptions& options) {
  if (options.bias) y = bias(b, name, y);
  return options.gelu ? gelu(b, y) : y;
}

double checked_epsilon(const std::string& name, double epsilon) {
  if (!(epsilon > 0)) refuse("{} has an epsilon of {}; make it positive", name, epsilon);
  return epsilon;
}

double checked_rate(double rate) {
  if (rate >= 0 && rate < 1) return rate;
  refuse("{} is no probability of dropping; use one from 0 to below 1", rate);
}

ConvParams checked_window(const std::string& name, const ConvWindow& window) {
  if (window.size < 1 || window.stride < 1 || window.padding < 0 || window.padding >= window.size) {
    refuse(
        "{} has a window of size {}, stride {} and padding {}; make the first two positive, and "
        "the padding less than the size",
        name, window.size, window.stride, window.padding);
  }
  return {window.size, window.stride, window.padding};
}

/// A sample's shape, with the channels of all slices.
Shape logical_shape(const Builder& b, ValueId x) {
  Shape shape = b.value(x).tiles[0];
  shape.c = b.value(x).channels();
  return shape;
}

void require_tokens(const Builder& b, ValueId x, const std::string& user) {
  if (const Shape shape = logical_shape(b, x); shape.h != 1) {
    refuse("{} needs a row of tokens, and gets {}x{} pixels; call embed_tokens first", user,
           shape.h, shape.w);
  }
}

}  // namespace

int Net::record(Builder& builder, int input, const Forward& forward) {
  Net net(builder);
  return forward(net, Activation(convert(builder, builder.begin_block("input", input)))).id_;
}

Activation Net::block(const std::string& name, Activation x) {
  // To convert the input is not worth a block.
  std::vector<Block>& blocks = builder_.graph().blocks;
  if (blocks.size() > 1 || blocks[0].forward.size() > 1)
    return Activation(builder_.begin_block(name, x.id_));
  blocks[0].name = name;
  return x;
}

Activation Net::linear(const std::string& name, Activation x, int outputs,
                       const LayerOptions& options) {
  const ValueId y = isotrain::linear(builder_, name, x.id_, outputs_of(name, outputs, options),
                                     Initializer::by_fan_in(builder_.value(x.id_).channels()));
  return Activation(finish_layer(builder_, name, y, options));
}

Activation Net::conv(const std::string& name, Activation x, int outputs, const ConvWindow& window,
                     const LayerOptions& options) {
  const ConvParams over = checked_window(name, window);
  const ValueId y = isotrain::conv(
      builder_, name, x.id_, outputs_of(name, outputs, options), over,
      Initializer::by_fan_in(builder_.value(x.id_).channels() * window.size * window.size));
  return Activation(finish_layer(builder_, name, y, options));
}

Activation Net::grouped_conv(const std::string& name, Activation x, int groups,
                             const ConvWindow& window) {
  const ConvParams over = checked_window(name, window);
  const int64_t channels = builder_.value(x.id_).channels();
  if (groups < 1 || channels % groups != 0)
    refuse("{} cannot cut {} channels into {} groups; use a divisor", name, channels, groups);
  return Activation(
      isotrain::grouped_conv(builder_, name, x.id_, channels / groups, over,
                             Initializer::by_fan_in(channels / groups * over.size * over.size)));
}

Activation Net::batch_norm(const std::string& name, Activation x, bool relu,
                           std::optional<Activation> residual) {
  if (residual && logical_shape(builder_, residual->id_) != logical_shape(builder_, x.id_)) {
    refuse("{} has a residual of another shape than its input; give them one shape", name);
  }
  x = batch_norm(name, residual ? Activation(builder_.replicated(x.id_)) : x, NormOptions{});
  if (residual) x = add(x, *residual);
  return relu ? this->relu(x) : x;
}

Activation Net::batch_norm(const std::string& name, Activation x, const NormOptions& options) {
  return Activation(
      isotrain::batch_norm(builder_, name, x.id_, checked_epsilon(name, options.epsilon)));
}

Activation Net::layer_norm(const std::string& name, Activation x, double epsilon) {
  return Activation(isotrain::layer_norm(builder_, name, x.id_, checked_epsilon(name, epsilon)));
}

Activation Net::self_attention(const std::string& name, Activation tokens, int heads) {
  require_tokens(builder_, tokens.id_, name);
  const int64_t width = builder_.value(tokens.id_).channels();
  if (heads < 1 || width % heads != 0)
    refuse("{} cannot cut {} channels into {} heads; use a divisor", name, width, heads);
  ValueId y = isotrain::linear(builder_, name + ".qkv", builder_.replicated(tokens.id_),
                               {3 * width, width / heads, 3}, Initializer::by_fan_in(width));
  y = attention(builder_, bias(builder_, name + ".qkv", y, 3), width / heads);
  return linear(name + ".proj", Activation(y), static_cast<int>(width));
}

Activation Net::embed_tokens(Activation patches) {
  return Activation(embed(builder_, patches.id_, Initializer::normal(0.02)));
}

Activation Net::first_token(Activation tokens) {
  require_tokens(builder_, tokens.id_, "first_token");
  return Activation(isotrain::first_token(builder_, tokens.id_));
}

Activation Net::relu(Activation x) { return Activation(isotrain::relu(builder_, x.id_)); }
Activation Net::add(Activation x, Activation y) {
  return Activation(isotrain::add(builder_, x.id_, y.id_));
}

Activation Net::gelu(Activation x) { return Activation(isotrain::gelu(builder_, x.id_)); }

Activation Net::multiply(Activation x, Activation y) {
  return Activation(isotrain::multiply(builder_, x.id_, y.id_));
}

Activation Net::layer_scale(const std::string& name, Activation x, double start) {
  if (!std::isfinite(start)) refuse("{} would start at {}; give a finite number", name, start);
  return Activation(isotrain::layer_scale(builder_, name, x.id_, start));
}

Activation Net::concatenate(const std::vector<Activation>& parts) {
  std::vector<ValueId> ids(parts.size());
  std::ranges::transform(parts, ids.begin(), &Activation::id_);
  return Activation(isotrain::concatenate(builder_, ids));
}

// Replicated in evaluation too, so that the next layer is cut alike in both graphs.
Activation Net::dropout(Activation x, double rate) {
  return Activation(
      isotrain::dropout(builder_, builder_.replicated(x.id_), {.element = checked_rate(rate)}));
}
Activation Net::drop_path(Activation x, double rate) {
  return Activation(
      isotrain::dropout(builder_, builder_.replicated(x.id_), {.path = checked_rate(rate)}));
}

Activation Net::max_pool(Activation x) { return Activation(isotrain::max_pool(builder_, x.id_)); }
Activation Net::max_pool(Activation x, const ConvWindow& window) {
  return Activation(
      isotrain::max_pool(builder_, x.id_, {window.size, window.stride, window.padding}));
}

Activation Net::mean_pool(Activation x) { return Activation(isotrain::mean_pool(builder_, x.id_)); }

Activation Net::average_pool(Activation x, const ConvWindow& window) {
  return Activation(
      isotrain::average_pool(builder_, x.id_, {window.size, window.stride, window.padding}));
}

Activation Net::adaptive_pool(Activation x, int height, int width) {
  return Activation(isotrain::adaptive_pool(builder_, x.id_, height, width));
}

Activation Net::apply(Nonlinearity function, Activation x, float a, float b) {
  return Activation(pointwise(builder_, x.id_, {function, a, b}));
}

Activation Net::flatten(Activation x) { return Activation(isotrain::flatten(builder_, x.id_)); }

Activation Net::reshape(Activation x, int height, int width, int channels) {
  return Activation(rearrange(builder_, x.id_, {1, height, width, channels}));
}

Activation Net::layers(const ModelGraph& graph, Activation x) {
  return Activation(graph.apply(builder_, x.id_));
}

}  // namespace isotrain
