#include "models/weight_names.h"

#include <array>

#include "base/errors.h"
#include "base/text.h"

namespace isotrain {
namespace {

using Renaming = std::pair<const char*, const char*>;

template <size_t kCount>
std::string rename(std::string name, const std::array<Renaming, kCount>& renamings) {
  for (const auto& [from, to] : renamings) name = replace_all(std::move(name), from, to);
  return name;
}

std::vector<std::string> resnet_names(const std::string& name) {
  if (!name.starts_with("layer")) {
    return {
        rename(name, std::array<Renaming, 3>{{{"conv1.", "resnet.embedder.embedder.convolution."},
                                              {"bn1.", "resnet.embedder.embedder.normalization."},
                                              {"fc.", "classifier.1."}}})};
  }
  const size_t dot = name.find('.');
  const int stage = std::stoi(name.substr(std::string_view("layer").size())) - 1;
  const std::string rest = rename(
      name.substr(dot), std::array<Renaming, 8>{{{".conv1.", ".layer.0.convolution."},
                                                 {".conv2.", ".layer.1.convolution."},
                                                 {".conv3.", ".layer.2.convolution."},
                                                 {".bn1.", ".layer.0.normalization."},
                                                 {".bn2.", ".layer.1.normalization."},
                                                 {".bn3.", ".layer.2.normalization."},
                                                 {".downsample.0.", ".shortcut.convolution."},
                                                 {".downsample.1.", ".shortcut.normalization."}}});
  return {fmt::format("resnet.encoder.stages.{}.layers{}", stage, rest)};
}

std::vector<std::string> vit_names(const std::string& name) {
  const std::string renamed =
      rename(name, std::array<Renaming, 11>{
                       {{"norm.", "vit.layernorm."},
                        {"head.", "classifier."},
                        {"cls_token", "vit.embeddings.cls_token"},
                        {"pos_embed", "vit.embeddings.position_embeddings"},
                        {"patch_embed.proj.", "vit.embeddings.patch_embeddings.projection."},
                        {"blocks.", "vit.encoder.layer."},
                        {".norm1.", ".layernorm_before."},
                        {".norm2.", ".layernorm_after."},
                        {".attn.proj.", ".attention.output.dense."},
                        {".mlp.fc1.", ".intermediate.dense."},
                        {".mlp.fc2.", ".output.dense."}}});
  if (renamed.find(".attn.qkv.") == std::string::npos) return {renamed};
  std::vector<std::string> parts;
  for (const char* part : {"query", "key", "value"}) {
    parts.push_back(
        replace_all(renamed, ".attn.qkv.", fmt::format(".attention.attention.{}.", part)));
  }
  return parts;
}

std::string torchvision_vit_name(const std::string& name) {
  return rename(name, std::array<Renaming, 12>{{{"norm.", "encoder.ln."},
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
                                                {".mlp.fc2.", ".mlp.3."}}});
}

bool is_vit(const Architecture& architecture) { return std::holds_alternative<Vit>(architecture); }

std::string head_layer(const Architecture& architecture) {
  return std::holds_alternative<ResNet>(architecture) ? "fc." : "head.";
}

}  // namespace

std::vector<std::string> tensor_names(const Architecture& architecture,
                                      const std::string& parameter, Naming naming) {
  if (naming == Naming::Timm || std::holds_alternative<TiedMlp>(architecture)) return {parameter};
  if (naming == Naming::Torchvision)
    return {is_vit(architecture) ? torchvision_vit_name(parameter) : parameter};
  std::vector<std::string> names =
      is_vit(architecture) ? vit_names(parameter) : resnet_names(parameter);
  if (naming == Naming::TransformersBackbone && !in_head(architecture, parameter)) {
    for (std::string& name : names) name.erase(0, name.find('.') + 1);
  }
  return names;
}

std::string stem_weight(const Architecture& architecture) {
  if (std::holds_alternative<TiedMlp>(architecture)) return "stem.weight";
  return is_vit(architecture) ? "patch_embed.proj.weight" : "conv1.weight";
}

std::string head_weight(const Architecture& architecture) {
  return head_layer(architecture) + "weight";
}

bool in_head(const Architecture& architecture, const std::string& parameter) {
  return parameter.starts_with(head_layer(architecture));
}

}  // namespace isotrain
