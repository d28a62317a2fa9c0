#include "models/file/layer.h"

#include <map>

#include "base/errors.h"
#include "base/text.h"
#include "config/job.h"
#include "ir/ops/add.h"
#include "ir/ops/attention.h"
#include "ir/ops/average_pool.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/bias.h"
#include "ir/ops/channels.h"
#include "ir/ops/dropout.h"
#include "ir/ops/gelu.h"
#include "ir/ops/grouped_conv.h"
#include "ir/ops/layer_norm.h"
#include "ir/ops/multiply.h"
#include "ir/ops/pointwise.h"
#include "ir/ops/pool.h"
#include "ir/ops/rearrange.h"
#include "ir/ops/relu.h"

namespace isotrain {
namespace {

using Kind = Layer::Kind;
using On = const Layer::Operands&;

constexpr double kMostWeightsInLayer = 0x1p36;
constexpr size_t kMostParts = 256;

/// Fills in a layer from its entry.
class Reader {
 public:
  Reader(JsonSettings& entry, Layer& layer, const std::set<std::string>& frozen)
      : entry_(entry), layer_(layer), frozen_(frozen), name_(layer.name) {}

  void linear() { product(std::nullopt); }
  void conv() {
    if (entry_.find("group_channels").is_null()) return product(conv_window());
    if (!entry_.find("outputs").is_null())
      entry_.reject("outputs", "left out, as groups keep their channels");
    layer_.unit = entry_.integer("group_channels", kMostClasses);
    weight("weight");
    does(Kind::Channelwise, [name = name_, group = layer_.unit, window = conv_window(),
                             biased = has_bias()](Builder& b, On on) {
      require_few_weights(b.value(on.x()).channels(), group, window);
      const ValueId y = grouped_conv(b, name, on.x(), group, window,
                                     Initializer::by_fan_in(group * window.size * window.size));
      return biased ? isotrain::bias(b, name, y) : y;
    });
  }

  void batch_norm() {
    const bool constant_scale = weight("weight").frozen;
    const bool constant = weight("bias").frozen && constant_scale;
    weight("running_mean");
    weight("running_var");
    const bool fixed = entry_.flag("fixed", false);
    if (fixed && !constant)
      entry_.reject("fixed", "false, unless the weight and the bias are frozen");
    does(Kind::Channelwise, [name = name_, epsilon = entry_.positive("epsilon", kBatchNormEpsilon),
                             observes = constant && !fixed](Builder& b, On on) {
      return isotrain::batch_norm(b, name, on.x(), epsilon, observes);
    });
  }

  void layer_norm() {
    by_channel("weight", "weight");
    by_channel("bias", "bias");
    does(Kind::Whole,
         [name = name_, epsilon = entry_.positive("epsilon", kBatchNormEpsilon)](
             Builder& b, On on) { return isotrain::layer_norm(b, name, on.x(), epsilon); });
  }

  void scale() {
    by_channel("weight", "gamma");
    does(Kind::Channelwise,
         [name = name_](Builder& b, On on) { return layer_scale(b, name, on.x(), 1); });
  }
  void shift() {
    by_channel("weight", "bias");
    does(Kind::Channelwise,
         [name = name_](Builder& b, On on) { return isotrain::bias(b, name, on.x()); });
  }
  void repeated_weight() {
    weight("weight");
    const std::vector<int> shape = entry_.integers("shape", kMostElementsInSample);
    does(Kind::Whole,
         [name = name_ + ".weight", dims = std::vector<int64_t>(shape.begin(), shape.end())](
             Builder& b, On /*on*/) { return repeat_weight(b, name, dims); });
  }

  void attention() {
    layer_.unit = entry_.integer("head_width", kMostClasses);
    does(Kind::Attention, [width = layer_.unit](Builder& b, On on) {
      return on.inputs.size() == 1 ? isotrain::attention(b, on.x(), width)
                                   : attention_of_parts(b, on.inputs, width);
    });
  }

  void relu() {
    does(Kind::Channelwise, [](Builder& b, On on) { return isotrain::relu(b, on.x()); });
  }
  void detach() {
    does(Kind::Channelwise, [](Builder& b, On on) { return isotrain::detach(b, on.x()); });
  }
  void gelu() {
    does(Kind::Channelwise, [](Builder& b, On on) { return isotrain::gelu(b, on.x()); });
  }
  void curve(Nonlinearity kind, double first = 0, double second = 0) {
    const auto narrowed = [](double value) {
      return std::abs(value) < 0x1p127 ? static_cast<float>(value) : HUGE_VALF;
    };
    does(Kind::Channelwise, [curve = Curve{kind, narrowed(first), narrowed(second)}](
                                Builder& b, On on) { return pointwise(b, on.x(), curve); });
  }
  template <Nonlinearity kKind>
  void plain_curve() {
    curve(kKind);
  }
  void affine() { curve(Nonlinearity::Affine, entry_.real("factor", 1), entry_.real("term", 0)); }
  void clamp() {
    curve(Nonlinearity::Clamp, entry_.real("min", -0x1p126), entry_.real("max", 0x1p126));
  }
  void elu() { curve(Nonlinearity::Elu, entry_.real("alpha", 1)); }
  void leaky_relu() { curve(Nonlinearity::LeakyRelu, entry_.real("slope", 0.01)); }

