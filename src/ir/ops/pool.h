#pragma once

#include "ir/operand_bytes.h"
#include "ir/ops/conv.h"

namespace isotrain {

inline constexpr ConvParams kResNetPool{3, 2, 1};
/// A position in the window must fit a byte.
inline constexpr int64_t kLargestPoolWindow = 16;

/// x -> y, u8 position in the window of its first largest value.
struct MaxPool final : ScratchlessOp {
  explicit MaxPool(const ConvParams& over) : window(over) {}
  bool divides() const override { return true; }
  std::string describe() const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override { return on.once(); }
  void differentiate(Backward& backward) const override;

  ConvParams window;
};

/// dy, position -> dx.
struct MaxPoolGradient final : ScratchlessOp {
  explicit MaxPoolGradient(const ConvParams& over) : window(over) {}
  bool divides() const override { return true; }
  std::string describe() const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override { return on.once(); }

  ConvParams window;
};

/// x -> each channel's mean over the image.
struct MeanPool final : ScratchlessOp {
  std::string describe() const override { return "mean_pool"; }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return on.once(); }
  void differentiate(Backward& backward) const override;
};

/// dy -> dx.
struct MeanPoolGradient final : ScratchlessOp {
  std::string describe() const override { return "mean_pool_grad"; }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return on.once(); }
};

/// Refuses a window that cannot slide over `image`.
void require_pool_window(const char* pool, const ConvParams& window, int64_t largest,
                         const Shape& image);
int64_t pool_positions(const ConvParams& window, int64_t length, bool ceil_mode);

/// With `ceil_mode`, a last window may reach beyond the padding, as in PyTorch.
ValueId max_pool(Builder& b, ValueId x, const ConvParams& window = kResNetPool,
                 bool ceil_mode = false);
ValueId mean_pool(Builder& b, ValueId x);

}  // namespace isotrain
