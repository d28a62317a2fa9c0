#include "isotrain/net.h"

#include <algorithm>
#include <cmath>

#include "api/definition.h"
#include "base/errors.h"
#include "config/cli/json_text.h"
#include "ir/ops/add.h"
#include "ir/ops/attention.h"
#include "ir/ops/average_pool.h"
#include "ir/ops/bias.h"
#include "ir/ops/conv.h"
#include "ir/ops/convert.h"
#include "ir/ops/tokens.h"
#include "ir/primitives/map.h"
#include "ir/primitives/views.h"
#include "models/file/model_graph.h"

namespace isotrain {

namespace {

using Json = nlohmann::json;

Json window_keys(const ConvWindow& window, Json more = Json::object()) {
  more.update({{"size", window.size}, {"stride", window.stride}, {"padding", window.padding}});
  return more;
}

Json product_keys(const std::string& name, int outputs, const LayerOptions& options) {
  Json keys{{"outputs", outputs}};
  if (options.bias) keys["bias"] = name + ".bias";
  if (options.split) keys["split"] = true;
  return keys;
}

void require_tokens(const Builder& b, ValueId x, const std::string& user) {
  if (const Shape shape = b.value(x).whole(); shape.h != 1) {
    refuse("{} needs a row of tokens, and gets {}x{} pixels; call embed_tokens first", user,
           shape.h, shape.w);
  }
}

}  // namespace

Network NetAccess::build(const ModelDefinition& model, const GraphOptions& options) {
  const auto forward = [&](Builder& b, ValueId input) {
    Net net(b);
    return model.forward(net, Activation(convert(b, b.begin_block("input", input)))).id_;
  };
  Objective objective(model.loss);
  objective.target = {1, model.target.height, model.target.width, model.target.channels};
  objective.custom = [&](Builder& b, ValueId output, ValueId target) {
    Net net(b);
    return model.custom_loss(net, Activation(cast({b, output}, DType::F32)), Activation(target))
        .id_;
  };
  GraphOptions own = options;
  own.labels_each_place = model.loss == Loss::CrossEntropy && model.labels_each_place;
  own.weighs_classes = !model.class_weights.empty();
  return build_network(forward, {1, model.input.height, model.input.width, model.input.channels},
                       own, objective);
}

Activation Net::block(const std::string& name, Activation x) {
  return block(name, std::vector{x})[0];
}

std::vector<Activation> Net::block(const std::string& name,
                                   const std::vector<Activation>& passing) {
  // To convert the input is not worth a block.
  std::vector<Block>& blocks = builder_.graph().blocks;
  if (blocks.size() == 1 && blocks[0].forward.size() == 1) {
    blocks[0].name = name;
    return passing;
  }
  std::vector<ValueId> ids(passing.size());
  std::ranges::transform(passing, ids.begin(), &Activation::id_);
  std::vector<Activation> passed = passing;
  for (size_t i = 0; const ValueId id : builder_.begin_block(name, ids)) passed[i++].id_ = id;
  return passed;
}

Activation Net::layer(const std::string& name, const std::string& op,
                      const std::vector<Activation>& inputs, const std::string& keys) {
  std::vector<ValueId> ids(inputs.size());
  std::ranges::transform(inputs, ids.begin(), &Activation::id_);
  Json object = json_of(keys, /*throws=*/false);
  if (!object.is_object()) refuse("the keys of the layer {} are no JSON object; repair them", name);
  for (const auto& [key, value] : object.items()) {
    if (value.is_null())
      refuse("{} of the layer {} is null or not finite; give it a value", key, name);
  }
  object.update({{"name", name}, {"op", op}});
  JsonSettings entry("the layer " + name, std::move(object));
  const Layer read = read_layer(entry, ids.size(), {});
  return Activation(read.apply(
      builder_, ids,
      read.split == true ? Outputs::sharded(read.outputs) : Outputs::replicated(read.outputs)));
}

Activation Net::linear(const std::string& name, Activation x, int outputs,
                       const LayerOptions& options) {
  x = layer(name, "linear", {x}, json_text(product_keys(name, outputs, options)));
  return options.gelu ? gelu(x) : x;
}

Activation Net::conv(const std::string& name, Activation x, int outputs, const ConvWindow& window,
                     const LayerOptions& options) {
  x = layer(name, "conv", {x},
            json_text(window_keys(window, product_keys(name, outputs, options))));
  return options.gelu ? gelu(x) : x;
}

Activation Net::grouped_conv(const std::string& name, Activation x, int groups,
                             const ConvWindow& window) {
  const int64_t channels = builder_.value(x.id_).channels();
  if (groups < 1 || channels % groups != 0)
    refuse("{} cannot cut {} channels into {} groups; use a divisor", name, channels, groups);
  return layer(name, "conv", {x},
               json_text(window_keys(window, {{"group_channels", channels / groups}})));
}

Activation Net::batch_norm(const std::string& name, Activation x, const NormOptions& options) {
  return layer(name, "batch_norm", {x}, json_text(Json{{"epsilon", options.epsilon}}));
}

Activation Net::layer_norm(const std::string& name, Activation x, double epsilon) {
  return layer(name, "layer_norm", {x}, json_text(Json{{"epsilon", epsilon}}));
}

Activation Net::self_attention(const std::string& name, Activation tokens, int heads) {
  require_tokens(builder_, tokens.id_, name);
  const int64_t width = builder_.value(tokens.id_).channels();
  if (heads < 1 || width % heads != 0)
    refuse("{} cannot cut {} channels into {} heads; use a divisor", name, width, heads);
  ValueId y = isotrain::linear(builder_, name + ".qkv", builder_.replicated(tokens.id_),
                               {3 * width, width / heads, 3}, Initializer::by_fan_in(width));
  y = attention(builder_, bias(builder_, name + ".qkv", y), width / heads);
  return linear(name + ".proj", Activation(y), static_cast<int>(width));
}

Activation Net::embed_tokens(Activation patches) {
  return Activation(embed(builder_, patches.id_, Initializer::normal(0.02)));
}

Activation Net::first_token(Activation tokens) {
  require_tokens(builder_, tokens.id_, "first_token");
  return Activation(isotrain::first_token(builder_, tokens.id_));
}

Activation Net::relu(Activation x) { return layer("relu", "relu", {x}); }
Activation Net::gelu(Activation x) { return layer("gelu", "gelu", {x}); }

Activation Net::add(Activation x, Activation y) {
  return Activation(isotrain::add(builder_, x.id_, y.id_));
}

Activation Net::multiply(Activation x, Activation y) {
  const std::array factors{Symbol(builder_, x.id_).gathered(), Symbol(builder_, y.id_).gathered()};
  return Activation(factors[0] * factors[1]);
}

Activation Net::layer_scale(const std::string& name, Activation x, double start) {
  if (!std::isfinite(start)) refuse("{} would start at {}; give a finite number", name, start);
  return Activation(isotrain::layer_scale(builder_, name, x.id_, start));
}

Activation Net::concatenate(const std::vector<Activation>& parts) {
  std::vector<Symbol> whole;
  whole.reserve(parts.size());
  for (const Activation part : parts) whole.push_back(Symbol(builder_, part.id_).gathered());
  return Activation(isotrain::concatenate(whole, -1));
}

Activation Net::dropout(Activation x, double rate) {
  return layer("dropout", "dropout", {x}, json_text(Json{{"rate", rate}}));
}

Activation Net::drop_path(Activation x, double rate) {
  return layer("drop_path", "drop_path", {x}, json_text(Json{{"rate", rate}}));
}

Activation Net::max_pool(Activation x, const ConvWindow& window) {
  return layer("max_pool", "max_pool", {x}, json_text(window_keys(window)));
}

Activation Net::mean_pool(Activation x) { return layer("mean_pool", "adaptive_pool", {x}); }

Activation Net::average_pool(Activation x, const ConvWindow& window) {
  return layer("average_pool", "average_pool", {x}, json_text(window_keys(window)));
}

Activation Net::adaptive_pool(Activation x, int height, int width) {
  return Activation(isotrain::adaptive_pool(builder_, x.id_, height, width));
}

Activation Net::apply(Nonlinearity function, Activation x, float a, float b) {
  return Activation(unary({static_cast<UnaryOp>(function), a, b}, {builder_, x.id_}));
}

Activation Net::flatten(Activation x) {
  const Symbol image(builder_, x.id_);
  const auto pixels = static_cast<int>(image.shape().rows());
  const auto channels = static_cast<int>(image.dim(-1));
  if (pixels == 1) return x;
  return Activation(
      view(image.gathered(), {int64_t{pixels} * channels}, {{channels, 1}, {pixels, channels}}));
}

Activation Net::reshape(Activation x, int height, int width, int channels) {
  return Activation(view(Symbol(builder_, x.id_).gathered(), {height, width, channels}));
}

Activation Net::layers(const ModelGraph& graph, Activation x) {
  return Activation(graph.apply(builder_, x.id_));
}

}  // namespace isotrain
