#include "ir/ops/add.h"

#include "base/errors.h"
#include "ir/autodiff.h"
#include "ir/primitives/map_program.h"

namespace isotrain {

void Add::differentiate(Backward& backward) const {
  for (int i = 0; i < backward.inputs(); ++i) backward.pass_gradient_to(i);
}

ValueId add(Builder& b, ValueId x, ValueId y) {
  x = b.replicated(x);
  y = b.replicated(y);
  const Shape left = b.value(x).tiles[0];
  const Shape right = b.value(y).tiles[0];
  if (left != right)
    refuse("{} and {} cannot be added; give them one shape", to_string(left), to_string(right));
  return b.apply(make_op<Add>(), {x, y}, {b.like(x)});
}

const MapProgram* Add::as_map(int inputs) const {
  static const MapProgram kSum = MapProgram::of(MapStep::binary(BinaryOp::Add));
  return inputs == 2 ? &kSum : nullptr;
}

}  // namespace isotrain
