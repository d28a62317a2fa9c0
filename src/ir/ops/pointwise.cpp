#include "ir/ops/pointwise.h"

#include "base/errors.h"
#include "ir/autodiff.h"

namespace isotrain {

std::string Pointwise::describe() const {
  if (is_detached) return "detach";
  return fmt::format("{}{}{}", kNonlinearityNames.at(static_cast<size_t>(curve.kind)),
                     is_gradient ? "_grad" : "",
                     curve.a == 0 && curve.b == 0 ? "" : fmt::format(" {} {}", curve.a, curve.b));
}

void Pointwise::differentiate(Backward& backward) const {
  const ValueId dy = backward.output_gradient();
  if (curve.kind == Nonlinearity::Affine) {  // x need not be kept
    backward.emit(make_op<Pointwise>(Curve{curve.kind, is_detached ? 0 : curve.a}, false), {dy},
                  {0});
  } else {
    backward.emit(make_op<Pointwise>(curve, true), {dy, backward.input(0)}, {0});
  }
}

ValueId pointwise(Builder& b, ValueId x, const Curve& curve) {
  const Pointwise op(curve, false);
  if (!std::isfinite(curve.a) || !std::isfinite(curve.b) ||
      (curve.kind == Nonlinearity::Clamp && curve.a > curve.b))
    refuse("{} cannot be computed; give finite constants, and the lower bound first",
           op.describe());
  return b.apply(make_op<Pointwise>(op), {x}, {b.like(x)});
}

ValueId detach(Builder& b, ValueId x) {
  Pointwise op({Nonlinearity::Affine, 1}, false);
  op.is_detached = true;
  return b.apply(make_op<Pointwise>(op), {x}, {b.like(x)});
}

}  // namespace isotrain
