#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "isotrain/loss.h"
#include "isotrain/nonlinearity.h"

namespace isotrain {

class Builder;
class ModelGraph;

/// A value in a model. Each sample has height x width x channels of it, channels last; tokens run
/// along the width.
class Activation {
 private:
  friend class Net;
  friend struct NetAccess;
  explicit Activation(int id) : id_(id) {}
  int id_;
};

struct LayerOptions {
  bool bias = true;
  /// Lets tensor-parallel ranks share out the outputs. The next linear layer or convolution then
  /// shares out its inputs, and the ranks talk once, after that.
  bool split = false;
  bool gelu = false;  ///< follows the bias
};

struct NormOptions {
  double epsilon = 1e-5;
};

struct ConvWindow {
  int size = 3;
  int stride = 1;
  int padding = 1;
};

/// Records a model as it would run on one device. A layer creates the weights "NAME.weight" and
/// "NAME.bias", in PyTorch's shapes. A name that is used again shares them.
///
/// Each call throws an InputError for what cannot be computed.
class Net {
 public:
  /// Starts a block: the unit of pipeline cuts, of recomputation and of ZeRO 3. Only the values
  /// that it is given pass from one block to the next, and go on as those that it returns.
  Activation block(const std::string& name, Activation x);
  std::vector<Activation> block(const std::string& name, const std::vector<Activation>& passing);

  /// Any layer of docs/model-file.md, with its keys as a JSON object:
  /// `layer("norm", "rms_norm", {x}, R"({"epsilon": 1e-5})")`. A sharded input stays so where the
  /// layer allows that.
  Activation layer(const std::string& name, const std::string& op,
                   const std::vector<Activation>& inputs, const std::string& keys = "{}");

  /// Weights start uniform within 1 / sqrt(inputs), as PyTorch's do, and biases at zero.
  Activation linear(const std::string& name, Activation x, int outputs,
                    const LayerOptions& options = {});
  Activation conv(const std::string& name, Activation x, int outputs, const ConvWindow& window = {},
                  const LayerOptions& options = {});

  /// Keeps the number of channels, and lets each group of them see only itself. It has no bias.
  Activation grouped_conv(const std::string& name, Activation x, int groups,
                          const ConvWindow& window = {});

  /// Over one grain.
  Activation batch_norm(const std::string& name, Activation x, const NormOptions& options = {});
  /// Multiplies each channel by its element of "NAME.gamma".
  Activation layer_scale(const std::string& name, Activation x, double start = 1e-5);
  Activation layer_norm(const std::string& name, Activation x, double epsilon = 1e-5);

  /// The linear layers "NAME.qkv" and "NAME.proj" around multi-head attention.
  Activation self_attention(const std::string& name, Activation tokens, int heads);
  /// Lines the pixels up behind the class token "cls_token", and adds "pos_embed".
  Activation embed_tokens(Activation patches);
  Activation first_token(Activation tokens);

  Activation relu(Activation x);
  Activation gelu(Activation x);
  Activation apply(Nonlinearity function, Activation x, float a = 0, float b = 0);
  /// Element by element.
  Activation add(Activation x, Activation y);
  Activation multiply(Activation x, Activation y);
  /// Along the channels.
  Activation concatenate(const std::vector<Activation>& parts);
  /// In training, these drop elements and whole samples.
  Activation dropout(Activation x, double rate);
  Activation drop_path(Activation x, double rate);

  Activation max_pool(Activation x, const ConvWindow& window = {3, 2, 1});
  /// Over the whole image.
  Activation mean_pool(Activation x);
  /// The padding counts as zeros.
  Activation average_pool(Activation x, const ConvWindow& window);
  Activation adaptive_pool(Activation x, int height, int width);

  /// One row, channel by channel, as PyTorch flattens an image.
  Activation flatten(Activation x);
  /// Keeps the order of the elements.
  Activation reshape(Activation x, int height, int width, int channels);

  using Forward = std::function<Activation(Net& net, Activation input)>;
  /// From the output of `Forward` and a target, one number for each sample.
  using LossFunction = std::function<Activation(Net& net, Activation output, Activation target)>;

 private:
  friend class ModelFile;
  friend struct NetAccess;
  Activation layers(const ModelGraph& graph, Activation x);

  explicit Net(Builder& builder) : builder_(builder) {}

  Builder& builder_;
};

struct SampleShape {
  int height = 1;
  int width = 1;
  int channels = 1;
};

struct ModelDefinition {
  SampleShape input;
  Loss loss = Loss::CrossEntropy;
  /// It is called twice, for training and for evaluation, and must make the same calls both times.
  Net::Forward forward;
  /// The value that a weight or statistic starts with. Without one it starts as its layer says.
  std::function<std::optional<std::vector<float>>(const std::string& name)> start = {};
  /// Under `Loss::Custom`, with the shape of each sample's target.
  Net::LossFunction custom_loss = {};
  SampleShape target = {};

  // Under `Loss::CrossEntropy`, as in PyTorch. The mean is over the labels of the whole batch.
  int ignore_index = -100;
  std::vector<float> class_weights = {};
  /// Whether a model file's output has its classes on its first axis, and a label for each place
  /// along the others.
  bool labels_each_place = false;
};

}  // namespace isotrain
