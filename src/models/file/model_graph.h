#pragma once

#include "models/file/tp_splits.h"
#include "models/hugging_face.h"

namespace isotrain {

inline constexpr const char* kModelFormat = "isotrain-model";
/// Version 1 has the same keys, and splits only chains of layers.
inline constexpr int kModelFormatVersion = 2;

/// The model of a model file: any graph of layers. docs/model-file.md has the format.
class ModelGraph final : public Architecture {
 public:
  /// Refuses a model that cannot be computed.
  explicit ModelGraph(JsonSettings& file);

  /// One sample, channels last.
  const Shape& input() const { return input_; }
  /// The same as pixels. An input that is no image is given as one row of them.
  Shape image() const;
  bool takes_images() const { return takes_images_; }
  int outputs() const { return outputs_; }
  /// Whole and in fp32.
  const Network& network() const { return network_; }

  /// Applies the layers to an `input`, in a block that has begun.
  ValueId apply(Builder& b, ValueId x, std::optional<int> classes = {}) const;

  /// The file, with its blocks and splits, and with what a run has changed.
  std::string text(const std::optional<ModelInterface>& changed = {}) const;

  std::string describe() const override { return description_; }
  ValueId build(Builder& b, ValueId x, int classes) const override;
  std::string stem() const override { return ""; }
  std::string head() const override { return head_; }
  std::optional<int> fixed_classes() const override;
  bool has_fixed_input_size() const override { return true; }
  std::string timm_name() const override { return ""; }

 private:
  void read_layers(const JsonSettings& file);
  void check_weights(const std::set<std::string>& frozen) const;
  void find_head();
  void divide();
  /// Returns the input, and then each layer's output.
  std::vector<ValueId> apply_layers(Builder& b, ValueId x, std::optional<int> classes,
                                    bool in_blocks) const;

  std::string source_;
  std::string given_text_;
  nlohmann::json file_;
  Shape input_;
  bool takes_images_ = false;
  std::vector<Layer> layers_;
  std::vector<TpSplit> splits_;
  std::string head_;
  Network network_;
  int outputs_ = 0;
  std::string description_;
};

/// The result has `ModelSpec::graph` set.
ModelSpec read_model_file(JsonSettings& file);

}  // namespace isotrain
