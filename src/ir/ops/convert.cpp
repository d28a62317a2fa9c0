#include "ir/ops/convert.h"

#include "ir/autodiff.h"

namespace isotrain {

void Convert::differentiate(Backward& backward) const {
  backward.emit(make_op<Convert>(), {backward.output_gradient()}, {0});
}

ValueId convert(Builder& b, ValueId x) {
  return b.apply(make_op<Convert>(), {x},
                 {b.like(x, [&](Shape& tile) { tile.type = b.options().type; })});
}

}  // namespace isotrain
