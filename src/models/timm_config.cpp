#include <algorithm>

#include "base/errors.h"
#include "models/configs.h"

namespace isotrain {
namespace {

using Json = nlohmann::json;

/// The keyword arguments that timm passes to the model's class.
void read_arguments(JsonSettings& config, ModelSpec& spec) {
  JsonSettings arguments = config.part("model_args");
  spec.channels = arguments.integer("in_chans", spec.channels.value_or(3), kMostChannels);
  const ArchitecturePtr named = spec.architecture;
  std::vector<std::string> known = named->read_timm_arguments(arguments, spec);
  arguments.choice("global_pool", {named->timm_pooling()});
  known.insert(known.end(), {"in_chans", "num_classes", "global_pool"});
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

}  // namespace

ModelSpec read_timm_config(JsonSettings& config) {
  const std::string name = config.word("architecture");
  std::optional<ModelSpec> spec = named_model(name.substr(0, name.find('.')));
  if (!spec) config.reject("architecture", "one of " + model_patterns());
  config.choice("global_pool", {spec->architecture->timm_pooling()});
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
  Json input{
      {"input_size", {image.c, image.h, image.w}},
      {"fixed_input_size", architecture.has_fixed_input_size()},
      {"interpolation", resizing.interpolation == Interpolation::Bicubic ? "bicubic" : "bilinear"},
      {"crop_pct", resizing.crop_pct.value_or(1)},
      {"crop_mode",
       resizing.crop_pct && resizing.crop_mode == CropMode::Center ? "center" : "squash"},
      {"mean", interface.mean},
      {"std", interface.stddev},
      {"num_classes", interface.classes},
      {"classifier", architecture.head()}};
  // timm takes a stem that is named here for one of three channels, and adapts it.
  if (image.c == 3) input["first_conv"] = architecture.stem();

  Json arguments = Json::object();
  architecture.write_timm_arguments(image, arguments);
  if (image.c != 3) arguments["in_chans"] = image.c;
  Json config{{"architecture", architecture.timm_name()},
              {"num_classes", interface.classes},
              {"global_pool", architecture.timm_pooling()},
              {"pretrained_cfg", input}};
  if (!arguments.empty()) config["model_args"] = arguments;
  if (!interface.class_names.empty()) config["label_names"] = interface.class_names;
  return config;
}

}  // namespace isotrain
