#include "ir/primitives/matmul.h"

#include <numeric>

#include "backend/cuda/kernels.h"

namespace isotrain::cuda {

void add_matmul(KernelTable& table, Libraries& libraries) {
  table.add_prepared<MatMul>([&libraries](const MatMul& op, const Signature& tiles) -> Launch {
    int64_t alignment_bytes = 256;
    const auto matrix = [&](const Shape& shape, bool transposed) {
      alignment_bytes = std::gcd(alignment_bytes, shape.w * shape.c * bytes_of(shape.type));
      return Matrix{shape.type, shape.c, shape.w * shape.c, transposed};
    };
    const Matrix a = matrix(tiles.inputs[0], op.transposed == MatMul::Transposed::Left);
    const Matrix b = matrix(tiles.inputs[1], op.transposed == MatMul::Transposed::Right);
    const Matrix c = matrix(tiles.outputs[0], false);
    const auto [rows, columns, depth] = op.size(tiles);
    const Gemm product =
        libraries.product({rows, columns, depth, a, b, c, MatMul::batch(tiles), 1, false, op.tf32,
                           alignment_bytes, op.workspace_bytes(tiles, DeviceKind::Cuda)});
    return [product](const Addresses& at) {
      product(at.inputs[0], at.inputs[1], at.outputs[0], at.workspace, at.stream);
    };
  });
}

}  // namespace isotrain::cuda
