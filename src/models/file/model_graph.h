#pragma once

#include "models/file/tensor_list.h"
#include "models/file/tp_splits.h"
#include "models/hugging_face.h"

namespace isotrain {

inline constexpr const char* kModelFormat = "isotrain-model";
/// Version 1 has one input and no loss, and splits only chains of layers.
inline constexpr int kModelFormatVersion = 2;

/// The model of a model file: any graph of layers. docs/model-file.md has the format.
class ModelGraph final : public Architecture {
 public:
  /// Refuses a model that cannot be computed.
  explicit ModelGraph(JsonSettings& file);

  /// One sample of the first input, channels last.
  const Shape& input() const { return inputs_[0].sample; }
  int inputs() const { return count_of(inputs_); }
  bool has_loss() const { return model_layers_ < count_of(layers_); }
  /// The same as pixels. An input that is no image is given as one row of them.
  Shape image() const;
  bool takes_images() const { return takes_images_; }
  int outputs() const { return outputs_; }
  /// Whole and in fp32.
  const Network& network() const { return network_; }

  /// Applies the layers to an `input`, in a block that has begun. Under `Loss::Custom`, that
  /// includes those of the loss, if it has one. Under `labels_each_place`, the result has its
  /// classes last.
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
  void read_inputs(JsonSettings& file);
  void read_layers(const JsonSettings& file);
  void read_outputs(JsonSettings& file);
  void check_weights(const std::set<std::string>& frozen) const;
  void find_head();
  void divide();
  /// The value that the last layer only reshapes, or with `classes_last` only transposes, if any.
  std::optional<int> source_of_output(bool classes_last) const;
  /// Which layers are needed for these values, or for their weights.
  std::vector<bool> layers_for(const std::vector<int>& wanted) const;
  /// Returns the input, and then each layer's output. Without `chosen`, it applies all layers, and
  /// in one block.
  std::vector<ValueId> apply_layers(Builder& b, ValueId x, std::optional<int> classes,
                                    const std::vector<bool>& chosen) const;

  std::string source_;
  std::string given_text_;
  nlohmann::json file_;
  std::vector<ListedTensor> inputs_, targets_;
  bool takes_images_ = false;
  std::vector<Layer> layers_;  ///< the model's, and then those of its loss
  int model_layers_ = 0;
  std::set<int> classifier_;
  std::vector<Value> whole_values_;  ///< as `find_tp_splits` takes them
  std::vector<TpSplit> splits_;
  std::string head_;
  Network network_;
  int outputs_ = 0;
  std::string description_;
};

/// The result has `ModelSpec::graph` set.
ModelSpec read_model_file(JsonSettings& file);

}  // namespace isotrain
