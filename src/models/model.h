#pragma once

#include <optional>
#include <variant>

#include "graph/ops/normalize.h"
#include "job/resizing.h"
#include "models/resnet.h"
#include "models/tied_mlp.h"
#include "models/vit.h"
#include "support/files.h"

namespace isotrain {

/// The files of a model's folder.
inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kPreprocessorFile = "preprocessor_config.json";

using Architecture = std::variant<ResNet, Vit, TiedMlp>;

/// What --model names.
struct ModelSpec {
  Architecture architecture;

  /// What the model says about its input, if anything.
  std::optional<int> image_size = {};
  std::optional<int> channels = {};
  std::vector<double> mean = {};
  std::vector<double> stddev = {};
  std::optional<Resizing> resizing = {};
  double dropout = 0;  ///< what --dropout defaults to

  /// For data that has no size, or no classes, of its own.
  int usual_image_size = 224;
  int usual_classes = 1000;

  /// Of a transformers model: its configuration, and its folder's weights. Each may be empty.
  std::string config = {};

  Path weights = {};
};

std::optional<ModelSpec> named_model(const std::string& name);

/// A built-in name, or the path of a Hugging Face config.json or folder.
ModelSpec find_model(const std::string& name);

std::string describe(const Architecture& architecture);

/// The network that classifies u8 images of the given shape.
Network build_classifier(const Architecture& architecture, const Shape& image,
                         const Normalize& normalization, int classes, const GraphOptions& options);

}  // namespace isotrain