  void add() {
    does(Kind::Whole, [](Builder& b, On on) { return isotrain::add(b, on.x(), on.inputs[1]); });
  }
  void multiply() {
    does(Kind::Whole,
         [](Builder& b, On on) { return isotrain::multiply(b, on.x(), on.inputs[1]); });
  }
  void concatenate() {
    does(Kind::Whole, [](Builder& b, On on) { return isotrain::concatenate(b, on.inputs); });
  }

  void dropout() { drop({.element = rate()}); }
  void drop_path() { drop({.path = rate()}); }

  void max_pool() {
    does(Kind::Channelwise,
         [window = pool_window(), ceil = entry_.flag("ceil_mode", false)](Builder& b, On on) {
           return isotrain::max_pool(b, on.x(), window, ceil);
         });
  }
  void average_pool() {
    does(Kind::Channelwise, [window = pool_window(), ceil = entry_.flag("ceil_mode", false),
                             padded = entry_.flag("count_include_pad", true)](Builder& b, On on) {
      return isotrain::average_pool(b, on.x(), window, padded, ceil);
    });
  }
  void adaptive_pool() {
    does(Kind::Channelwise, [to = entry_.sides("size").value_or(Sides::square(1))](Builder& b,
                                                                                   On on) {
      return to.height * to.width == 1 ? mean_pool(b, on.x())
                                       : isotrain::adaptive_pool(b, on.x(), to.height, to.width);
    });
  }

  void rearrange() {
    const std::vector<int> shape = entry_.integers("shape", kMostElementsInSample);
    if (shape.size() != 3) entry_.reject("shape", "a height, a width and channels");
    const std::vector<int> lengths = entry_.integers("lengths", {}, kMostElementsInSample);
    const std::vector<int> strides = entry_.naturals("strides", kMostElementsInSample);
    if (strides.size() != lengths.size()) entry_.reject("strides", "as many as the lengths");
    std::vector<StridedView::Axis> axes(lengths.size());
    for (size_t i = 0; i < axes.size(); ++i) axes[i] = {lengths[i], strides[i]};
    does(Kind::Whole,
         [=, offset = entry_.natural("offset", kMostElementsInSample)](Builder& b, On on) {
           return isotrain::rearrange(b, on.x(), {1, shape[0], shape[1], shape[2]}, axes, offset);
         });
  }

 private:
  void does(Kind kind, decltype(Layer::build) build) {
    layer_.kind = kind;
    layer_.build = std::move(build);
  }

  StoredWeight& weight(const char* key, const char* own = nullptr) {
    const std::string stored = entry_.name(key, name_ + '.' + key);
    return layer_.weights
        .emplace_back(name_ + '.' + (own == nullptr ? key : own),
                      StoredWeight{stored, {}, frozen_.contains(stored)})
        .second;
  }
  void by_channel(const char* key, const char* own) {
    const std::vector<int> shape = entry_.integers("shape", {}, kMostElementsInSample);
    weight(key, own).dims.assign(shape.begin(), shape.end());
  }
  bool has_bias() {
    if (entry_.find("bias").is_null()) return false;
    weight("bias");
    return true;
  }

  static void require_few_weights(int64_t outputs, int64_t inputs, const ConvParams& window) {
    if (static_cast<double>(outputs * window.size) * static_cast<double>(inputs * window.size) >
        kMostWeightsInLayer)
      refuse("it would have over 2^36 weights; make it narrower");
  }

  void product(const std::optional<ConvParams>& window) {
    layer_.outputs = entry_.integer("outputs", kMostClasses);
    if (!entry_.find("split").is_null()) layer_.split = entry_.flag("split", false);
    weight("weight");
    does(Kind::Product, [name = name_, window, biased = has_bias()](Builder& b, On on) {
      const ConvParams over = window.value_or(ConvParams());
      const int64_t inputs = b.value(on.x()).channels();
      require_few_weights(on.outputs.channels, inputs, over);
      const auto start = Initializer::by_fan_in(inputs * over.size * over.size);
      const ValueId y = window ? isotrain::conv(b, name, on.x(), on.outputs, over, start)
                               : isotrain::linear(b, name, on.x(), on.outputs, start);
      return biased ? isotrain::bias(b, name, y, on.outputs.groups) : y;
    });
  }

