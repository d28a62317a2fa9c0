#include "ir/primitives/matmul.h"

#include "base/errors.h"
#include "ir/autodiff.h"
#include "ir/primitives/map.h"
#include "ir/primitives/views.h"
#include "ir/scratch/workspace.h"

namespace isotrain {

GemmSize MatMul::size(const Signature& tiles) const {
  return {tiles.outputs[0].w, tiles.outputs[0].c,
          transposed == Transposed::Left ? tiles.inputs[0].w : tiles.inputs[0].c};
}

std::string MatMul::describe() const {
  return fmt::format("matmul {}{}",
                     std::array{"nn", "tn", "nt"}.at(static_cast<size_t>(transposed)),
                     tf32 ? " tf32" : "");
}

int64_t MatMul::workspace_bytes(const Signature& tiles, DeviceKind device) const {
  return device == DeviceKind::Cuda ? library_workspace(tiles.bytes())
                                    : round_up(ProductScratch(size(tiles)).bytes(), 64);
}

double MatMul::flops(const Signature& tiles) const {
  return 2.0 * static_cast<double>(tiles.outputs[0].elements()) *
         static_cast<double>(size(tiles).depth);
}

void MatMul::differentiate(Backward& backward) const {
  const ValueId a = backward.input(0);
  const ValueId b = backward.input(1);
  ValueId dy = backward.output_gradient();
  if (const DType type = backward.value(a).tiles[0].type; type != backward.value(dy).tiles[0].type)
    dy = backward.intermediate(make_op<Map>(MapProgram{1, {}, {0}}), {dy},
                               [&](Shape& tile) { tile.type = type; });
  const auto emit = [&](int input, Transposed which, ValueId left, ValueId right) {
    backward.emit(make_op<MatMul>(which, tf32), {left, right}, {input});
  };
  if (transposed == Transposed::Neither) {
    emit(0, Transposed::Right, dy, b);
    emit(1, Transposed::Left, a, dy);
  } else if (transposed == Transposed::Left) {
    emit(0, Transposed::Right, b, dy);
    emit(1, Transposed::Neither, a, dy);
  } else {
    emit(0, Transposed::Neither, dy, b);
    emit(1, Transposed::Left, dy, a);
  }
}

Symbol matmul(Symbol a, Symbol b, MatMul::Transposed transposed, bool gives_fp32) {
  const int depth_of_a = transposed == MatMul::Transposed::Left ? -2 : -1;
  const int depth_of_b = transposed == MatMul::Transposed::Right ? -1 : -2;
  if (a.dim(depth_of_a) != b.dim(depth_of_b))
    refuse("matrices of {} and {} cannot be multiplied; give them one depth", to_string(a.dims()),
           to_string(b.dims()));
  Dims dims;
  for (int axis = -kMostAxes; axis < -2; ++axis) dims.push_back(std::max(a.dim(axis), b.dim(axis)));
  const auto with_matrix = [&](int64_t rows, int64_t columns) {
    Dims all = dims;
    all.insert(all.end(), {rows, columns});
    return all;
  };
  const bool per_sample = a.value().per_sample || b.value().per_sample;
  std::vector operands{a, b};
  for (Symbol& each : operands) {
    each = expand(narrowed(each), with_matrix(each.dim(-2), each.dim(-1)));
    if (per_sample) each = for_each_sample(each);
  }
  Builder& builder = a.builder();
  const Shape shape = Shape::of(with_matrix(a.dim(-3 - depth_of_a), b.dim(-3 - depth_of_b)),
                                gives_fp32 ? DType::F32 : builder.options().type);
  const Value y = cut_like(align_slices(operands, -3), shape, per_sample);
  return {builder, builder.apply(make_op<MatMul>(transposed, builder.options().tf32),
                                 {operands[0], operands[1]}, {y})};
}

}  // namespace isotrain
