#include "models/resnet.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "base/text.h"
#include "ir/ops/add.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/bias.h"
#include "ir/ops/dropout.h"
#include "ir/ops/pool.h"
#include "ir/ops/relu.h"

namespace isotrain {
namespace {

ValueId padded_conv(Builder& b, const std::string& name, ValueId x, const Outputs& outputs,
                    int64_t size, int64_t stride = 1) {
  const auto fan_out = static_cast<double>(outputs.channels * size * size);
  return conv(b, name, x, outputs, {size, stride, size / 2},
              Initializer::normal(std::sqrt(2 / fan_out)));
}

ValueId shortcut(Builder& b, const std::string& block, ValueId x, int width, int stride) {
  if (stride == 1 && b.value(x).channels() == width) return x;
  x = padded_conv(b, block + ".downsample.0", x, Outputs::sharded(width), 1, stride);
  return batch_norm(b, block + ".downsample.1", x);
}

/// A branch's last BatchNorm, its shortcut and the ReLU. The slices are gathered first, so that the
/// three can be fused.
ValueId join_shortcut(Builder& b, const std::string& norm, ValueId y, ValueId skipped,
                      double drop_path) {
  y = dropout(b, batch_norm(b, norm, b.replicated(y)), {.path = drop_path});
  return relu(b, add(b, y, skipped));
}

// In both kinds of block the slices share the first convolution's outputs, and so the second's
// inputs. They need to talk only after the second.

ValueId basic_block(Builder& b, const std::string& name, ValueId x, int width, int stride,
                    double drop_path) {
  ValueId y = padded_conv(b, name + ".conv1", x, Outputs::sharded(width), 3, stride);
  y = relu(b, batch_norm(b, name + ".bn1", y));
  y = padded_conv(b, name + ".conv2", y, Outputs::replicated(width), 3);
  return join_shortcut(b, name + ".bn2", y, shortcut(b, name, x, width, stride), drop_path);
}

ValueId bottleneck_block(Builder& b, const std::string& name, ValueId x, int width, int stride,
                         const ResNet& resnet, double drop_path) {
  const int inner = width / resnet.reduction;
  const bool stride_first = resnet.stride_in_reduction;
  ValueId y =
      padded_conv(b, name + ".conv1", x, Outputs::sharded(inner), 1, stride_first ? stride : 1);
  y = relu(b, batch_norm(b, name + ".bn1", y));
  y = padded_conv(b, name + ".conv2", y, Outputs::replicated(inner), 3, stride_first ? 1 : stride);
  y = relu(b, batch_norm(b, name + ".bn2", y));
  y = padded_conv(b, name + ".conv3", y, Outputs::sharded(width), 1);
  return join_shortcut(b, name + ".bn3", y, shortcut(b, name, x, width, stride), drop_path);
}

}  // namespace

std::string ResNet::describe() const {
  return fmt::format(
      "resnet {} stem={}{} widths={} depths={}{}{}{}", bottleneck ? "bottleneck" : "basic",
      stem_width, small_stem ? "/3x3" : "/7x7", join_numbers(widths, ","),
      join_numbers(depths, ","), stride_in_first_stage ? " stride_in_first_stage" : "",
      stride_in_reduction ? " stride_in_reduction" : "",
      reduction == ResNet().reduction ? "" : fmt::format(" reduction={}", reduction));
}

ValueId ResNet::build(Builder& b, ValueId x, int classes) const {
  x = padded_conv(b, "conv1", x, Outputs::replicated(stem_width), small_stem ? 3 : 7,
                  small_stem ? 1 : 2);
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
      x = bottleneck ? bottleneck_block(b, name, x, widths[stage], stride, *this, drop_path)
                     : basic_block(b, name, x, widths[stage], stride, drop_path);
    }
  }

  x = dropout(b, mean_pool(b, b.begin_block("head", x)), {b.options().dropout});
  x = linear(b, "fc", x, Outputs::replicated(classes),
             Initializer::uniform(1 / std::sqrt(widths.back())));
  return bias(b, "fc", x);
}

}  // namespace isotrain
