#pragma once

#include <optional>

#include "compiler/emit/emitter.h"
#include "ir/ops/batched.h"

namespace isotrain {

/// The tiles of `grains` from `first` on, whose operand reaches to where the next begins. With
/// one, it is an operand that all grains share.
TensorView run_of(const TensorView& first, int grains = 1);

/// One operand of an op, for all tiles. It is made of `run_of`s, as in a `FusedOperand`.
struct BatchedOperand {
  Shape tile;
  std::vector<TensorView> pieces;
  FusedOperand::Pieces kind = FusedOperand::Pieces::Slices;
  std::optional<TensorView> bias = {}, addend = {}, kept = {};
};

Instruction& emit_batched(Emitter& emit, OpPtr op, int grains, int slices,
                          const std::vector<BatchedOperand>& inputs,
                          const std::vector<BatchedOperand>& outputs);

/// A kernel for a run of grains, given the tiles of the first. A CPU's runs are single grains.
void emit_over_grains(Emitter& emit, OpPtr op, int grains, const std::vector<TensorView>& inputs,
                      const TensorView& output);

}  // namespace isotrain
