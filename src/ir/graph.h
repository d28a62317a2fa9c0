#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "ir/op.h"
#include "ir/parameter.h"
#include "isotrain/loss.h"

namespace isotrain {

using ValueId = int;
inline constexpr ValueId kNoValue = -1;

/// How a value relates to the job's slices.
enum class Sharding : uint8_t {
  Replicated,  ///< one tile, repeated on every tensor-parallel rank
  Sharded,     ///< each slice has a part of one axis
  Partial,     ///< each slice has a term of a sum
};

enum class Role : uint8_t {
  Activation,
  Parameter,
  Control,    ///< the StepControl
  Discarded,  ///< never read: a frozen weight's gradient, or what a recomputation would add again

  // The rest are never kept: each tile is added to an exact sum as soon as it is computed.
  Gradient,        ///< of a weight, from one use
  Factor,          ///< THOR's, of a weight
  BatchStatistic,  ///< of a running statistic
  Metric,          ///< each sample's loss, and its label's rank
};

struct Value {
  std::vector<Shape> tiles;  ///< one if whole, else one for each slice
  Sharding sharding = Sharding::Replicated;
  Role role = Role::Activation;
  /// `Shape::n` stands for the samples of a grain. An activation without that is computed from
  /// weights alone, once for each grain.
  bool per_sample = true;
  bool differentiable = false;
  int parameter = -1;  ///< for a parameter, or what is accumulated for one
  /// Of a sharded value: the slices cut this axis, which is `groups` equal runs that are each cut
  /// alike. Packed queries, keys and values are 3.
  int axis = -1;
  int groups = 1;

  bool accumulated() const { return role >= Role::Gradient; }

  /// A whole value gives its one tile for any slice.
  Shape tile(int slice, int64_t samples) const;

  /// One sample, with all slices put together.
  Shape whole() const;
  int64_t channels() const { return whole().c; }
  bool has_equal_tiles() const { return std::ranges::count(tiles, tiles[0]) == std::ssize(tiles); }
};

enum class NodeKind : uint8_t {
  Compute,    ///< runs `op` on each tile
  AllReduce,  ///< partial to whole, along the slice tree
  AllGather,  ///< split to whole
  Split,      ///< whole to split
};

struct Node {
  NodeKind kind = NodeKind::Compute;
  OpPtr op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// It runs once for a grain, with every tile of each value as an operand.
  bool takes_all_slices = false;
  /// Whether it may be put off to the second half of a split backward pass, if it computes only
  /// weight gradients.
  bool may_wait = true;

  Op::Norm norm() const { return op ? op->norm() : Op::Norm::None; }

  /// Null if its op is of another type.
  template <class T>
  const T* op_as() const {
    return dynamic_cast<const T*>(op.get());
  }
};

/// The unit of placement. Whole values pass from each block to the next, and the gradients of some
/// of them pass back.
struct Block {
  std::string name;
  std::vector<ValueId> inputs = {};
  std::vector<ValueId> outputs = {};  ///< none in the last block
  std::vector<ValueId> input_gradients = {};
  std::vector<ValueId> output_gradients = {};
  std::vector<Node> forward = {};
  std::vector<Node> backward = {};
};

/// What the host supplies for each sample. The value gives its shape and type.
struct Input {
  std::string name;
  ValueId value = kNoValue;
};

inline constexpr const char* kImagesInput = "images";
inline constexpr const char* kLabelsInput = "labels";    ///< an i32 class
inline constexpr const char* kTargetsInput = "targets";  ///< an fp32 for each output
inline constexpr const char* kClassWeightsInput = "class weights";
/// A model file's further inputs, and the targets of its loss, by their numbers from 0.
inline std::string numbered_input(int number) {
  return number == 0 ? kImagesInput : "input " + std::to_string(number);
}
inline std::string numbered_target(int number) {
  return number == 0 ? kTargetsInput : "target " + std::to_string(number);
}
/// An i32 place in the global batch, which keys random masks. The runtime supplies it.
inline constexpr const char* kPositionsInput = "positions";

/// What one device would compute for one grain.
struct Graph {
  std::vector<Value> values;
  std::vector<Block> blocks;
  std::vector<Input> inputs;  ///< the first block's comes first
  ValueId logits = kNoValue;  ///< what a prediction returns

  ValueId add(Value value);
  /// `kNoValue` if there is none of that name.
  ValueId input(std::string_view name) const;
  bool is_input(ValueId id) const;

  /// How often each value is read in these blocks. Leaving them counts as a read.
  std::vector<int> count_reads(std::span<const Block> within) const;

  /// How many times a compute node runs for one grain: once, or once for each slice.
  int slices(const Node& node) const;

  /// What a compute node runs for one slice of a grain of `samples`.
  Kernel kernel(const Node& node, int slice, int64_t samples) const;
};

/// A model with its loss, for training and for evaluation.
struct Network {
  int max_tp = 1;
  DType type = DType::F32;  ///< of activations, and of the weights as kernels read them
  Loss loss = Loss::CrossEntropy;
  std::vector<Parameter> parameters;
  Graph training;
  Graph evaluation;
  Graph refresh;  ///< a plan's own, under THOR: training with the factors

  /// The number of elements, in all and without the frozen ones.
  int64_t weights() const;
  int64_t trained_weights() const;
};

}  // namespace isotrain
