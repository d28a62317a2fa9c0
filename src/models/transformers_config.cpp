#include "base/errors.h"
#include "base/spelling.h"
#include "base/text.h"
#include "config/cli/json_text.h"
#include "models/configs.h"
#include "models/families.h"

namespace isotrain {
namespace {

using Json = nlohmann::json;

}  // namespace

ModelSpec read_transformers_config(JsonSettings& config) {
  const std::string type = config.word("model_type");
  const ModelFamily* family = family_of_model_type(type);
  if (family == nullptr) {
    std::vector<std::string> types;
    for (const ModelFamily* each : kModelFamilies) {
      if (each->model_type != nullptr) types.emplace_back(each->model_type);
    }
    types.insert(types.end(), kDecoderTypes.begin(), kDecoderTypes.end());
    config.reject("model_type",
                  fmt::format("\"{}\"{}", join(types, "\" or \""), did_you_mean(type, types)));
  }
  ModelSpec spec = family->read_transformers(config);
  spec.channels = config.integer("num_channels", 3, kMostChannels);
  spec.orientation = Orientation::Apply;  // as its pipelines and datasets do
  const int labels = count_of(config.find("id2label"));
  if (labels > kMostClasses)
    config.reject("id2label", fmt::format("at most {} labels", kMostClasses));
  spec.usual_classes = labels > 0 ? labels : config.integer("num_labels", 2, kMostClasses);
  spec.class_names = config.labels("id2label");
  if (!config.find("pruned_heads").empty()) config.reject("pruned_heads", "empty");
  spec.config = config.text();
  return spec;
}

Json transformers_config(const ModelSpec& spec, const ModelInterface& interface) {
  Json config = json_of(spec.config);
  config["architectures"] = {spec.architecture->transformers_class()};
  config["num_channels"] = interface.image.c;
  if (spec.architecture->has_fixed_input_size()) config["image_size"] = interface.image.h;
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
