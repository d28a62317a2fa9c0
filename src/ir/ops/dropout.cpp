#include "ir/ops/dropout.h"

#include <fmt/format.h>

#include "ir/autodiff.h"
#include "ir/primitives/views.h"

namespace isotrain {

std::string Dropout::describe() const {
  return fmt::format("dropout #{} e{} p{}", layer, rates.element, rates.path);
}

void Dropout::differentiate(Backward& backward) const {
  backward.emit(make_op<Dropout>(*this),
                {backward.output_gradient(), backward.input(1), backward.input(2)}, {0});
  if (backward.inputs() == 4) backward.pass_gradient_to(3);
}

ValueId dropout(Builder& b, ValueId x, const DropRates& rates) {
  if (b.mode() != Mode::Training || !rates.any()) return x;
  x = for_each_sample(
      {b, b.replicated(x)});  // so that an element's place in its tile is its logical one
  const std::vector inputs{x, b.positions(), b.control()};
  return b.apply(make_op<Dropout>(rates, b.next_random_layer()), inputs, {b.like(x)});
}

}  // namespace isotrain
