#define HWY_TARGET_INCLUDE "backend/cpu/orthogonalize.cpp"
#include "ir/optim/orthogonalize.h"

#include <hwy/foreach_target.h>

#include "backend/common/frobenius.h"
#include "backend/cpu/single_thread.h"
#include "backend/cpu/vectors/kernels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

void orthogonalize(const Orthogonalize& op, const Call& call) {
  const Orthogonalize::Arrangement whole = op.arrange(call.tiles);
  const int64_t rows = whole.rows;
  const int64_t columns = whole.columns;
  const int64_t side = whole.side();
  Workspace workspace(op, call);
  auto* x = workspace.take<float>(rows * columns);
  auto* transposed = workspace.take<float>(rows * columns);
  auto* gram = workspace.take<float>(side * side);
  auto* square = workspace.take<float>(side * side);
  auto* norms = workspace.take<double>(rows + 1);
  std::byte* room = workspace.rest();

  for (int slice = 0; slice < call.inputs(); ++slice) {
    const Shape part = Orthogonalize::as_rows(call.tiles.inputs[slice]);
    for (int64_t row = 0; row < part.n; ++row)
      std::copy_n(call.in(slice) + row * part.c, part.c, x + whole.starts[slice] + row * columns);
  }
  for (int64_t row = 0; row < rows; ++row)
    norms[row] = squared_norm(x + row * columns, columns, SingleThread());
  const float shrink = inverse_norm(norms, rows, op.epsilon, SingleThread());
  for (int64_t i = 0; i < rows * columns; ++i) x[i] *= shrink;

  const Matrix of_x{x, columns};
  const Matrix of_gram{gram, side};
  const bool wide = rows <= columns;
  for (const auto [a, b, c] : kNewtonSchulzSteps) {
    multiply({{side, side, wide ? columns : rows},
              wide ? of_x : of_x.transpose(),
              wide ? of_x.transpose() : of_x,
              {gram, side}},
             room);
    multiply({{side, side, side}, of_gram, of_gram, {square, side}}, room);
    for (int64_t i = 0; i < side * side; ++i) gram[i] = b * gram[i] + c * square[i];
    multiply({{rows, columns, side},
              wide ? of_gram : of_x,
              wide ? of_x : of_gram,
              {transposed, columns}},
             room);
    for (int64_t i = 0; i < rows * columns; ++i) x[i] = a * x[i] + transposed[i];
  }

  const float gain = whole.gain();
  for (int64_t i = 0; i < rows * columns; ++i) x[i] *= gain;
  for (int slice = 0; slice < call.outputs(); ++slice) {
    const Shape part = Orthogonalize::as_rows(call.tiles.outputs[slice]);
    for (int64_t row = 0; row < part.n; ++row) {
      std::copy_n(x + whole.starts[slice] + row * columns, part.c, call.out(slice) + row * part.c);
    }
  }
}

}  // namespace

void add_orthogonalize(KernelTable& table) { table.add(orthogonalize); }

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
