#include <algorithm>

#include "base/errors.h"
#include "models/configs.h"
#include "models/weight_names.h"

namespace isotrain {
namespace {

using Json = nlohmann::json;

/// The keyword arguments that timm passes to the model's class.
void read_arguments(JsonSettings& config, ModelSpec& spec) {
  JsonSettings arguments = config.part("model_args");
  std::vector<std::string> known{"in_chans", "num_classes"};
  spec.channels = arguments.integer("in_chans", spec.channels.value_or(3), kMostChannels);
  if (Vit* vit = std::get_if<Vit>(&spec.architecture)) {
    known.insert(known.end(), {"img_size", "patch_size", "embed_dim", "depth", "num_heads",
                               "mlp_ratio", "qkv_bias"});
    if (const auto size = arguments.sides("img_size")) spec.image_size = size;
    const double ratio =
        arguments.positive("mlp_ratio", static_cast<double>(vit->mlp_width) / vit->width);
    vit->patch = arguments.side("patch_size").value_or(vit->patch);
    vit->width = arguments.integer("embed_dim", vit->width, kWidestLayer);
    vit->depth = arguments.integer("depth", vit->depth, kMostLayers);
    vit->heads = arguments.integer("num_heads", vit->heads, kWidestLayer);
    vit->qkv_bias = arguments.flag("qkv_bias", true);
    const double hidden = vit->width * ratio + 1e-9;
    if (hidden < 1 || hidden > 4 * kWidestLayer)
      arguments.reject("mlp_ratio",
                       fmt::format("such that the MLP is from 1 to {} wide", 4 * kWidestLayer));
    vit->mlp_width = static_cast<int>(hidden);
    if (vit->width % vit->heads != 0) arguments.reject("num_heads", "a divisor of embed_dim");
  }
  const Json given = config.find("model_args", Json::object());
  for (const auto& item : given.items()) {
    if (std::ranges::count(known, item.key()) == 0)
      arguments.reject(item.key().c_str(), "left out of model_args");
  }
}

void read_input(JsonSettings& input, ModelSpec& spec) {
  const std::vector<int> size = input.integers("input_size", {3, 224, 224}, kLargestImageSize);
  if (size.size() != 3 || size[0] > kMostChannels)
    input.reject("input_size", fmt::format("at most {} channels, and two sides", kMostChannels));
  spec.channels = size[0];
  spec.image_size = {size[1], size[2]};
  spec.mean = input.reals("mean", kImageNetMean, false);
  spec.stddev = input.reals("std", kImageNetDeviation, true);
  const bool bicubic = input.choice("interpolation", {"bicubic", "bilinear"}) == "bicubic";
  const bool squash = input.choice("crop_mode", {"center", "squash"}) == "squash";
  if (size[1] != size[2] && !squash)
    input.reject("input_size", "square, unless crop_mode is squash");
  Resizing& resizing = spec.resizing.emplace();
  resizing.interpolation = bicubic ? Interpolation::Bicubic : Interpolation::Bilinear;
  if (squash && input.crop_share() == 1) return;
  resizing.crop_pct = input.crop_share();
  resizing.crop_mode = squash ? CropMode::Squash : CropMode::Center;
}

const char* pooling_of(const Architecture& architecture) {
  return std::holds_alternative<Vit>(architecture) ? "token" : "avg";
}

/// Those that make the model of `name` into this one.
Json vit_arguments(const Vit& vit, const std::string& name, const Shape& image) {
  const Vit usual = std::get<Vit>(find_model(name).architecture);
  Json arguments = Json::object();
  if (image.h != 224 || image.w != 224) arguments["img_size"] = {image.h, image.w};
  if (vit.patch != usual.patch) arguments["patch_size"] = vit.patch;
  if (vit.width != usual.width) arguments["embed_dim"] = vit.width;
  if (vit.depth != usual.depth) arguments["depth"] = vit.depth;
  if (vit.heads != usual.heads) arguments["num_heads"] = vit.heads;
  if (!vit.qkv_bias) arguments["qkv_bias"] = false;
  // timm rounds the product down.
  if (int64_t{vit.mlp_width} * usual.width != int64_t{usual.mlp_width} * vit.width)
    arguments["mlp_ratio"] =
        (vit.mlp_width + (vit.mlp_width % vit.width == 0 ? 0 : 0.5)) / vit.width;
  return arguments;
}

}  // namespace

ModelSpec read_timm_config(JsonSettings& config) {
  const std::string name = config.word("architecture");
  std::optional<ModelSpec> spec = named_model(name.substr(0, name.find('.')));
  if (!spec) config.reject("architecture", std::string("one of ") + kModelPatterns);
  config.choice("global_pool", {pooling_of(spec->architecture)});
  // Files from before timm 0.8 have all keys at the top.
  JsonSettings input =
      config.find("pretrained_cfg").is_null() ? config : config.part("pretrained_cfg");
  read_input(input, *spec);
  read_arguments(config, *spec);
  if (config.find("num_classes") != 0)  // which is a backbone
    spec->usual_classes = config.integer("num_classes", 1000, kMostClasses);
  for (const JsonSettings* part : {&config, &input}) {
    for (const char* key : {"label_names", "labels"}) {
      if (spec->class_names.empty()) spec->class_names = part->labels(key);
    }
  }
  return *spec;
}

Json timm_config(const Architecture& architecture, const ModelInterface& interface) {
  const Shape& image = interface.image;
  const Resizing& resizing = interface.resizing;
  const std::string name = nearest_name(architecture);
  const Vit* vit = std::get_if<Vit>(&architecture);
  const auto layer_of = [](const std::string& weight) {
    return weight.substr(0, weight.rfind('.'));
  };
  Json input{
      {"input_size", {image.c, image.h, image.w}},
      {"fixed_input_size", vit != nullptr},
      {"interpolation", resizing.interpolation == Interpolation::Bicubic ? "bicubic" : "bilinear"},
      {"crop_pct", resizing.crop_pct.value_or(1)},
      {"crop_mode",
       resizing.crop_pct && resizing.crop_mode == CropMode::Center ? "center" : "squash"},
      {"mean", interface.mean},
      {"std", interface.stddev},
      {"num_classes", interface.classes},
      {"classifier", layer_of(head_weight(architecture))}};
  // timm takes a stem that is named here for one of three channels, and adapts it.
  if (image.c == 3) input["first_conv"] = layer_of(stem_weight(architecture));

  Json arguments = vit != nullptr ? vit_arguments(*vit, name, image) : Json::object();
  if (image.c != 3) arguments["in_chans"] = image.c;
  Json config{{"architecture", name},
              {"num_classes", interface.classes},
              {"global_pool", pooling_of(architecture)},
              {"pretrained_cfg", input}};
  if (!arguments.empty()) config["model_args"] = arguments;
  if (!interface.class_names.empty()) config["label_names"] = interface.class_names;
  return config;
}

}  // namespace isotrain
