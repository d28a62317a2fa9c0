#include "models/vit.h"

#include <cmath>

#include "base/errors.h"
#include "base/text.h"
#include "ir/ops/add.h"
#include "ir/ops/attention.h"
#include "ir/ops/bias.h"
#include "ir/ops/conv.h"
#include "ir/ops/dropout.h"
#include "ir/ops/gelu.h"
#include "ir/ops/layer_norm.h"
#include "ir/ops/tokens.h"
#include "ir/primitives/map.h"
#include "ir/primitives/views.h"
#include "models/adapt.h"
#include "models/families.h"
#include "models/json_settings.h"

namespace isotrain {
namespace {

constexpr int64_t kMostPatches = 1 << 16;

ValueId join_residual(Builder& b, const VitConfig& vit, const std::string& scale, ValueId y,
                      ValueId x, double drop_path) {
  if (vit.initial_layer_scale > 0) y = layer_scale(b, scale, y, vit.initial_layer_scale);
  return add(b, dropout(b, y, {b.options().dropout, drop_path}), x);
}

// The slices share the heads, and the MLP's hidden channels. They talk once in each sublayer.

ValueId attention_sublayer(Builder& b, const VitConfig& vit, const std::string& layer, ValueId x,
                           double drop_path) {
  const Initializer initial = Initializer::normal(vit.initial_deviation);
  const int64_t head_width = vit.width / vit.heads;
  ValueId y = layer_norm(b, layer + ".norm1", x, vit.epsilon);
  const auto project = [&](const char* name, const Outputs& outputs) {
    const ValueId projected = linear(b, layer + name, y, outputs, initial);
    return vit.qkv_bias ? bias(b, layer + name, projected) : projected;
  };
  if (b.options().parts_qkv) {
    const std::vector<int64_t> widths = b.slice_widths(vit.width, head_width);
    const bool is_even = std::ranges::adjacent_find(widths, std::not_equal_to()) == widths.end();
    const Outputs each = is_even ? Outputs{vit.width, head_width} : Outputs::replicated(vit.width);
    y = attention(b,
                  packed(b, {project(kQkvParts[0], each), project(kQkvParts[1], each),
                             project(kQkvParts[2], each)}),
                  head_width);
  } else {
    y = attention(b, project(kQkv, {int64_t{3} * vit.width, head_width, 3}), head_width);
  }
  y = linear(b, layer + ".attn.proj", y, Outputs::replicated(vit.width), initial);
  return join_residual(b, vit, layer + ".ls1", bias(b, layer + ".attn.proj", y), x, drop_path);
}

ValueId mlp_sublayer(Builder& b, const VitConfig& vit, const std::string& layer, ValueId x,
                     double drop_path) {
  const Initializer initial = Initializer::normal(vit.initial_deviation);
  ValueId y = layer_norm(b, layer + ".norm2", x, vit.epsilon);
  y = linear(b, layer + ".mlp.fc1", y, Outputs::sharded(vit.mlp_width), initial);
  y = gelu(b, bias(b, layer + ".mlp.fc1", y));
  y = linear(b, layer + ".mlp.fc2", y, Outputs::replicated(vit.width), initial);
  return join_residual(b, vit, layer + ".ls2", bias(b, layer + ".mlp.fc2", y), x, drop_path);
}

/// A Vision Transformer with a class token and LayerNorm before each sublayer.
class Vit final : public Architecture, private VitConfig {
 public:
  explicit Vit(const VitConfig& config) : VitConfig(config) {}

  std::string describe() const override;
  ValueId build(Builder& b, ValueId x, int classes) const override;
  std::string stem() const override { return "patch_embed.proj"; }
  std::string head() const override { return "head"; }
  bool has_fixed_input_size() const override { return true; }

  /// As in timm, two sublayers are one layer, and the last LayerNorm goes with the last of those.
  int layer_of(const std::string& parameter, int block) const override {
    return parameter.starts_with("norm.") ? depth : (block + 1) / 2;
  }

  std::optional<Adaptation> adaptation(const Parameter& parameter, int64_t stored_length,
                                       const Shape& image) const override;
  std::vector<std::string> transformers_names(const std::string& name) const override;
  std::string torchvision_name(const std::string& name) const override;
  std::string transformers_class() const override {
    if (dinov2_type.empty()) return "ViTForImageClassification";
    return dinov2_type == "dinov2" ? "Dinov2ForImageClassification"
                                   : "Dinov2WithRegistersForImageClassification";
  }

  std::string timm_name() const override {
    const auto [size, usual] = nearest();
    return fmt::format("vit_{}_patch{}_224", size, usual.patch);
  }
  std::string timm_pooling() const override { return "token"; }
  void write_timm_arguments(const Shape& image, nlohmann::json& arguments) const override;
  std::vector<std::string> read_timm_arguments(JsonSettings& arguments,
                                               ModelSpec& spec) const override;

