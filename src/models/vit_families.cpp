
#include "base/errors.h"
#include "base/pattern.h"
#include "models/families.h"
#include "models/json_settings.h"
#include "models/vit.h"

namespace isotrain {
namespace {

std::optional<ModelSpec> named_vit(const std::string& name) {
  const std::map<std::string, VitConfig> sizes = vit_sizes();
  const Pattern pattern(
      R"((?:vit|deit|deit3)_([a-z2]{1,9})_patch(\d{1,6})_(\d{1,6})(?:_in21k|_dino|_sam)?)");
  const Pattern::Groups parts = pattern.match(name);
  if (parts.empty() || !sizes.contains(parts[1])) return std::nullopt;
  VitConfig vit = sizes.at(parts[1]);
  vit.patch = std::stoi(parts[2]);
  if (name.starts_with("deit3")) {
    vit.class_has_position = false;
    vit.initial_layer_scale = 1e-6;
  }
  const int image_size = std::stoi(parts[3]);
  if (vit.patch < 1 || vit.patch > image_size || image_size > kLargestImageSize) {
    refuse("--model {}: use a patch from 1 to the image size, and an image size up to {}", name,
           kLargestImageSize);
  }
  return ModelSpec{.architecture = make_vit(vit),
                   .image_size = Sides::square(image_size),
                   .has_usual_mean_of_half = name.starts_with("vit") && !name.ends_with("dino"),
                   .is_published = true};
}

/// With the patch and the image size of `typed`, if it ends in them.
std::vector<std::string> vit_names_like(const std::string& typed) {
  const Pattern::Groups parts = Pattern(R"((\d{1,2})[-_](\d{1,4})$)").search(typed);
  const std::string ending = parts.empty() ? "16_224" : parts[1] + '_' + parts[2];
  std::vector<std::string> names;
  for (const auto& entry : vit_sizes())
    names.push_back(fmt::format("vit_{}_patch{}", entry.first, ending));
  return names;
}

ModelSpec read_transformers_vit(JsonSettings& config) {
  config.choice("hidden_act", {"gelu"});
  config.require("attention_probs_dropout_prob", 0);
  const VitConfig vit{.patch = config.side("patch_size").value_or(16),
                      .width = config.integer("hidden_size", 768, kWidestLayer),
                      .depth = config.integer("num_hidden_layers", 12, kMostLayers),
                      .heads = config.integer("num_attention_heads", 12, kWidestLayer),
                      .mlp_width = config.integer("intermediate_size", 3072, 4 * kWidestLayer),
                      .qkv_bias = config.flag("qkv_bias", true),
                      .epsilon = config.positive("layer_norm_eps", 1e-12),
                      .initial_deviation = config.positive("initializer_range", 0.02)};
  if (vit.width % vit.heads != 0) config.reject("num_attention_heads", "a divisor of hidden_size");
  config.require("head_dim", vit.width / vit.heads);
  const nlohmann::json dropout = config.find("hidden_dropout_prob", 0);
  if (!dropout.is_number() || dropout < 0 || dropout >= 1)
    config.reject("hidden_dropout_prob", "at least 0 and below 1");
  return {.architecture = make_vit(vit),
          .image_size = Sides::square(config.side("image_size").value_or(224)),
          .dropout = dropout.get<double>(),
          .has_usual_mean_of_half = true,
          .is_published = true};
}

std::optional<ModelSpec> named_dinov2(const std::string& name, bool with_registers) {
  for (const char* size : {"small", "base", "large"}) {
    if (name != fmt::format("vit_{}_patch14{}_dinov2", size, with_registers ? "_reg4" : ""))
      continue;
    VitConfig vit = vit_sizes().at(size);
    vit.patch = 14;
    vit.initial_layer_scale = 1e-5;
    vit.registers = with_registers ? 4 : 0;
    vit.class_has_position = !with_registers;
    return ModelSpec{
        .architecture = make_vit(vit), .image_size = Sides::square(518), .is_published = true};
  }
  return std::nullopt;
}

ModelSpec read_dinov2(JsonSettings& config) {
  config.choice("hidden_act", {"gelu"});
  config.require("use_swiglu_ffn", false);
  config.require("attention_probs_dropout_prob", 0);
  config.require("hidden_dropout_prob", 0);
  const std::string type = config.word("model_type");
  VitConfig vit{.patch = config.side("patch_size").value_or(type == "dinov2" ? 14 : 16),
                .width = config.integer("hidden_size", 768, kWidestLayer),
                .depth = config.integer("num_hidden_layers", 12, kMostLayers),
                .heads = config.integer("num_attention_heads", 12, kWidestLayer),
                .qkv_bias = config.flag("qkv_bias", true),
                .epsilon = config.positive("layer_norm_eps", 1e-6),
                .initial_deviation = config.positive("initializer_range", 0.02),
                .initial_layer_scale = config.positive("layerscale_value", 1),
                .dinov2_type = type};
  vit.mlp_width = vit.width * config.integer("mlp_ratio", 4, 64);
  if (vit.dinov2_type != "dinov2")
    vit.registers = config.integer("num_register_tokens", 4, kMostRegisters);
  if (vit.width % vit.heads != 0) config.reject("num_attention_heads", "a divisor of hidden_size");
  return {.architecture = make_vit(vit),
          .image_size = Sides::square(config.side("image_size").value_or(224)),
          .untrainable = config.real("drop_path_rate", 0) == 0
                             ? ""
                             : "its drop_path_rate is the same for all layers, and only one that "
                               "rises with depth is computed; set it to 0 in "
                               "config.json, and give --drop-path",
          .is_published = true,
          .resamples_positions = true};
}

template <bool kRegisters>
constexpr ModelFamily dinov2_family(const char* patterns, const char* type) {
  return {patterns, [](const std::string& name) { return named_dinov2(name, kRegisters); },
          [](const std::string& /*typed*/) {
            return std::vector<std::string>{kRegisters ? "vit_base_patch14_reg4_dinov2"
                                                       : "vit_base_patch14_dinov2"};
          },
          type, read_dinov2};
}

}  // namespace

constinit const ModelFamily kDinov2s =
    dinov2_family<false>("vit_{small,base,large}_patch14_dinov2", "dinov2");
constinit const ModelFamily kDinov2sWithRegisters =
    dinov2_family<true>("vit_{small,base,large}_patch14_reg4_dinov2", "dinov2_with_registers");

constinit const ModelFamily kVits{
    "{vit,deit,deit3}_{tiny,small,medium,base,large,huge,giant,gigantic,22b}_patch{P}_{SIZE}",
    named_vit, vit_names_like, "vit", read_transformers_vit};

}  // namespace isotrain
