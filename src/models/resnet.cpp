#include <fmt/format.h>

#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "base/pattern.h"
#include "base/text.h"
#include "ir/ops/add.h"
#include "ir/ops/average_pool.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/bias.h"
#include "ir/ops/dropout.h"
#include "ir/ops/grouped_conv.h"
#include "ir/ops/pool.h"
#include "ir/primitives/map.h"
#include "models/families.h"
#include "models/json_settings.h"

namespace isotrain {
namespace {

constexpr int kMostResidualBlocks = 2048;

struct ResNetConfig {
  bool bottleneck = false;
  /// One 3x3 convolution, as for CIFAR, in place of a strided 7x7 and a max-pool.
  bool small_stem = false;
  int stem_width = 64;
  std::vector<int> widths;  ///< each stage's output channels
  std::vector<int> depths;
  bool stride_in_first_stage = false;
  /// Where a bottleneck strides: in its first 1x1 (the original paper) or its 3x3 (torchvision).
  bool stride_in_reduction = false;
  int reduction = 4;     ///< of the channels within a bottleneck
  int groups = 1;        ///< ResNeXt's cardinality
  int group_width = 64;  ///< in a block of 256 outputs
  /// ResNet-D (He et al., 2019): three 3x3 convolutions in the stem, and shortcuts that pool.
  bool deep_stem = false;
  bool pools_shortcuts = false;
};

ValueId padded_conv(Builder& b, const std::string& name, ValueId x, const Outputs& outputs,
                    int64_t size, int64_t stride = 1) {
  const auto fan_out = static_cast<double>(outputs.channels * size * size);
  return conv(b, name, x, outputs, {size, stride, size / 2},
              Initializer::normal(std::sqrt(2 / fan_out)));
}

ValueId shortcut(Builder& b, const std::string& block, ValueId x, int width, int stride,
                 bool pools) {
  if (stride == 1 && b.value(x).channels() == width) return x;
  if (pools && std::exchange(stride, 1) > 1) x = halving_pool(b, x);
  const auto name = [&](int layer) {
    return fmt::format("{}.downsample.{}", block, pools ? layer + 1 : layer);
  };
  return batch_norm(b, name(1), padded_conv(b, name(0), x, Outputs::sharded(width), 1, stride));
}

/// A branch's last BatchNorm, its shortcut and the ReLU. The slices are gathered first, so that the
/// three can be fused.
ValueId join_shortcut(Builder& b, const std::string& norm, ValueId y, ValueId skipped,
                      double drop_path) {
  y = dropout(b,
              batch_norm(b, norm, b.replicated(y), kBatchNormEpsilon, false,
                         b.options().zeroes_branches ? 0 : 1),
              {.path = drop_path});
  return relu(b, add(b, y, skipped));
}

// In both kinds of block the slices share the first convolution's outputs, and so the second's
// inputs. They need to talk only after the second.

ValueId basic_block(Builder& b, const std::string& name, ValueId x, int width, int stride,
                    const ResNetConfig& resnet, double drop_path) {
  ValueId y = padded_conv(b, name + ".conv1", x, Outputs::sharded(width), 3, stride);
  y = relu(b, batch_norm(b, name + ".bn1", y));
  y = padded_conv(b, name + ".conv2", y, Outputs::replicated(width), 3);
  return join_shortcut(b, name + ".bn2", y,
                       shortcut(b, name, x, width, stride, resnet.pools_shortcuts), drop_path);
}

ValueId bottleneck_block(Builder& b, const std::string& name, ValueId x, int width, int stride,
                         const ResNetConfig& resnet, double drop_path) {
  const int inner = width / resnet.reduction;
  const bool stride_first = resnet.stride_in_reduction;
  ValueId y =
      padded_conv(b, name + ".conv1", x, Outputs::sharded(inner), 1, stride_first ? stride : 1);
  y = relu(b, batch_norm(b, name + ".bn1", y));
  y = padded_conv(b, name + ".conv2", y, Outputs::replicated(inner), 3, stride_first ? 1 : stride);
  y = relu(b, batch_norm(b, name + ".bn2", y));
  y = padded_conv(b, name + ".conv3", y, Outputs::sharded(width), 1);
  return join_shortcut(b, name + ".bn3", y,
                       shortcut(b, name, x, width, stride, resnet.pools_shortcuts), drop_path);
}

/// The slices share the groups, and talk only after the last convolution.
ValueId grouped_block(Builder& b, const std::string& name, ValueId x, int width, int stride,
                      const ResNetConfig& resnet, double drop_path) {
  const int64_t group = std::max<int64_t>(int64_t{width} * resnet.group_width / 256, 1);
  ValueId y = padded_conv(b, name + ".conv1", x, {group * resnet.groups, std::lcm(group, 8)}, 1);
  y = relu(b, batch_norm(b, name + ".bn1", y));
  y = grouped_conv(
      b, name + ".conv2", y, group, {3, stride, 1},
      Initializer::normal(std::sqrt(2 / static_cast<double>(9 * group * resnet.groups))));
  y = relu(b, batch_norm(b, name + ".bn2", y));
  y = padded_conv(b, name + ".conv3", y, Outputs::sharded(width), 1);
  return join_shortcut(b, name + ".bn3", y,
                       shortcut(b, name, x, width, stride, resnet.pools_shortcuts), drop_path);
}

std::map<std::string, ResNetConfig> named_resnets() {
  const std::vector narrow{64, 128, 256, 512};
  const std::vector wide{256, 512, 1024, 2048};
  std::map<std::string, ResNetConfig> models{
      {"resnet18", {false, false, 64, narrow, {2, 2, 2, 2}}},
      {"resnet34", {false, false, 64, narrow, {3, 4, 6, 3}}},
      {"resnet50", {true, false, 64, wide, {3, 4, 6, 3}}},
      {"resnet101", {true, false, 64, wide, {3, 4, 23, 3}}},
      {"resnet152", {true, false, 64, wide, {3, 8, 36, 3}}},
      {"resnet200", {true, false, 64, wide, {3, 24, 36, 3}}},
      {"wide_resnet50_2", {true, false, 64, wide, {3, 4, 6, 3}, false, false, 2}},
      {"wide_resnet101_2", {true, false, 64, wide, {3, 4, 23, 3}, false, false, 2}}};
  for (const auto& [depth, groups, group_width] : {std::tuple(50, 32, 4),
                                                   {101, 32, 4},
                                                   {101, 32, 8},
                                                   {101, 32, 16},
                                                   {101, 32, 32},
                                                   {101, 64, 4}}) {
    ResNetConfig& config = models[fmt::format("resnext{}_{}x{}d", depth, groups, group_width)];
    config = models.at(fmt::format("resnet{}", depth));
    config.groups = groups;
    config.group_width = group_width;
  }
  for (const std::string plain : {"resnet18", "resnet34", "resnet50", "resnet101", "resnet152",
                                  "resnet200", "resnext50_32x4d"}) {
    ResNetConfig& config =
        models[std::string(plain).insert(std::min(plain.find('_'), plain.size()), "d")];
    config = models.at(plain);
    config.deep_stem = config.pools_shortcuts = true;
  }
  for (const int n : {1, 3, 5, 7, 9, 18})
    models[fmt::format("resnet{}", 6 * n + 2)] = {false, true, 16, {16, 32, 64}, {n, n, n}};
  return models;
}

class ResNet final : public Architecture, private ResNetConfig {
 public:
  explicit ResNet(const ResNetConfig& config) : ResNetConfig(config) {}

