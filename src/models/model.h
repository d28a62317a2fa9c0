#pragma once

#include <optional>

#include "base/files.h"
#include "config/job.h"
#include "ir/ops/normalize.h"
#include "models/decoder.h"

namespace isotrain {

/// The files of a model's folder.
inline constexpr const char* kWeightsFile = "model.safetensors";
/// Under an average of the weights, an export has the one that is not its model beside that.
inline constexpr const char* kAverageFile = "model.average.safetensors";
inline constexpr const char* kTrainedFile = "model.trained.safetensors";
inline constexpr const char* kShardIndexFile = "model.safetensors.index.json";
inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kModelFile = "isotrain_model.json";
inline constexpr const char* kPreprocessorFile = "preprocessor_config.json";
/// What an export replaces. Without its description a folder is no model, so that comes last.
inline constexpr std::array kExportedFiles{kWeightsFile,      kAverageFile, kTrainedFile,
                                           kPreprocessorFile, kConfigFile,  kModelFile};

/// transformers' problem_type for a sigmoid on each output.
inline constexpr const char* kMultiLabelProblem = "multi_label_classification";

class ModelGraph;

/// What --model names.
struct ModelSpec {
  ArchitecturePtr architecture;

  /// What the model says about its input and its outputs, if anything.
  std::optional<Sides> image_size = {};
  std::optional<int> channels = {};
  std::vector<double> mean = {};
  std::vector<double> stddev = {};
  std::optional<Resizing> resizing = {};
  std::optional<Orientation> orientation = {};
  std::vector<std::string> class_names = {};
  /// Its problem_type, if that asks for another loss than the softmax's.
  std::string problem_type = {};
  double dropout = 0;  ///< what --dropout defaults to
  /// A setting that changes only training, and that is not computed, with its remedy.
  std::string untrainable = {};

  /// For data that has no size, or no classes, of its own.
  int usual_image_size = 224;
  int usual_classes = 1000;
  /// Whether such models are mostly trained with a mean and a deviation of 0.5, and not ImageNet's.
  bool has_usual_mean_of_half = false;
  /// Whether others publish weights for it. If it is not `has_usual_mean_of_half`, they all
  /// normalize as for ImageNet.
  bool is_published = false;
  /// Whether its library takes the image processor's size, and resamples the positions for it.
  bool resamples_positions = false;

  /// The configuration of a transformers model. Empty for any other.
  std::string config = {};
  /// Those in its folder, if there are any.
  Path weights = {};
  std::vector<std::string> notices = {};
  /// The architecture again, if it is a model file's.
  std::shared_ptr<const ModelGraph> graph = {};
  std::optional<DecoderConfig> decoder = {};

  /// The names that its exports have.
  Naming naming() const { return config.empty() ? Naming::Timm : Naming::Transformers; }
};

/// The built-in model that has this name in timm.
std::optional<ModelSpec> named_model(const std::string& name);

/// The built-in names, as a shell would expand them.
std::string model_patterns();

/// A built-in name, or the path of a model file, of a Hugging Face config.json, or of their folder.
ModelSpec find_model(const std::string& name);

/// The network that classifies u8 images of the given shape.
Network build_classifier(const Architecture& architecture, const Shape& image,
                         const Normalize& normalization, int classes, const GraphOptions& options,
                         Loss loss = Loss::CrossEntropy);

}  // namespace isotrain
