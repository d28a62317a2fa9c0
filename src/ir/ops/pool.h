#pragma once

#include "ir/ops/conv.h"

namespace isotrain {

inline constexpr ConvParams kResNetPool{3, 2, 1};
/// A position in the window must fit a byte.
inline constexpr int64_t kLargestPoolWindow = 16;

/// x -> y, u8 position in the window of its first largest value.
struct MaxPool final : Op {
  explicit MaxPool(const ConvParams& over) : window(over) {}
  std::string describe() const override;
  void differentiate(Backward& backward) const override;

  ConvParams window;
};

/// dy, position -> dx.
struct MaxPoolGradient final : Op {
  explicit MaxPoolGradient(const ConvParams& over) : window(over) {}
  std::string describe() const override;

  ConvParams window;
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

ValueId max_pool(Builder& b, ValueId x, const ConvParams& window = kResNetPool);
ValueId mean_pool(Builder& b, ValueId x);

}  // namespace isotrain
