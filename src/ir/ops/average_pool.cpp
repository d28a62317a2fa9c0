#include "ir/ops/average_pool.h"

#include "base/errors.h"
#include "ir/autodiff.h"
#include "ir/ops/pool.h"

namespace isotrain {

namespace {

constexpr int64_t kLongestSide = 1 << 15;

ValueId pooled(Builder& b, ValueId x, const AveragePool& op, int64_t height, int64_t width) {
  x = b.by_channels(x);
  return b.apply(make_op<AveragePool>(op), {x},
                 {b.like(x, [&](Shape& tile) { tile = {1, height, width, tile.c, tile.type}; })});
}

}  // namespace

std::string AveragePool::describe() const {
  const char* pass = is_gradient ? "_grad" : "";
  if (window.size == 0) return fmt::format("adaptive_pool{}", pass);
  return fmt::format("average_pool{} k{} s{} p{}{}", pass, window.size, window.stride,
                     window.padding, counts_padding ? "" : " inside");
}

void AveragePool::differentiate(Backward& backward) const {
  backward.emit(make_op<AveragePool>(window, counts_padding, true), {backward.output_gradient()},
                {0});
}

ValueId average_pool(Builder& b, ValueId x, const ConvParams& window, bool counts_padding,
                     bool ceil_mode) {
  const Shape image = b.value(x).whole();
  require_pool_window("an average pool", window, kLongestSide, image);
  return pooled(b, x, {window, counts_padding, false}, pool_positions(window, image.h, ceil_mode),
                pool_positions(window, image.w, ceil_mode));
}

ValueId halving_pool(Builder& b, ValueId x) {
  const Shape image = b.value(x).whole();
  return pooled(b, x, {{2, 2, 0}, false, false}, ceil_div(image.h, 2), ceil_div(image.w, 2));
}

ValueId adaptive_pool(Builder& b, ValueId x, int64_t height, int64_t width) {
  const Shape image = b.value(x).whole();
  if (std::min(height, width) < 1 || std::max({height, width, image.h, image.w}) > kLongestSide) {
    refuse("an adaptive pool cannot make {}x{} of {}x{} pixels; use sides from 1 to {}", height,
           width, image.h, image.w, kLongestSide);
  }
  return pooled(b, x, {{.size = 0}, false, false}, height, width);
}

}  // namespace isotrain
