#pragma once

#include "ir/ops/conv.h"

namespace isotrain {

/// ResNet's only pooling window.
inline constexpr ConvParams kPoolWindow{3, 2, 1};

/// x -> y, u8 position in the window of its first largest value.
struct MaxPool final : Op {
  std::string describe() const override { return "max_pool"; }
  void differentiate(Backward& backward) const override;
};

/// dy, position -> dx.
struct MaxPoolGradient final : Op {
  std::string describe() const override { return "max_pool_grad"; }
};

/// x -> each channel's mean over the image.
struct MeanPool final : Op {
  std::string describe() const override { return "mean_pool"; }
  void differentiate(Backward& backward) const override;
};

/// dy -> dx.
struct MeanPoolGradient final : Op {
  std::string describe() const override { return "mean_pool_grad"; }
};

ValueId max_pool(Builder& b, ValueId x);
ValueId mean_pool(Builder& b, ValueId x);

}  // namespace isotrain
