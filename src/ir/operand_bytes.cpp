#include "ir/operand_bytes.h"

#include "ir/ops/batched.h"

namespace isotrain {

OperandBytes::OperandBytes(const Kernel& kernel)
    : tiles_(tile_of(kernel).tiles), batched_(as_batched(kernel)) {}

int64_t OperandBytes::in(int i) const {
  if (i >= inputs()) return 0;
  const FusedOperand view = batched_ != nullptr ? batched_->inputs[i] : FusedOperand{};
  return tiles_.inputs[i].bytes() * ((view.kind == FusedOperand::Pieces::Terms ? view.pieces : 1) +
                                     (view.addend < 0 ? 0 : 1) + (view.kept < 0 ? 0 : 1));
}

int64_t OperandBytes::out(int i) const {
  if (i >= outputs()) return 0;
  return tiles_.outputs[i].bytes() *
         (batched_ != nullptr && batched_->outputs[i].addend >= 0 ? 2 : 1);
}

int64_t OperandBytes::again(int i) const {
  return batched_ != nullptr && batched_->inputs[i].kept >= 0 ? tiles_.inputs[i].bytes() : in(i);
}

}  // namespace isotrain
