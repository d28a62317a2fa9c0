#include "ir/ops/channels.h"

#include "base/errors.h"
#include "ir/autodiff.h"

namespace isotrain {

void Concatenate::differentiate(Backward& backward) const {
  int64_t first = 0;
  for (int part = 0; part < backward.inputs(); ++part) {
    backward.emit(make_op<TakeChannels>(first), {backward.output_gradient()}, {part});
    first += backward.channels(part);
  }
}

ValueId concatenate(Builder& b, std::vector<ValueId> parts) {
  if (parts.empty()) refuse("there is nothing to concatenate; give at least one part");
  Shape joined = b.value(parts[0]).tiles[0];
  joined.c = 0;
  for (ValueId& part : parts) {
    part = b.replicated(part);
    const Shape shape = b.value(part).tiles[0];
    if (shape.h != joined.h || shape.w != joined.w) {
      refuse("parts of {}x{} and {}x{} cannot be concatenated; let only their channels differ",
             joined.h, joined.w, shape.h, shape.w);
    }
    joined.c += shape.c;
  }
  return b.apply(make_op<Concatenate>(), std::move(parts), {Value{.tiles = {joined}}});
}

}  // namespace isotrain
