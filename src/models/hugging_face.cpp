#include "models/hugging_face.h"

#include "base/text.h"
#include "config/cli/json_text.h"
#include "models/configs.h"
#include "models/families.h"
#include "models/file/model_graph.h"

namespace isotrain {
namespace {

/// Neither library has a key for it. Ours is written only where a run has differed from the
/// library.
constexpr const char* kOrientationKey = "isotrain_exif_orientation";
constexpr const char* kProblemKey = "problem_type";

ModelSpec read_config(const Path& path) {
  JsonSettings config(path);
  if (path.filename() == kModelFile || config.find("format") == kModelFormat)
    return read_model_file(config);
  const std::string type = config.word("model_type");
  if (is_among(type, kDecoderTypes)) return read_decoder_config(config);
  const bool of_timm = family_of_model_type(type) == nullptr &&
                       (config.find("pretrained_cfg").is_object() ||
                        (type.empty() && !config.find("input_size").is_null()));
  ModelSpec spec = of_timm ? read_timm_config(config) : read_transformers_config(config);
  if (const std::string problem = config.word(kProblemKey);
      problem != "single_label_classification")
    spec.problem_type = problem;
  if (!config.find(kOrientationKey).is_null()) {
    const bool applies = config.choice(kOrientationKey, {"apply", "ignore"}) == "apply";
    spec.orientation = applies ? Orientation::Apply : Orientation::Ignore;
  }
  return spec;
}

}  // namespace

Path description_in(const Path& folder) {
  return folder / (is_file(folder / kModelFile) ? kModelFile : kConfigFile);
}

Path weights_in(const Path& folder) {
  for (const char* name :
       {kWeightsFile, kShardIndexFile, "pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    // A dangling link, as an unfinished download leaves, must not pass for a folder without
    // weights.
    if (std::filesystem::exists(std::filesystem::symlink_status(folder / name)))
      return folder / name;
  }
  return {};
}

ModelSpec read_hugging_face(const Path& path) {
  if (!is_folder(path)) return read_config(path);
  ModelSpec spec = read_config(description_in(path));
  // One beside timm's configuration has only the kind of processor, or is left from another export.
  if (is_file(path / kPreprocessorFile) && !spec.config.empty() && !spec.decoder) {
    JsonSettings processor(path / kPreprocessorFile);
    read_image_processor(processor, spec);
  }
  spec.weights = weights_in(path);
  return spec;
}

void replace_model(const Path& folder, const std::function<void(const Path&)>& write) {
  replace_files(folder, {kExportedFiles.begin(), kExportedFiles.end()}, write);
}

void write_hugging_face(const Path& folder, const ModelSpec& spec,
                        const ModelInterface& interface) {
  if (spec.graph) return replace_file(folder / kModelFile, spec.graph->text(interface));
  if (spec.decoder) {
    nlohmann::json config = json_of(spec.config);
    for (const char* stale : {"torch_dtype", "dtype"}) config.erase(stale);
    return replace_file(folder / kConfigFile, json_text(config, 2) + '\n');
  }
  const bool of_timm = spec.config.empty();
  nlohmann::json config =
      of_timm ? timm_config(*spec.architecture, interface) : transformers_config(spec, interface);
  config.erase(kOrientationKey);
  config.erase(kProblemKey);
  if (interface.is_multi_label) config[kProblemKey] = kMultiLabelProblem;
  if (const bool applied = interface.orientation == Orientation::Apply; applied == of_timm)
    config[kOrientationKey] = applied ? "apply" : "ignore";
  replace_file(folder / kConfigFile, json_text(config, 2) + '\n');
  if (!of_timm)
    replace_file(folder / kPreprocessorFile, json_text(image_processor(interface), 2) + '\n');
}

}  // namespace isotrain
