#include "models/model.h"

#include <map>
#include <regex>

#include "base/errors.h"
#include "base/spelling.h"
#include "base/text.h"
#include "config/job.h"
#include "models/hugging_face.h"

namespace isotrain {
namespace {

constexpr size_t kLongestName = 200;

std::map<std::string, ModelSpec> named_resnets() {
  std::map<std::string, ModelSpec> models;
  for (const int n : {1, 3, 5, 7, 9, 18}) {
    models[fmt::format("resnet{}", 6 * n + 2)] = {
        .architecture = ResNet{false, true, 16, {16, 32, 64}, {n, n, n}},
        .usual_image_size = 32,
        .usual_classes = 10};
  }
  const std::vector narrow{64, 128, 256, 512};
  const std::vector wide{256, 512, 1024, 2048};
  const std::map<std::string, ResNet> torchvision{
      {"resnet18", {false, false, 64, narrow, {2, 2, 2, 2}}},
      {"resnet34", {false, false, 64, narrow, {3, 4, 6, 3}}},
      {"resnet50", {true, false, 64, wide, {3, 4, 6, 3}}},
      {"resnet101", {true, false, 64, wide, {3, 4, 23, 3}}},
      {"resnet152", {true, false, 64, wide, {3, 8, 36, 3}}},
      {"resnet200", {true, false, 64, wide, {3, 24, 36, 3}}},
      {"wide_resnet50_2", {true, false, 64, wide, {3, 4, 6, 3}, false, false, 2}},
      {"wide_resnet101_2", {true, false, 64, wide, {3, 4, 23, 3}, false, false, 2}}};
  for (const auto& [name, resnet] : torchvision) models[name] = {resnet};
  return models;
}

std::map<std::string, Vit> vit_sizes() {
  return {{"tiny", {.width = 192, .depth = 12, .heads = 3, .mlp_width = 768}},
          {"small", {.width = 384, .depth = 12, .heads = 6, .mlp_width = 1536}},
          {"base", {.width = 768, .depth = 12, .heads = 12, .mlp_width = 3072}},
          {"large", {.width = 1024, .depth = 24, .heads = 16, .mlp_width = 4096}},
          {"huge", {.width = 1280, .depth = 32, .heads = 16, .mlp_width = 5120}},
          {"giant", {.width = 1408, .depth = 40, .heads = 16, .mlp_width = 6144}}};
}

std::optional<ModelSpec> named_vit(const std::string& name) {
  const std::map<std::string, Vit> sizes = vit_sizes();
  std::smatch parts;
  if (!std::regex_match(
          name, parts,
          std::regex(
              R"((?:vit|deit)_([a-z]{1,9})_patch(\d{1,6})_(\d{1,6})(?:_in21k|_dino|_sam)?)")) ||
      !sizes.contains(parts[1])) {
    return std::nullopt;
  }
  Vit vit = sizes.at(parts[1]);
  vit.patch = std::stoi(parts[2]);
  const int image_size = std::stoi(parts[3]);
  if (vit.patch < 1 || vit.patch > image_size || image_size > kLargestImageSize) {
    refuse("--model {}: use a patch from 1 to the image size, and an image size up to {}", name,
           kLargestImageSize);
  }
  return ModelSpec{.architecture = vit,
                   .image_size = Sides::square(image_size),
                   .usually_halves = name.starts_with("vit") && !name.ends_with("dino")};
}

/// The built-in names, with the patch and the image size of `like` if it ends in them.
std::vector<std::string> model_names(const std::string& like) {
  std::smatch parts;
  const std::string ending =
      std::regex_search(like, parts, std::regex(R"((\d{1,2})[-_](\d{1,4})$)"))
          ? parts.str(1) + '_' + parts.str(2)
          : "16_224";
  std::vector<std::string> names{"tied_mlp"};
  for (const auto& entry : named_resnets()) names.push_back(entry.first);
  for (const auto& entry : vit_sizes())
    names.push_back(fmt::format("vit_{}_patch{}", entry.first, ending));
  return names;
}

}  // namespace

std::optional<ModelSpec> named_model(const std::string& name) {
  const std::string lower = to_lower(name);
  if (lower == "tied_mlp")
    return ModelSpec{.architecture = TiedMlp{}, .usual_image_size = 28, .usual_classes = 10};
  const std::map<std::string, ModelSpec> resnets = named_resnets();
  if (lower.size() > kLongestName) return std::nullopt;
  // Older versions of timm had the source of the weights in the name.
  const std::string plain = std::regex_replace(
      lower, std::regex(R"(^(?:tv|ssl|swsl)_(resnet\d+)$|^gluon_(resnet\d+)_v1b$)"), "$1$2");
  return resnets.contains(plain) ? resnets.at(plain) : named_vit(lower);
}

std::string nearest_name(const Architecture& architecture) {
  if (const Vit* vit = std::get_if<Vit>(&architecture)) {
    for (const auto& [size, usual] : vit_sizes()) {
      if (usual.width == vit->width)
        return fmt::format("vit_{}_patch{}_224", size, usual.depth > 24 ? 14 : 16);
    }
    return "vit_base_patch16_224";
  }
  for (const auto& [name, spec] : named_resnets()) {
    if (describe(spec.architecture) == describe(architecture)) return name;
  }
  return describe(architecture) == describe(TiedMlp{}) ? "tied_mlp" : "";
}

ModelSpec find_model(const std::string& name) {
  if (auto spec = named_model(name)) return *spec;
  if (is_file(name) || is_folder(name)) return read_hugging_face(name);
  // timm writes resnet50.a1_in1k for one set of published weights.
  const bool tagged = !name.ends_with(".json") && named_model(name.substr(0, name.find('.')));
  const std::string on_hub = tagged ? "timm/" + name : name;
  if (name.size() < kLongestName && std::regex_match(on_hub, std::regex(R"(\w[\w.-]*/[\w.-]+)")) &&
      !name.ends_with(".json")) {
    refuse(
        "--model {0} is not a path. If it is a model of the Hugging Face hub, fetch it with\n  hf "
        "download {1} --include '*.json' --include '*.safetensors' --local-dir {2}\nand give "
        "--model {2}; pip install huggingface_hub brings hf",
        name, on_hub, "models/" + Path(name).filename().string());
  }
  refuse(
      "--model {} is neither a known model nor a path{}; use {}, or a Hugging Face config.json or "
      "folder",
      name, did_you_mean(name, model_names(name)), kModelPatterns);
}

std::string describe(const Architecture& architecture) {
  return std::visit([](const auto& model) { return model.describe(); }, architecture);
}

Network build_classifier(const Architecture& architecture, const Shape& image,
                         const Normalize& normalization, int classes, const GraphOptions& options) {
  const auto model = [&](Builder& b, ValueId pixels) {
    const ValueId x = normalize(b, b.begin_block("stem", pixels), normalization);
    return std::visit([&](const auto& layers) { return layers.build(b, x, classes); },
                      architecture);
  };
  return build_network(model, image, options);
}

}  // namespace isotrain