  ConvParams conv_window() {
    const int size = entry_.integer("size", kLargestImageSize);
    return {size, entry_.integer("stride", 1, kLargestImageSize),
            entry_.natural("padding", size - 1)};
  }
  ConvParams pool_window() {
    const int size = entry_.integer("size", kLargestImageSize);
    return {size, entry_.integer("stride", size, kLargestImageSize),
            entry_.natural("padding", size / 2)};
  }

  double rate() const {
    const double value = entry_.real("rate", {});
    if (value < 0 || value >= 1) entry_.reject("rate", "from 0 to below 1");
    return value;
  }
  void drop(const DropRates& rates) {
    does(Kind::Whole, [rates](Builder& b, On on) { return isotrain::dropout(b, on.x(), rates); });
  }

  JsonSettings& entry_;
  Layer& layer_;
  const std::set<std::string>& frozen_;
  const std::string& name_;
};

struct Operation {
  void (Reader::*read)();
  std::vector<std::string> keys = {};
  size_t least_inputs = 1;
  size_t most_inputs = 1;
};

const std::map<std::string, Operation>& operations() {
  static const std::map<std::string, Operation> kOperations{
      {"adaptive_pool", {&Reader::adaptive_pool, {"size"}}},
      {"add", {&Reader::add, {}, 2, 2}},
      {"affine", {&Reader::affine, {"factor", "term"}}},
      {"attention", {&Reader::attention, {"head_width"}, 1, 3}},
      {"average_pool",
       {&Reader::average_pool, {"size", "stride", "padding", "ceil_mode", "count_include_pad"}}},
      {"batch_norm",
       {&Reader::batch_norm,
        {"weight", "bias", "running_mean", "running_var", "epsilon", "fixed"}}},
      {"clamp", {&Reader::clamp, {"min", "max"}}},
      {"concatenate", {&Reader::concatenate, {}, 1, kMostParts}},
      {"conv",
       {&Reader::conv,
        {"outputs", "group_channels", "size", "stride", "padding", "weight", "bias", "split"}}},
      {"drop_path", {&Reader::drop_path, {"rate"}}},
      {"detach", {&Reader::detach, {}}},
      {"dropout", {&Reader::dropout, {"rate"}}},
      {"elu", {&Reader::elu, {"alpha"}}},
      {"gelu", {&Reader::gelu}},
      {"gelu_tanh", {&Reader::plain_curve<Nonlinearity::GeluTanh>}},
      {"hardsigmoid", {&Reader::plain_curve<Nonlinearity::HardSigmoid>}},
      {"hardswish", {&Reader::plain_curve<Nonlinearity::HardSwish>}},
      {"layer_norm", {&Reader::layer_norm, {"weight", "bias", "shape", "epsilon"}}},
      {"leaky_relu", {&Reader::leaky_relu, {"slope"}}},
      {"linear", {&Reader::linear, {"outputs", "weight", "bias", "split"}}},
      {"max_pool", {&Reader::max_pool, {"size", "stride", "padding", "ceil_mode"}}},
      {"multiply", {&Reader::multiply, {}, 2, 2}},
      {"rearrange", {&Reader::rearrange, {"shape", "lengths", "strides", "offset"}}},
      {"relu", {&Reader::relu}},
      {"scale", {&Reader::scale, {"weight", "shape"}}},
      {"shift", {&Reader::shift, {"weight", "shape"}}},
      {"sigmoid", {&Reader::plain_curve<Nonlinearity::Sigmoid>}},
      {"silu", {&Reader::plain_curve<Nonlinearity::Silu>}},
      {"tanh", {&Reader::plain_curve<Nonlinearity::Tanh>}},
      {"weight", {&Reader::repeated_weight, {"weight", "shape"}, 0, 0}}};
  return kOperations;
}

}  // namespace

Layer read_layer(JsonSettings& entry, size_t input_count, const std::set<std::string>& frozen) {
  std::vector<std::string> known;
  for (const auto& row : operations()) known.push_back(row.first);
  entry.name("op");
  const std::string op = entry.choice("op", known);
  const Operation& operation = operations().at(op);
  std::vector<std::string> keys{"name", "op", "inputs", "block"};
  keys.insert(keys.end(), operation.keys.begin(), operation.keys.end());
  entry.require_known(keys);
  if (input_count < operation.least_inputs || input_count > operation.most_inputs) {
    entry.reject("inputs",
                 operation.least_inputs == operation.most_inputs
                     ? "a list of " + counted(static_cast<int64_t>(operation.most_inputs), "name")
                     : fmt::format("a list of {} to {} names", operation.least_inputs,
                                   operation.most_inputs));
  }
  Layer layer{entry.name("name")};
  if (!entry.find("block").is_null()) layer.block = entry.name("block");
  Reader reader(entry, layer, frozen);
  (reader.*operation.read)();
  return layer;
}

}  // namespace isotrain
