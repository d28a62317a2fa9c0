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

/// x -> the mean of each square of 2x2 pixels, or of what an odd side leaves of it. The gradient is
/// dy -> dx.
struct HalvingPool final : Op {
  explicit HalvingPool(bool backward) : is_gradient(backward) {}
  std::string describe() const override {
    return is_gradient ? "halving_pool_grad" : "halving_pool";
  }
  void differentiate(Backward& backward) const override;

  /// The pixels of a side in the square that starts at 2 x `square`.
  static constexpr int extent(int square, int length) { return 2 * square + 1 < length ? 2 : 1; }

  bool is_gradient;
};

/// Refuses a window that cannot slide over `image`.
void require_pool_window(const char* pool, const ConvParams& window, int64_t largest,
                         const Shape& image);
int64_t pool_positions(const ConvParams& window, int64_t length, bool ceil_mode);

ValueId halving_pool(Builder& b, ValueId x);
/// With `ceil_mode`, a last window may reach beyond the padding, as in PyTorch.
ValueId max_pool(Builder& b, ValueId x, const ConvParams& window = kResNetPool,
                 bool ceil_mode = false);
ValueId mean_pool(Builder& b, ValueId x);

}  // namespace isotrain
