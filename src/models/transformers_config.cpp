#include <numeric>

#include "base/errors.h"
#include "base/spelling.h"
#include "models/configs.h"

namespace isotrain {
namespace {

using Json = nlohmann::json;

constexpr int kMostResidualBlocks = 2048;

ResNet read_resnet(JsonSettings& config) {
  config.choice("hidden_act", {"relu"});
  ResNet resnet{.bottleneck = config.choice("layer_type", {"bottleneck", "basic"}) == "bottleneck",
                .stem_width = config.integer("embedding_size", 64, kWidestLayer),
                .widths = config.integers("hidden_sizes", {256, 512, 1024, 2048}, kWidestLayer),
                .depths = config.integers("depths", {3, 4, 6, 3}, kMostLayers),
                .stride_in_first_stage = config.flag("downsample_in_first_stage", false),
                .stride_in_reduction = config.flag("downsample_in_bottleneck", false)};
  if (resnet.widths.size() != resnet.depths.size())
    config.reject("depths", "as long as hidden_sizes");
  if (std::reduce(resnet.depths.begin(), resnet.depths.end()) > kMostResidualBlocks)
    config.reject("depths", fmt::format("at most {} in all", kMostResidualBlocks));
  if (resnet.bottleneck && std::ranges::min(resnet.widths) < 4) {
    config.reject("hidden_sizes", "at least 4 in a bottleneck model");
  }
  return resnet;
}

Vit read_vit(JsonSettings& config) {
  config.choice("hidden_act", {"gelu"});
  config.require("attention_probs_dropout_prob", 0);
  const Vit vit{.patch = config.side("patch_size").value_or(16),
                .width = config.integer("hidden_size", 768, kWidestLayer),
                .depth = config.integer("num_hidden_layers", 12, kMostLayers),
                .heads = config.integer("num_attention_heads", 12, kWidestLayer),
                .mlp_width = config.integer("intermediate_size", 3072, 4 * kWidestLayer),
                .qkv_bias = config.flag("qkv_bias", true),
                .epsilon = config.positive("layer_norm_eps", 1e-12),
                .initial_deviation = config.positive("initializer_range", 0.02)};
  if (vit.width % vit.heads != 0) config.reject("num_attention_heads", "a divisor of hidden_size");
  config.require("head_dim", vit.width / vit.heads);
  return vit;
}

}  // namespace

ModelSpec read_transformers_config(JsonSettings& config) {
  ModelSpec spec;
  const std::string type = config.word("model_type");
  if (type == "vit") {
    spec.architecture = read_vit(config);
    spec.image_size = Sides::square(config.side("image_size").value_or(224));
    spec.usually_halves = true;
    const Json dropout = config.find("hidden_dropout_prob", 0);
    if (!dropout.is_number() || dropout < 0 || dropout >= 1)
      config.reject("hidden_dropout_prob", "at least 0 and below 1");
    spec.dropout = dropout.get<double>();
  } else if (type == "resnet") {
    spec.architecture = read_resnet(config);
  } else {
    config.reject("model_type", R"("vit" or "resnet")" + did_you_mean(type, {"vit", "resnet"}));
  }
  spec.channels = config.integer("num_channels", 3, kMostChannels);
  spec.orientation = Orientation::Apply;  // as its pipelines and datasets do
  const int labels = count_of(config.find("id2label"));
  if (labels > kMostClasses)
    config.reject("id2label", fmt::format("at most {} labels", kMostClasses));
  spec.usual_classes = labels > 0 ? labels : config.integer("num_labels", 2, kMostClasses);
  spec.class_names = config.labels("id2label");
  if (const std::string problem = config.word("problem_type");
      problem != "single_label_classification")
    spec.other_problem = problem;
  spec.config = config.text();
  return spec;
}

Json transformers_config(const ModelSpec& spec, const ModelInterface& interface) {
  const bool vit = std::holds_alternative<Vit>(spec.architecture);
  Json config = Json::parse(spec.config);
  config["architectures"] = {vit ? "ViTForImageClassification" : "ResNetForImageClassification"};
  config["num_channels"] = interface.image.c;
  if (vit) config["image_size"] = interface.image.h;
  for (const char* stale : {"num_labels", "torch_dtype", "dtype"}) config.erase(stale);
  config["id2label"] = config["label2id"] = Json::object();
  for (int i = 0; i < interface.classes; ++i) {
    const std::string name =
        interface.class_names.empty() ? fmt::format("LABEL_{}", i) : interface.class_names[i];
    config["id2label"][std::to_string(i)] = name;
    config["label2id"][name] = i;
  }
  return config;
}

}  // namespace isotrain
