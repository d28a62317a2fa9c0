#include "models/model.h"

#include <algorithm>

#include "base/errors.h"
#include "base/pattern.h"
#include "base/spelling.h"
#include "base/text.h"
#include "config/job.h"
#include "ir/ops/mix.h"
#include "models/families.h"
#include "models/hugging_face.h"

namespace isotrain {
namespace {

constexpr size_t kLongestModelName = 200;

std::vector<std::string> names_like(const std::string& typed) {
  std::vector<std::string> names;
  for (const ModelFamily* family : kModelFamilies) {
    for (std::string& name : family->names_like(typed.substr(0, kLongestModelName)))
      names.push_back(std::move(name));
  }
  return names;
}

}  // namespace

const ModelFamily* family_of_model_type(std::string_view model_type) {
  for (const ModelFamily* family : kModelFamilies) {
    if (family->model_type != nullptr && family->model_type == model_type) return family;
  }
  return nullptr;
}

std::optional<ModelSpec> named_model(const std::string& name) {
  if (name.size() > kLongestModelName) return std::nullopt;
  for (const ModelFamily* family : kModelFamilies) {
    if (auto spec = family->named(to_lower(name))) return spec;
  }
  return std::nullopt;
}

std::string model_patterns() {
  std::vector<std::string> patterns(kModelFamilies.size());
  std::ranges::transform(kModelFamilies, patterns.begin(), &ModelFamily::patterns);
  return join(patterns, ", ");
}

ModelSpec find_model(const std::string& name) {
  if (auto spec = named_model(name)) return *spec;
  if (is_file(name) || is_folder(name)) return read_hugging_face(name);
  // timm writes resnet50.a1_in1k for one set of published weights.
  const bool tagged = !name.ends_with(".json") && named_model(name.substr(0, name.find('.')));
  const std::string on_hub = tagged ? "timm/" + name : name;
  if (name.size() < kLongestModelName && !Pattern(R"(\w[\w.-]*/[\w.-]+)").match(on_hub).empty() &&
      !name.ends_with(".json")) {
    refuse(
        "--model {0} is not a path. If it is a model of the Hugging Face hub, fetch it with\n  hf "
        "download {1} --include '*.json' --include '*.safetensors' --local-dir {2}\nand give "
        "--model {2}; pip install huggingface_hub brings hf",
        name, on_hub, "models/" + Path(name).filename().string());
  }
  refuse(
      "--model {} is neither a known model nor a path{}; use {}, an exported model, or a Hugging "
      "Face config.json or "
      "folder",
      name, did_you_mean(name, names_like(name)), model_patterns());
}

Network build_classifier(const Architecture& architecture, const Shape& image,
                         const Normalize& normalization, int classes, const GraphOptions& options,
                         Loss loss) {
  const auto model = [&](Builder& b, ValueId pixels) {
    ValueId x = normalize(b, b.begin_block("stem", pixels), normalization);
    if (b.mode() == Mode::Training && (options.mixes || options.erases)) x = mix(b, x);
    return architecture.build(b, x, classes);
  };
  return build_network(model, image, options, loss);
}

}  // namespace isotrain
