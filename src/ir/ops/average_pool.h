#pragma once

#include "ir/ops/conv.h"

namespace isotrain {

/// x -> the mean of each window, as PyTorch takes it. The gradient is dy -> dx.
struct AveragePool final : Op {
  /// A window of size 0 is adaptive: the outputs share out each side as evenly as it goes.
  AveragePool(const ConvParams& over, bool with_padding, bool backward)
      : window(over), counts_padding(with_padding), is_gradient(backward) {}
  std::string describe() const override;
  void differentiate(Backward& backward) const override;

  ConvParams window;
  bool counts_padding;
  bool is_gradient;
};

ValueId average_pool(Builder& b, ValueId x, const ConvParams& window, bool counts_padding = true,
                     bool ceil_mode = false);
ValueId adaptive_pool(Builder& b, ValueId x, int64_t height, int64_t width);

}  // namespace isotrain
