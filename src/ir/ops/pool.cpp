#include "ir/ops/pool.h"

#include "ir/autodiff.h"

namespace isotrain {

void MaxPool::differentiate(Backward& backward) const {
  backward.emit(make_op<MaxPoolGradient>(), {backward.output_gradient(), backward.output(1)}, {0});
}

void MeanPool::differentiate(Backward& backward) const {
  backward.emit(make_op<MeanPoolGradient>(), {backward.output_gradient()}, {0});
}

ValueId max_pool(Builder& b, ValueId x) {
  const auto pooled = [&](DType type) {
    return b.like(x, [type](Shape& tile) {
      tile = {1, kPoolWindow.positions(tile.h), kPoolWindow.positions(tile.w), tile.c, type};
    });
  };
  return b.apply(make_op<MaxPool>(), {x}, {pooled(b.options().type), pooled(DType::U8)});
}

ValueId mean_pool(Builder& b, ValueId x) {
  return b.apply(make_op<MeanPool>(), {x},
                 {b.like(x, [](Shape& tile) { tile = flat(tile.c, tile.type); })});
}

}  // namespace isotrain
