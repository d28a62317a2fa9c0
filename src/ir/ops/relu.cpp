#include "ir/ops/relu.h"

#include "ir/autodiff.h"

namespace isotrain {

void Relu::differentiate(Backward& backward) const {
  backward.emit(make_op<ReluGradient>(), {backward.output_gradient(), backward.output(0)}, {0});
}

ValueId relu(Builder& b, ValueId x) { return b.apply(make_op<Relu>(), {x}, {b.like(x)}); }

}  // namespace isotrain
