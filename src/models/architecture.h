#pragma once

#include <nlohmann/json_fwd.hpp>

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/builder.h"

namespace isotrain {

class JsonSettings;
struct ModelSpec;

/// Whose names a file of weights uses. A parameter's own name is timm's.
enum class Naming : uint8_t {
  Timm,
  Transformers,
  TransformersBackbone,  ///< a model saved without its classifier, and so without a prefix
  Torchvision,
};

/// What follows a layer's name in those of attention's projections, packed and apart.
inline constexpr const char* kQkv = ".attn.qkv";
inline constexpr std::array kQkvParts{".attn.query", ".attn.key", ".attn.value"};

/// How a stored tensor is made to serve for another input than it was trained on.
struct Adaptation {
  std::string description;
  std::function<std::vector<float>(const std::vector<float>&)> apply;
};

/// One model of a family, with all that the rest of the program may ask of it.
class Architecture {
 public:
  virtual ~Architecture() = default;

  /// Every setting. What follows " init=" changes only the starting weights.
  virtual std::string describe() const = 0;

  /// Builds the model from normalized images to logits, in a block that has begun.
  virtual ValueId build(Builder& b, ValueId x, int classes) const = 0;

  /// The layer that reads the pixels, and the one that makes the logits. A model file's stem is
  /// empty, since nothing adapts it, and so may its head be.
  virtual std::string stem() const = 0;
  virtual std::string head() const = 0;

  /// The number of outputs, if the model has no head that can be replaced.
  virtual std::optional<int> fixed_classes() const { return std::nullopt; }

  /// Whether the shapes of its weights depend on the size of the image.
  virtual bool has_fixed_input_size() const { return false; }

  /// Whether its residual branches end in a BatchNorm.
  virtual bool has_normalized_branches() const { return false; }

  /// The depth by which --layer-decay groups a parameter that `block` is the first to use.
  virtual int layer_of(const std::string& /*parameter*/, int block) const { return block; }

  /// How to adapt a stored tensor whose second axis has another length than the parameter's.
  virtual std::optional<Adaptation> adaptation(const Parameter& /*parameter*/,
                                               int64_t /*stored_length*/,
                                               const Shape& /*image*/) const {
    return std::nullopt;
  }

  /// The tensors that hold a parameter in other libraries' files: equal parts along its first axis.
  virtual std::vector<std::string> transformers_names(const std::string& parameter) const {
    return {parameter};
  }
  virtual std::string torchvision_name(const std::string& parameter) const { return parameter; }

  /// The parameter that a stored tensor holds, in a model without a stem. Nothing if it is unused.
  virtual std::optional<std::string> parameter_name(const std::string& stored) const {
    return stored;
  }

  /// The class that loads it in transformers, if there is one.
  virtual std::string transformers_class() const { return ""; }

  /// timm's name for the nearest model, its global_pool, and the model_args that make that one into
  /// this.
  virtual std::string timm_name() const = 0;
  virtual std::string timm_pooling() const { return "avg"; }
  virtual void write_timm_arguments(const Shape& /*image*/, nlohmann::json& /*arguments*/) const {}

  /// Changes `spec` by the model_args that this family knows, and returns their names.
  virtual std::vector<std::string> read_timm_arguments(JsonSettings& /*arguments*/,
                                                       ModelSpec& /*spec*/) const {
    return {};
  }

  std::vector<std::string> tensor_names(const std::string& parameter, Naming naming) const;
  bool in_head(const std::string& parameter) const { return parameter.starts_with(head() + '.'); }
};

using ArchitecturePtr = std::shared_ptr<const Architecture>;

/// `name` with each first of a pair replaced by the second, in turn.
std::string renamed(std::string name,
                    std::initializer_list<std::pair<const char*, const char*>> renamings);

}  // namespace isotrain