  std::string describe() const override;
  ValueId build(Builder& b, ValueId x, int classes) const override;
  std::string stem() const override { return deep_stem ? "conv1.0" : "conv1"; }
  std::string head() const override { return "fc"; }
  bool has_normalized_branches() const override { return true; }
  std::vector<std::string> transformers_names(const std::string& name) const override;
  std::string transformers_class() const override { return "ResNetForImageClassification"; }

  std::string timm_name() const override {
    for (const auto& [name, config] : named_resnets()) {
      if (ResNet(config).describe() == describe()) return name;
    }
    return bottleneck ? "resnet50" : "resnet18";
  }
  void write_timm_arguments(const Shape& image, nlohmann::json& arguments) const override;
  std::vector<std::string> read_timm_arguments(JsonSettings& arguments,
                                               ModelSpec& spec) const override;
};

void ResNet::write_timm_arguments(const Shape& /*image*/, nlohmann::json& arguments) const {
  if (ResNet(named_resnets().at(timm_name())).describe() == describe()) return;
  std::vector<int> channels = widths;
  for (int& each : channels) each /= bottleneck ? 4 : 1;
  arguments.update({{"layers", depths},
                    {"channels", channels},
                    {"cardinality", groups},
                    {"base_width", groups > 1 ? group_width : 256 / reduction},
                    {"avg_down", pools_shortcuts}});
  if (deep_stem) arguments.update({{"stem_type", "deep"}, {"stem_width", stem_width / 2}});
}

std::vector<std::string> ResNet::read_timm_arguments(JsonSettings& arguments,
                                                     ModelSpec& spec) const {
  if (small_stem) return {};
  ResNetConfig resnet = *this;
  resnet.depths = arguments.integers("layers", depths, kMostResidualBlocks / 4);
  resnet.widths = arguments.integers("channels", {64, 128, 256, 512}, kWidestLayer / 4);
  for (int& each : resnet.widths) each *= bottleneck ? 4 : 1;
  if (resnet.depths.size() != 4 || resnet.widths.size() != 4)
    arguments.reject("layers", "four stages, as channels must be");
  resnet.groups = arguments.integer("cardinality", groups, bottleneck ? 256 : 1);
  const int base_width =
      arguments.integer("base_width", groups > 1 ? group_width : 256 / reduction, 256);
  if (resnet.groups == 1 && base_width != 64 && (base_width != 128 || !bottleneck))
    arguments.reject("base_width", "64, or 128 in a bottleneck, unless there is a cardinality");
  resnet.group_width = resnet.groups > 1 ? base_width : 64;
  resnet.reduction = resnet.groups > 1 ? 4 : 256 / base_width;
  resnet.pools_shortcuts = arguments.flag("avg_down", pools_shortcuts);
  resnet.deep_stem =
      arguments.choice("stem_type", {deep_stem ? "deep" : "", deep_stem ? "" : "deep"}) == "deep";
  const int deep_width = arguments.integer("stem_width", deep_stem ? 32 : 64, kWidestLayer / 2);
  resnet.stem_width = resnet.deep_stem ? 2 * deep_width : 64;
  spec.architecture = std::make_shared<ResNet>(resnet);
  return {"layers", "channels", "cardinality", "base_width", "avg_down", "stem_type", "stem_width"};
}

std::string ResNet::describe() const {
  return fmt::format(
      "resnet {} stem={}{} widths={} depths={}{}{}{}{}{}{}", bottleneck ? "bottleneck" : "basic",
      stem_width, small_stem ? "/3x3" : "/7x7", join_numbers(widths, ","),
      join_numbers(depths, ","), stride_in_first_stage ? " stride_in_first_stage" : "",
      stride_in_reduction ? " stride_in_reduction" : "",
      reduction == ResNetConfig().reduction ? "" : fmt::format(" reduction={}", reduction),
      groups > 1 ? fmt::format(" groups={}x{}", groups, group_width) : "",
      deep_stem ? " deep_stem" : "", pools_shortcuts ? " pools_shortcuts" : "");
}

ValueId ResNet::build(Builder& b, ValueId x, int classes) const {
  if (deep_stem) {
    const Outputs half = Outputs::replicated(stem_width / 2);
    x = relu(b, batch_norm(b, "conv1.1", padded_conv(b, "conv1.0", x, half, 3, 2)));
    x = relu(b, batch_norm(b, "conv1.4", padded_conv(b, "conv1.3", x, half, 3)));
    x = padded_conv(b, "conv1.6", x, Outputs::replicated(stem_width), 3);
  } else {
    x = padded_conv(b, "conv1", x, Outputs::replicated(stem_width), small_stem ? 3 : 7,
                    small_stem ? 1 : 2);
  }
  x = relu(b, batch_norm(b, "bn1", x));
  if (!small_stem) x = max_pool(b, x);

  const int blocks = std::reduce(depths.begin(), depths.end());
  int block = 0;
  for (int stage = 0; stage < count_of(widths); ++stage) {
    for (int i = 0; i < depths[stage]; ++i) {
      const std::string name = fmt::format("layer{}.{}", stage + 1, i);
      const int stride = i == 0 && (stage > 0 || stride_in_first_stage) ? 2 : 1;
      const double drop_path = b.drop_path_at(block++, blocks);
      x = b.begin_block(name, x);
      const auto plain = bottleneck ? bottleneck_block : basic_block;
      x = (groups > 1 ? grouped_block : plain)(b, name, x, widths[stage], stride, *this, drop_path);
    }
  }

  x = dropout(b, mean_pool(b, b.begin_block("head", x)), {b.options().dropout});
  x = linear(b, "fc", x, Outputs::of_classifier(b, classes),
             Initializer::uniform(1 / std::sqrt(widths.back())));
  return bias(b, "fc", x);
}

std::vector<std::string> ResNet::transformers_names(const std::string& name) const {
  if (!name.starts_with("layer")) {
    return {renamed(name, {{"conv1.", "resnet.embedder.embedder.convolution."},
                           {"bn1.", "resnet.embedder.embedder.normalization."},
                           {"fc.", "classifier.1."}})};
  }
  const int stage = std::stoi(name.substr(std::string_view("layer").size())) - 1;
  const std::string rest =
      renamed(name.substr(name.find('.')), {{".conv1.", ".layer.0.convolution."},
                                            {".conv2.", ".layer.1.convolution."},
                                            {".conv3.", ".layer.2.convolution."},
                                            {".bn1.", ".layer.0.normalization."},
                                            {".bn2.", ".layer.1.normalization."},
                                            {".bn3.", ".layer.2.normalization."},
                                            {".downsample.0.", ".shortcut.convolution."},
                                            {".downsample.1.", ".shortcut.normalization."}});
  return {fmt::format("resnet.encoder.stages.{}.layers{}", stage, rest)};
}

std::optional<ModelSpec> named_resnet(const std::string& name) {
  // Older versions of timm had the source of the weights in the name.
  const std::string plain =
      Pattern(R"(^(?:tv|ssl|swsl)_(resnet\d+|resnext\w+)$|^gluon_(resnet\d+)_v1b$)")
          .replace(name, "$1$2");
  const std::map<std::string, ResNetConfig> models = named_resnets();
  const auto found = models.find(plain);
  if (found == models.end()) return std::nullopt;
  ModelSpec spec{std::make_shared<ResNet>(found->second)};
  spec.is_published = !found->second.small_stem;
  if (found->second.small_stem) {
    spec.usual_image_size = 32;
    spec.usual_classes = 10;
  }
  return spec;
}

std::vector<std::string> resnet_names(const std::string& /*typed*/) {
  std::vector<std::string> names;
  for (const auto& entry : named_resnets()) names.push_back(entry.first);
  return names;
}

ModelSpec read_transformers_resnet(JsonSettings& config) {
  config.choice("hidden_act", {"relu"});
  const ResNetConfig resnet{
      .bottleneck = config.choice("layer_type", {"bottleneck", "basic"}) == "bottleneck",
      .stem_width = config.integer("embedding_size", 64, kWidestLayer),
      .widths = config.integers("hidden_sizes", {256, 512, 1024, 2048}, kWidestLayer),
      .depths = config.integers("depths", {3, 4, 6, 3}, kMostLayers),
      .stride_in_first_stage = config.flag("downsample_in_first_stage", false),
      .stride_in_reduction = config.flag("downsample_in_bottleneck", false)};
  if (resnet.widths.size() != resnet.depths.size())
    config.reject("depths", "as long as hidden_sizes");
  if (std::reduce(resnet.depths.begin(), resnet.depths.end()) > kMostResidualBlocks)
    config.reject("depths", fmt::format("at most {} in all", kMostResidualBlocks));
  if (resnet.bottleneck && std::ranges::min(resnet.widths) < 4) {
    config.reject("hidden_sizes", "at least 4 in a bottleneck model");
  }
  return {.architecture = std::make_shared<ResNet>(resnet), .is_published = true};
}

}  // namespace

constinit const ModelFamily kResNets{
    "resnet{8,20,32,44,56,110}, resnet{18,34,50,101,152,200}[d], wide_resnet{50,101}_2, "
    "resnext50[d]_32x4d, resnext101_{32x4,32x8,32x16,32x32,64x4}d",
    named_resnet, resnet_names, "resnet", read_transformers_resnet};

}  // namespace isotrain
