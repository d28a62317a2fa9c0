#include "ir/ops/gelu.h"

#include "ir/autodiff.h"
#include "ir/primitives/map_program.h"
#include "ir/scratch/workspace.h"

namespace isotrain {

void Gelu::differentiate(Backward& backward) const {
  std::vector operands{backward.output_gradient(), backward.input(0)};
  if (has_bias) operands.push_back(backward.input(1));
  backward.emit(make_op<GeluGradient>(has_bias), operands,
                has_bias ? std::vector{0, 1} : std::vector{0});
}

ValueId gelu(Builder& b, ValueId x) { return b.apply(make_op<Gelu>(false), {x}, {b.like(x)}); }

int GeluGradient::rounds(const Signature& tiles, int parts) const {
  return has_bias ? column_sums_rounds(tiles.inputs[0], parts) : 1;
}

int64_t GeluGradient::workspace_bytes(const Signature& tiles, DeviceKind device) const {
  return column_sums_workspace(tiles.inputs[0], device);
}

const MapProgram* Gelu::as_map(int /*inputs*/) const {
  static const MapProgram kFormula = MapProgram::of(MapStep::unary({UnaryOp::Gelu}));
  return has_bias ? nullptr : &kFormula;
}

const MapProgram* GeluGradient::as_map(int /*inputs*/) const {
  static const MapProgram kFormula = MapProgram::of(MapStep::gradient({UnaryOp::Gelu}));
  return has_bias ? nullptr : &kFormula;
}

}  // namespace isotrain
