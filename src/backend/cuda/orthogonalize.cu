#include "backend/common/frobenius.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "ir/optim/orthogonalize.h"

namespace isotrain::cuda {

namespace {

/// into = a into + b other.
void combine(void* stream, int64_t count, float a, float* into, float b, const float* other) {
  for_each(stream, count, [=] __device__(int64_t i) { into[i] = a * into[i] + b * other[i]; });
}

void scale(void* stream, int64_t count, float* x, float factor) {
  for_each(stream, count, [=] __device__(int64_t i) { x[i] *= factor; });
}

/// `norms` has room for the rows' and for the result.
void normalize_matrix(void* stream, int64_t rows, int64_t columns, double least, float* x,
                      double* norms) {
  for_each_row(stream, rows, [=] __device__(int64_t row, Warp warp) {
    const double norm = squared_norm(x + row * columns, columns, warp);
    if (warp.leads()) norms[row] = norm;
  });
  for_each_row(stream, 1, [=] __device__(int64_t /*only*/, Warp warp) {
    const float shrink = inverse_norm(norms, rows, least, warp);
    if (warp.leads()) norms[rows] = shrink;
  });
  for_each(stream, rows * columns,
           [=] __device__(int64_t i) { x[i] *= static_cast<float>(norms[rows]); });
}

Launch orthogonalize(const Orthogonalize& op, const Signature& tiles, Libraries& libraries) {
  const Orthogonalize::Arrangement whole = op.arrange(tiles);
  const int64_t rows = whole.rows;
  const int64_t columns = whole.columns;
  const int64_t side = whole.side();
  const bool wide = rows <= columns;
  const Matrix of_x{DType::F32, columns};
  const Matrix of_gram{DType::F32, side};
  const auto product = [&](GemmShape shape) {
    shape.tf32 = op.tf32;
    shape.workspace_bytes = library_workspace(tiles.inputs[0].bytes());
    return libraries.product(shape);
  };
  const Gemm make_gram = product({side, side, wide ? columns : rows, wide ? of_x : of_x.transpose(),
                                  wide ? of_x.transpose() : of_x, of_gram});
  const Gemm make_square = product({side, side, side, of_gram, of_gram, of_gram});
  const Gemm turn =
      product({rows, columns, side, wide ? of_gram : of_x, wide ? of_x : of_gram, of_x});
  return [=](const Addresses& at) {
    Workspace workspace(op, {tiles, at}, DeviceKind::Cuda);
    auto* x = workspace.take<float>(rows * columns);
    auto* transposed = workspace.take<float>(rows * columns);
    auto* gram = workspace.take<float>(side * side);
    auto* square = workspace.take<float>(side * side);
    auto* norms = workspace.take<double>(rows + 1);
    std::byte* room = workspace.rest();
    const auto place = [&](size_t slice) {
      return reinterpret_cast<std::byte*>(x + whole.starts[slice]);
    };
    for (size_t slice = 0; slice < tiles.inputs.size(); ++slice) {
      const Shape part = Orthogonalize::as_rows(tiles.inputs[slice]);
      copy_rows(at.stream, part, at.inputs[slice], part.c, place(slice), columns);
    }
    normalize_matrix(at.stream, rows, columns, op.epsilon, x, norms);
    for (const NewtonSchulzStep& step : kNewtonSchulzSteps) {
      make_gram(x, x, gram, room, at.stream);
      make_square(gram, gram, square, room, at.stream);
      combine(at.stream, side * side, step.b, gram, step.c, square);
      turn(wide ? gram : x, wide ? x : gram, transposed, room, at.stream);
      combine(at.stream, rows * columns, step.a, x, 1, transposed);
    }
    scale(at.stream, rows * columns, x, whole.gain());
    for (size_t slice = 0; slice < tiles.outputs.size(); ++slice) {
      const Shape part = Orthogonalize::as_rows(tiles.outputs[slice]);
      copy_rows(at.stream, part, place(slice), columns, at.outputs[slice], part.c);
    }
  };
}

}  // namespace

void add_orthogonalize(KernelTable& table, Libraries& libraries) {
  table.add_prepared<Orthogonalize>([&libraries](const Orthogonalize& op, const Signature& tiles) {
    return orthogonalize(op, tiles, libraries);
  });
}

}  // namespace isotrain::cuda