 private:
  /// Among those that timm has a name for.
  std::pair<std::string, VitConfig> nearest() const {
    for (auto [size, usual] : vit_sizes()) {
      usual.patch = usual.depth > 24 ? 14 : 16;
      if (usual.width == width && size != "22b" && size != "medium") return {size, usual};
    }
    return {"base", {}};
  }
};

std::string Vit::describe() const {
  const bool scaled = initial_layer_scale > 0;
  return fmt::format(
      "vit patch={} width={} depth={} heads={} mlp={} qkv_bias={} epsilon={}{}{}{}{} init={}{}",
      patch, width, depth, heads, mlp_width, qkv_bias, epsilon, scaled ? " layer_scale" : "",
      class_has_position ? "" : " no_embed_class",
      registers > 0 ? fmt::format(" registers={}", registers) : "",
      dinov2_type.empty() ? "" : " mean_in_head", initial_deviation,
      scaled ? fmt::format(",{}", initial_layer_scale) : "");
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
  x = embed(b, bias(b, "patch_embed.proj", x), initial, class_has_position, registers);
  x = dropout(b, x, {b.options().dropout});

  for (int i = 0; i < depth; ++i) {
    const std::string layer = fmt::format("blocks.{}", i);
    const double drop_path = b.drop_path_at(i, depth);
    x = attention_sublayer(b, *this, layer, b.begin_block(layer + ".attn", x), drop_path);
    x = mlp_sublayer(b, *this, layer, b.begin_block(layer + ".mlp", x), drop_path);
  }

  x = b.begin_block("head", x);
  if (dinov2_type.empty()) {
    // LayerNorm treats each token by itself, so only the one that is used needs it.
    x = layer_norm(b, "norm", first_token(b, x), epsilon);
  } else {
    x = layer_norm(b, "norm", x, epsilon);
    const ValueId first = first_token(b, x);
    x = concatenate({{b, first}, {b, mean_of_tokens(b, x, 1 + registers)}}, -1);
  }
  return bias(b, "head", linear(b, "head", x, Outputs::of_classifier(b, classes), initial));
}

std::optional<Adaptation> Vit::adaptation(const Parameter& parameter, int64_t stored_length,
                                          const Shape& image) const {
  if (parameter.name != "pos_embed" || stored_length < 2) return std::nullopt;
  const Sides from =
      Sides::square(static_cast<int>(std::sqrt(stored_length - (class_has_position ? 1 : 0))));
  const Sides to{static_cast<int>(image.h / patch), static_cast<int>(image.w / patch)};
  if (int64_t{from.height} * from.width + (class_has_position ? 1 : 0) != stored_length)
    return std::nullopt;
  return Adaptation{fmt::format("is resampled from {}x{} to {}x{} patches", from.height, from.width,
                                to.height, to.width),
                    [=, vit = VitConfig(*this)](const std::vector<float>& values) {
                      return resample_positions(values, from, to, vit.class_has_position,
                                                vit.dinov2_type != "dinov2");
                    }};
}

std::vector<std::string> Vit::transformers_names(const std::string& name) const {
  std::string theirs =
      renamed(name, {{"norm.", "vit.layernorm."},
                     {"head.", "classifier."},
                     {"cls_token", "vit.embeddings.cls_token"},
                     {"pos_embed", "vit.embeddings.position_embeddings"},
                     {"patch_embed.proj.", "vit.embeddings.patch_embeddings.projection."},
                     {"blocks.", "vit.encoder.layer."},
                     {".norm1.", ".layernorm_before."},
                     {".norm2.", ".layernorm_after."},
                     {".attn.proj.", ".attention.output.dense."},
                     {".mlp.fc1.", ".intermediate.dense."},
                     {".mlp.fc2.", ".output.dense."}});
  if (!dinov2_type.empty()) {
    theirs = renamed(theirs, {{"reg_token", "vit.embeddings.register_tokens"},
                              {".layernorm_before.", ".norm1."},
                              {".layernorm_after.", ".norm2."},
                              {".intermediate.dense.", ".mlp.fc1."},
                              {".ls1.gamma", ".layer_scale1.lambda1"},
                              {".ls2.gamma", ".layer_scale2.lambda1"},
                              {"vit.", (dinov2_type + '.').c_str()}});
    if (name.find(".mlp.fc2.") != std::string::npos)
      theirs = replace_all(theirs, ".output.dense.", ".mlp.fc2.");
  }
  if (theirs.find(".attn.qkv.") == std::string::npos)
    return {replace_all(theirs, ".attn.", ".attention.attention.")};
  std::vector<std::string> parts;
  for (const char* part : {"query", "key", "value"})
    parts.push_back(
        replace_all(theirs, ".attn.qkv.", fmt::format(".attention.attention.{}.", part)));
  return parts;
}

std::string Vit::torchvision_name(const std::string& name) const {
  return renamed(name, {{"norm.", "encoder.ln."},
                        {"head.", "heads.head."},
                        {"cls_token", "class_token"},
                        {"pos_embed", "encoder.pos_embedding"},
                        {"patch_embed.proj.", "conv_proj."},
                        {"blocks.", "encoder.layers.encoder_layer_"},
                        {".norm1.", ".ln_1."},
                        {".norm2.", ".ln_2."},
                        {".attn.qkv.", ".self_attention.in_proj_"},
                        {".attn.proj.", ".self_attention.out_proj."},
                        {".mlp.fc1.", ".mlp.0."},
                        {".mlp.fc2.", ".mlp.3."}});
}

void Vit::write_timm_arguments(const Shape& image, nlohmann::json& arguments) const {
  const VitConfig usual = nearest().second;
  if (image.h != 224 || image.w != 224) arguments["img_size"] = {image.h, image.w};
  if (patch != usual.patch) arguments["patch_size"] = patch;
  if (width != usual.width) arguments["embed_dim"] = width;
  if (depth != usual.depth) arguments["depth"] = depth;
  if (heads != usual.heads) arguments["num_heads"] = heads;
  if (!qkv_bias) arguments["qkv_bias"] = false;
  if (initial_layer_scale > 0) arguments["init_values"] = initial_layer_scale;
  if (!class_has_position) arguments["no_embed_class"] = true;
  if (registers > 0) arguments["reg_tokens"] = registers;
  // timm rounds the product down.
  if (int64_t{mlp_width} * usual.width != int64_t{usual.mlp_width} * width)
    arguments["mlp_ratio"] = (mlp_width + (mlp_width % width == 0 ? 0 : 0.5)) / width;
}

std::vector<std::string> Vit::read_timm_arguments(JsonSettings& arguments, ModelSpec& spec) const {
  VitConfig vit = *this;
  if (const auto size = arguments.sides("img_size")) spec.image_size = size;
  vit.patch = arguments.side("patch_size").value_or(patch);
  vit.width = arguments.integer("embed_dim", width, kWidestLayer);
  vit.depth = arguments.integer("depth", depth, kMostLayers);
  vit.heads = arguments.integer("num_heads", heads, kWidestLayer);
  vit.qkv_bias = arguments.flag("qkv_bias", true);
  vit.class_has_position = !arguments.flag("no_embed_class", !class_has_position);
  vit.registers = arguments.find("reg_tokens", registers) == 0
                      ? 0
                      : arguments.integer("reg_tokens", registers, kMostRegisters);
  if (vit.registers > 0 && vit.class_has_position)
    arguments.reject("no_embed_class", "true, where there are reg_tokens");
  if (arguments.find("init_values", 0) != 0)
    vit.initial_layer_scale = arguments.positive("init_values", 1);
  const double hidden =
      vit.width * arguments.positive("mlp_ratio", static_cast<double>(mlp_width) / width) + 1e-9;
  if (hidden < 1 || hidden > 4 * kWidestLayer)
    arguments.reject("mlp_ratio",
                     fmt::format("such that the MLP is from 1 to {} wide", 4 * kWidestLayer));
  vit.mlp_width = static_cast<int>(hidden);
  if (vit.width % vit.heads != 0) arguments.reject("num_heads", "a divisor of embed_dim");
  spec.architecture = std::make_shared<Vit>(vit);
  return {"img_size",  "patch_size", "embed_dim",   "depth",          "num_heads",
          "mlp_ratio", "qkv_bias",   "init_values", "no_embed_class", "reg_tokens"};
}

}  // namespace

std::map<std::string, VitConfig> vit_sizes() {
  return {{"tiny", {.width = 192, .depth = 12, .heads = 3, .mlp_width = 768}},
          {"small", {.width = 384, .depth = 12, .heads = 6, .mlp_width = 1536}},
          {"medium", {.width = 512, .depth = 12, .heads = 8, .mlp_width = 2048}},
          {"base", {.width = 768, .depth = 12, .heads = 12, .mlp_width = 3072}},
          {"large", {.width = 1024, .depth = 24, .heads = 16, .mlp_width = 4096}},
          {"huge", {.width = 1280, .depth = 32, .heads = 16, .mlp_width = 5120}},
          {"giant", {.width = 1408, .depth = 40, .heads = 16, .mlp_width = 6144}},
          {"gigantic", {.width = 1664, .depth = 48, .heads = 16, .mlp_width = 8192}},
          {"22b", {.width = 6144, .depth = 48, .heads = 48, .mlp_width = 24576}}};
}

ArchitecturePtr make_vit(const VitConfig& config) { return std::make_shared<Vit>(config); }

}  // namespace isotrain
