#pragma once

#include "ir/operand_bytes.h"
#include "ir/ops/conv.h"

namespace isotrain {

/// x -> the mean of each window, as PyTorch takes it. The gradient is dy -> dx.
struct AveragePool final : ScratchlessOp {
  /// A window of size 0 is adaptive: the outputs share out each side as evenly as it goes.
  AveragePool(const ConvParams& over, bool with_padding, bool backward)
      : window(over), counts_padding(with_padding), is_gradient(backward) {}
  std::string describe() const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override { return on.once(); }
  void differentiate(Backward& backward) const override;

  ConvParams window;
  bool counts_padding;
  bool is_gradient;
};

ValueId average_pool(Builder& b, ValueId x, const ConvParams& window, bool counts_padding = true,
                     bool ceil_mode = false);
/// The mean of each square of 2x2 pixels, or of what an odd side leaves of it.
ValueId halving_pool(Builder& b, ValueId x);
ValueId adaptive_pool(Builder& b, ValueId x, int64_t height, int64_t width);

}  // namespace isotrain
