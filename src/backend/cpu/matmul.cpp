#define HWY_TARGET_INCLUDE "backend/cpu/matmul.cpp"
#include "ir/primitives/matmul.h"

#include <hwy/foreach_target.h>

#include "backend/cpu/vectors/kernels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

void multiply_each(const MatMul& op, const Call& call) {
  const auto matrix = [&](int input, int64_t number, MatMul::Transposed when) {
    const Shape& shape = call.tiles.inputs[input];
    return Matrix{call.in(input) + number * shape.w * shape.c, shape.c, nullptr,
                  op.transposed == when};
  };
  const GemmSize size = op.size(call.tiles);
  for (auto [i, end] = call.at.part.of(MatMul::batch(call.tiles)); i < end; ++i) {
    multiply(Gemm{size,
                  matrix(0, i, MatMul::Transposed::Left),
                  matrix(1, i, MatMul::Transposed::Right),
                  {call.out(0) + i * size.rows * size.columns, size.columns}},
             call.at.workspace);
  }
}

}  // namespace

void add_matmul(KernelTable& table) { table.add(multiply_each); }

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
