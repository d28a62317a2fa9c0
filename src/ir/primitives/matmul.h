#pragma once

#include "ir/operand_bytes.h"
#include "ir/primitives/symbol.h"
#include "ir/scratch/product.h"

namespace isotrain {

/// a, b -> a x b, for each matrix of the last two axes. The operands have as many matrices, and one
/// type. The result may be in fp32.
struct MatMul final : Op {
  enum class Transposed : uint8_t { Neither, Left, Right };

  MatMul(Transposed which, bool in_tf32) : transposed(which), tf32(in_tf32) {}

  GemmSize size(const Signature& tiles) const;
  static int64_t batch(const Signature& tiles) { return tiles.outputs[0].n * tiles.outputs[0].h; }

  bool divides() const override { return true; }
  std::string describe() const override;
  int64_t workspace_bytes(const Signature& tiles, DeviceKind device) const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override { return on.once(); }
  double flops(const Signature& tiles) const override;
  bool multiplies_in_tf32() const override { return tf32; }
  void differentiate(Backward& backward) const override;

  Transposed transposed;
  bool tf32;
};

/// The axes before the last two are broadcast. It multiplies in the job's precision, and gives the
/// result in that or in fp32.
Symbol matmul(Symbol a, Symbol b, MatMul::Transposed transposed = MatMul::Transposed::Neither,
              bool gives_fp32 = false);

}  // namespace isotrain
