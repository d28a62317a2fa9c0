#include "ir/ops/pool.h"

#include "base/errors.h"
#include "ir/autodiff.h"

namespace isotrain {

namespace {

std::string described(const char* name, const ConvParams& window) {
  if (window == kResNetPool) return name;
  return fmt::format("{} k{} s{} p{}", name, window.size, window.stride, window.padding);
}

}  // namespace

std::string MaxPool::describe() const { return described("max_pool", window); }
std::string MaxPoolGradient::describe() const { return described("max_pool_grad", window); }

void MaxPool::differentiate(Backward& backward) const {
  backward.emit(make_op<MaxPoolGradient>(window), {backward.output_gradient(), backward.output(1)},
                {0});
}

void MeanPool::differentiate(Backward& backward) const {
  backward.emit(make_op<MeanPoolGradient>(), {backward.output_gradient()}, {0});
}

void require_pool_window(const char* pool, const ConvParams& window, int64_t largest,
                         const Shape& image) {
  if (window.size < 1 || window.size > largest || window.stride < 1 || window.padding < 0 ||
      window.padding > window.size / 2) {
    refuse(
        "{} has a window of size {}, stride {} and padding {}; use a size from 1 to {}, a "
        "positive stride, and at most half of the size as padding",
        pool, window.size, window.stride, window.padding, largest);
  }
  if (std::min(image.h, image.w) + 2 * window.padding < window.size)
    refuse("{} has a {}-pixel window, which a {}x{} input cannot fill; use a smaller one", pool,
           window.size, image.h, image.w);
}

int64_t pool_positions(const ConvParams& window, int64_t length, bool ceil_mode) {
  if (!ceil_mode) return window.positions(length);
  // Each window must start before the image ends.
  return std::min(window.positions(length + window.stride - 1),
                  ceil_div(length + window.padding, window.stride));
}

ValueId max_pool(Builder& b, ValueId x, const ConvParams& window, bool ceil_mode) {
  x = b.by_channels(x);
  require_pool_window("a max-pool", window, kLargestPoolWindow, b.value(x).tiles[0]);
  const auto pooled = [&](DType type) {
    return b.like(x, [&](Shape& tile) {
      tile = {1, pool_positions(window, tile.h, ceil_mode),
              pool_positions(window, tile.w, ceil_mode), tile.c, type};
    });
  };
  return b.apply(make_op<MaxPool>(window), {x}, {pooled(b.options().type), pooled(DType::U8)});
}

ValueId mean_pool(Builder& b, ValueId x) {
  x = b.by_channels(x);
  return b.apply(make_op<MeanPool>(), {x},
                 {b.like(x, [](Shape& tile) { tile = flat(tile.c, tile.type); })});
}

}  // namespace isotrain
