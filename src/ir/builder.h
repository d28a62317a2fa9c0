#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/graph.h"

namespace isotrain {

enum class Mode : uint8_t { Training, Evaluation };

/// What the job says about the form of a graph.
struct GraphOptions {
  int max_tp = 1;
  DType type = DType::F32;  ///< of activations and weights
  bool tf32 = false;
  double dropout = 0;
  double drop_path = 0;  ///< of the deepest branch
  double smoothing = 0;
  std::set<std::string> frozen = {};  ///< weights, by their own names
  bool mixes = false;  ///< in training, images are mixed, and so have a probability for each class
  bool erases = false;
  std::optional<double> binary_threshold = {};
  std::optional<Shape> evaluation_image = {};  ///< if it is not that of training
  /// Queries, keys and values have a matrix each, for an optimizer that treats a matrix as a whole.
  bool parts_qkv = false;
  bool zeroes_branches = false;  ///< the last BatchNorm of each starts with a scale of 0
  /// For a checkpoint that was made so: a model file is divided as version 1 of its format was, and
  /// no classifier is split by classes.
  bool divides_as_format_1 = false;
  Loss loss = Loss::CrossEntropy;  ///< `build_network` sets it
  /// Under cross-entropy, a model file's output has a label for each place along its further axes.
  bool labels_each_place = false;
  bool weighs_classes = false;
};

/// What a model of the user's own says about a weight, in place of what its layer would.
struct StoredWeight {
  std::string name;
  std::vector<int64_t> dims = {};  ///< empty keeps the layer's
  bool frozen = false;
  bool transposed = false;
  double momentum = kBatchNormMomentum;
  /// If set, it is no parameter, but this value, which is computed from weights alone.
  ValueId computed = kNoValue;
  std::optional<Initializer> start = {};
};

/// Records a model as a graph. Models call the layer functions in ir/ops, which call this.
class Builder {
 public:
  Builder(Mode mode, const GraphOptions& options) : mode_(mode), options_(options) {}

  Mode mode() const { return mode_; }
  const GraphOptions& options() const { return options_; }
  Graph& graph() { return graph_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  Value value(ValueId id) const { return graph_.values[id]; }

  /// A value that the host supplies; `shape.n` is ignored. A name that is taken gives the same
  /// value.
  ValueId input(const std::string& name, const Shape& shape);

  /// Each sample's position in the global batch, and the StepControl.
  ValueId positions();
  ValueId control();

  /// Numbers the layers that draw random numbers.
  int next_random_layer() { return random_layers_++; }

  /// Drop-path rises with depth, from 0 in the first of `layers` to the job's rate in the last.
  double drop_path_at(int layer, int layers) const {
    return layers > 1 ? options_.drop_path * layer / (layers - 1) : 0;
  }

  /// Ends the current block with `passing`, and starts one that takes them. Returns them, made
  /// whole.
  std::vector<ValueId> begin_block(std::string name, std::vector<ValueId> passing);
  ValueId begin_block(std::string name, ValueId x) {
    return begin_block(std::move(name), std::vector{x})[0];
  }

  /// Makes an output of the last block whole, and copies it if it is one of that block's inputs.
  ValueId end_block(ValueId x);

  /// Whether a classifier so wide is split by classes, together with its loss.
  bool splits_classes(int64_t classes) const;

  /// Gives the loss this value in place of the model's result: logits with the classes last, or
  /// under `Loss::Custom` each sample's loss.
  void score(ValueId x) { scored_ = x; }
  ValueId scored() const { return scored_; }

  /// A name that is taken gives another use of the same weight.
  ValueId parameter(Parameter parameter);

  /// From now on, the parameter that a layer calls `own` is `stored`.
  void store_as(const std::string& own, StoredWeight stored) { stored_[own] = std::move(stored); }

  /// A parameter with an element for each channel of `x`, cut as `x` is.
  ValueId channel_parameter(std::string name, ValueId x, Initializer initializer);

  /// The widths of `max_tp` slices of `channels`, in whole units as evenly as they go, with any
  /// remainder in the last. Empty if that is too narrow to cut.
  std::vector<int64_t> slice_widths(int64_t channels, int64_t unit) const;

  /// A new activation that is sharded as `x` is, with each tile's shape passed through `reshape`.
  Value like(ValueId x, const std::function<void(Shape&)>& reshape = {}) const;

  /// Appends a compute node, and returns its first output. That has a gradient if an input has one.
  ValueId apply(OpPtr op, std::vector<ValueId> inputs, std::vector<Value> outputs);

  /// `x` itself if it is whole, else the sum or the concatenation of its slices.
  ValueId replicated(ValueId x);

  /// A whole `x`, cut along the axis of `leader` as that is.
  ValueId sharded_like(ValueId x, ValueId leader);

  /// `x` as the fused kernels take it: in the type of the weights, and whole or cut by channels.
  ValueId by_channels(ValueId x);

 private:
  void require_in_block(ValueId x) const;
  ValueId as_stored(ValueId computed, const Parameter& parameter);

  Mode mode_;
  GraphOptions options_;
  int random_layers_ = 0;
  ValueId scored_ = kNoValue;
  ValueId first_in_block_ = 0;
  std::unordered_map<std::string, int> parameter_numbers_;
  std::unordered_map<std::string, StoredWeight> stored_;
  Graph graph_;
  std::vector<Parameter> parameters_;
};

/// Turns images into logits, and begins a block before its first layer.
using Model = std::function<ValueId(Builder&, ValueId images)>;

/// One of the fused losses, or a function that gives each sample's from the logits and a target.
struct Objective {
  Objective(Loss loss = Loss::CrossEntropy) : kind(loss) {}

  Loss kind;
  std::function<ValueId(Builder&, ValueId logits, ValueId target)> custom = {};
  Shape target = {};
};

/// The model under a loss, fused and differentiated.
Network build_network(const Model& model, const Shape& image, const GraphOptions& options,
                      const Objective& objective = {});

}  // namespace isotrain
