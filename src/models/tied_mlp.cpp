#include <cmath>

#include "base/errors.h"
#include "ir/ops/add.h"
#include "ir/ops/bias.h"
#include "ir/ops/conv.h"
#include "ir/ops/dropout.h"
#include "ir/ops/gelu.h"
#include "ir/ops/layer_norm.h"
#include "models/families.h"

namespace isotrain {

namespace {

constexpr const char* kName = "tied_mlp";
constexpr int kWidth = 64;
constexpr int kHiddenWidth = 128;
constexpr int kLayers = 2;
constexpr int kApplications = 4;

/// A small classifier with shared weights: a linear stem over whole images, two residual MLP
/// layers that are each applied twice (0, 1, 0, 1), and a linear head.
class TiedMlp final : public Architecture {
 public:
  std::string describe() const override {
    return fmt::format("tied_mlp width={} hidden={}", kWidth, kHiddenWidth);
  }
  ValueId build(Builder& b, ValueId x, int classes) const override;
  std::string stem() const override { return "stem"; }
  std::string head() const override { return "head"; }
  std::string timm_name() const override { return kName; }
};

ValueId TiedMlp::build(Builder& b, ValueId x, int classes) const {
  const Shape image = b.value(x).tiles[0];
  if (image.h != image.w) {
    refuse("tied_mlp needs square images, and these are {}x{}; add --image-size", image.h, image.w);
  }
  x = conv(b, "stem", x, Outputs::replicated(kWidth), {image.h, image.h, 0},
           Initializer::by_fan_in(image.elements()));
  x = bias(b, "stem", x);
  for (int i = 0; i < kApplications; ++i) {
    const std::string layer = fmt::format("layers.{}", i % kLayers);
    x = b.begin_block(fmt::format("{}/{}", layer, i / kLayers + 1), x);
    ValueId y = layer_norm(b, layer + ".norm", x, 1e-5);
    y = linear(b, layer + ".fc1", y, Outputs::sharded(kHiddenWidth),
               Initializer::by_fan_in(kWidth));
    y = gelu(b, bias(b, layer + ".fc1", y));
    y = linear(b, layer + ".fc2", y, Outputs::replicated(kWidth),
               Initializer::by_fan_in(kHiddenWidth));
    y = bias(b, layer + ".fc2", y);
    x = add(b, dropout(b, y, {b.options().dropout, b.drop_path_at(i, kApplications)}), x);
  }
  x = linear(b, "head", b.begin_block("head", x), Outputs::of_classifier(b, classes),
             Initializer::by_fan_in(kWidth));
  return bias(b, "head", x);
}

std::optional<ModelSpec> named_tied_mlp(const std::string& name) {
  if (name != kName) return std::nullopt;
  return ModelSpec{
      .architecture = std::make_shared<TiedMlp>(), .usual_image_size = 28, .usual_classes = 10};
}

std::vector<std::string> tied_mlp_names(const std::string& /*typed*/) { return {kName}; }

}  // namespace

constinit const ModelFamily kTiedMlps{kName, named_tied_mlp, tied_mlp_names};

}  // namespace isotrain
