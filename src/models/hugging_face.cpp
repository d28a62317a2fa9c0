#include "models/hugging_face.h"

#include <cmath>
#include <numeric>

#include "job/job.h"
#include "models/json_settings.h"
#include "support/errors.h"
#include "support/spelling.h"

namespace isotrain {
namespace {

using Json = nlohmann::json;

constexpr int kWidest = 1 << 16;
constexpr int kDeepest = 1024;
constexpr int kMostResidualBlocks = 2048;
constexpr int kConvNextStretchesFrom = 384;

double crop_share(const JsonSettings& settings) {
  const double share = settings.positive("crop_pct", 0.875);
  if (share < kLeastCrop || share > 1) settings.reject("crop_pct", "from 0.1 to 1");
  return share;
}

ResNet read_resnet(JsonSettings& config) {
  config.choice("hidden_act", {"relu"});
  ResNet resnet{.bottleneck = config.choice("layer_type", {"bottleneck", "basic"}) == "bottleneck",
                .stem_width = config.integer("embedding_size", 64, kWidest),
                .widths = config.integers("hidden_sizes", {256, 512, 1024, 2048}, kWidest),
                .depths = config.integers("depths", {3, 4, 6, 3}, kDeepest),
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
                .width = config.integer("hidden_size", 768, kWidest),
                .depth = config.integer("num_hidden_layers", 12, kDeepest),
                .heads = config.integer("num_attention_heads", 12, kWidest),
                .mlp_width = config.integer("intermediate_size", 3072, 4 * kWidest),
                .qkv_bias = config.flag("qkv_bias", true),
                .epsilon = config.positive("layer_norm_eps", 1e-12),
                .initial_deviation = config.positive("initializer_range", 0.02)};
  if (vit.width % vit.heads != 0) config.reject("num_attention_heads", "a divisor of hidden_size");
  config.require("head_dim", vit.width / vit.heads);
  return vit;
}

/// timm names an architecture, and keeps the preprocessing in the same file.
ModelSpec read_timm(JsonSettings& config) {
  const std::string name = config.word("architecture");
  std::optional<ModelSpec> spec = named_model(name);
  if (!spec) {
    config.reject("architecture", std::string("one of ") + kModelPatterns);
  }
  config.require("model_args", Json::object());
  config.choice("global_pool", {std::holds_alternative<Vit>(spec->architecture) ? "token" : "avg"});
  JsonSettings input = config.part("pretrained_cfg");
  input.choice("crop_mode", {"center"});
  const std::vector<int> size = input.integers("input_size", {3, 224, 224}, kLargestImageSize);
  if (size.size() != 3 || size[1] != size[2] || size[0] > kMostChannels)
    input.reject("input_size", "channels and two equal sides");
  const std::string filter = input.choice("interpolation", {"bicubic", "bilinear"});
  spec->channels = size[0];
  spec->image_size = size[1];
  spec->mean = input.reals("mean", {0.485, 0.456, 0.406}, false);
  spec->stddev = input.reals("std", {0.229, 0.224, 0.225}, true);
  spec->resizing = {crop_share(input),
                    filter == "bicubic" ? Interpolation::Bicubic : Interpolation::Bilinear};
  spec->usual_classes = config.integer("num_classes", 1000, kMostClasses);
  return *spec;
}

ModelSpec read_config(const Path& path) {
  JsonSettings config(path);
  ModelSpec spec;
  const std::string type = config.word("model_type");
  if (type == "vit") {
    spec.architecture = read_vit(config);
    spec.image_size = config.side("image_size").value_or(224);
    const Json dropout = config.find("hidden_dropout_prob", 0);
    if (!dropout.is_number() || dropout < 0 || dropout >= 1)
      config.reject("hidden_dropout_prob", "at least 0 and below 1");
    spec.dropout = dropout.get<double>();
  } else if (type == "resnet") {
    spec.architecture = read_resnet(config);
  } else if (config.find("pretrained_cfg").is_object()) {
    return read_timm(config);
  } else {
    config.reject("model_type", R"("vit" or "resnet")" + did_you_mean(type, {"vit", "resnet"}));
  }
  spec.channels = config.integer("num_channels", 3, kMostChannels);
  const int labels = count_of(config.find("id2label"));
  if (labels > kMostClasses)
    config.reject("id2label", fmt::format("at most {} labels", kMostClasses));
  spec.usual_classes = labels > 0 ? labels : config.integer("num_labels", 2, kMostClasses);
  spec.config = config.text();
  return spec;
}

/// What the two families of image processors do: ViT's stretches, ConvNeXt's crops by `crop_pct`,
/// and others resize the shorter side and then crop to `crop_size`.
Resizing read_resizing(JsonSettings& settings) {
  settings.require("do_resize", true);
  const std::string kind =
      settings.find("image_processor_type", settings.find("feature_extractor_type", "")).dump();
  const bool convnext =
      kind.find("ConvNext") != std::string::npos || !settings.find("crop_pct").is_null();
  const Json filter = settings.find("resample", 2);
  if (filter != 2 && filter != 3) settings.reject("resample", "2 (bilinear) or 3 (bicubic)");
  Resizing resizing{{}, filter == 3 ? Interpolation::Bicubic : Interpolation::Bilinear};
  const int side = settings.side("size").value_or(224);
  if (convnext && side < kConvNextStretchesFrom) resizing.crop_pct = crop_share(settings);
  if (convnext) return resizing;

  const bool keeps_ratio = settings.find("size").contains("shortest_edge");
  if (!keeps_ratio && settings.flag("do_center_crop", false))
    settings.reject("do_center_crop", "false unless size has a shortest_edge");
  if (!keeps_ratio) return resizing;
  const double share = static_cast<double>(settings.side("crop_size").value_or(side)) / side;
  if (share < kLeastCrop || share > 1)
    settings.reject("crop_size", "at most size, and at least a tenth of it");
  resizing.crop_pct = share;
  return resizing;
}

void read_preprocessor(const Path& path, ModelSpec& spec) {
  JsonSettings settings(path);
  settings.require("do_rescale", true);
  if (std::abs(settings.positive("rescale_factor", 1 / 255.0) * 255 - 1) > 1e-6) {
    settings.reject("rescale_factor", "1/255");
  }
  const bool normalizes = settings.flag("do_normalize", true);
  spec.mean = normalizes ? settings.reals("image_mean", 0.5, false) : std::vector{0.0};
  spec.stddev = normalizes ? settings.reals("image_std", 0.5, true) : std::vector{1.0};
  spec.resizing = read_resizing(settings);
  if (!spec.image_size)
    spec.image_size = settings.side(settings.flag("do_center_crop", false) ? "crop_size" : "size");
}

void set_labels(Json& config, const ModelInterface& interface) {
  const bool named = count_of(interface.class_names) == interface.classes;
  if (!named && count_of(config["id2label"]) == interface.classes) return;
  config["id2label"] = config["label2id"] = Json::object();
  for (int i = 0; i < interface.classes; ++i) {
    const std::string name = named ? interface.class_names[i] : fmt::format("LABEL_{}", i);
    config["id2label"][std::to_string(i)] = name;
    config["label2id"][name] = i;
  }
}

}  // namespace

ModelSpec read_hugging_face(const Path& path) {
  if (!is_folder(path)) return read_config(path);
  ModelSpec spec = read_config(path / kConfigFile);
  if (is_file(path / kPreprocessorFile)) read_preprocessor(path / kPreprocessorFile, spec);
  // A dangling link, as an unfinished download leaves, must not pass for a folder without weights.
  if (std::filesystem::exists(std::filesystem::symlink_status(path / kWeightsFile))) {
    spec.weights = path / kWeightsFile;
    return spec;
  }
  for (const char* other : {"pytorch_model.bin", "model.safetensors.index.json"}) {
    if (!is_file(path / other)) continue;
    refuse(
        "{} has its weights in {}; save them as one model.safetensors, or give its config.json "
        "to start from random weights",
        path.string(), other);
  }
  return spec;
}

void write_hugging_face(const Path& folder, const ModelSpec& spec,
                        const ModelInterface& interface) {
  const bool vit = std::holds_alternative<Vit>(spec.architecture);
  const Shape& image = interface.image;

  Json config = Json::parse(spec.config);
  config["architectures"] = {vit ? "ViTForImageClassification" : "ResNetForImageClassification"};
  config["num_channels"] = image.c;
  if (vit) config["image_size"] = image.h;
  for (const char* stale : {"num_labels", "torch_dtype", "dtype"}) config.erase(stale);
  set_labels(config, interface);
  // A class is named after its folder, which need not be UTF-8.
  replace_file(folder / kConfigFile,
               config.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');

  const std::optional<double> crop_pct = interface.resizing.crop_pct;
  Json preprocessor{
      {"image_processor_type", crop_pct ? "BitImageProcessor" : "ViTImageProcessor"},
      {"do_resize", true},
      {"resample", interface.resizing.interpolation == Interpolation::Bicubic ? 3 : 2},
      {"size", {{"height", image.h}, {"width", image.w}}}};
  if (crop_pct) {
    preprocessor["do_center_crop"] = true;
    preprocessor["do_convert_rgb"] = image.c == 3;
    preprocessor["crop_size"] = preprocessor["size"];
    preprocessor["size"] = {
        {"shortest_edge", side_before_crop(std::max(image.h, image.w), *crop_pct)}};
  }
  preprocessor["do_normalize"] = true;
  preprocessor["image_mean"] = interface.mean;
  preprocessor["image_std"] = interface.stddev;
  replace_file(folder / kPreprocessorFile, preprocessor.dump(2) + '\n');
}

}  // namespace isotrain
