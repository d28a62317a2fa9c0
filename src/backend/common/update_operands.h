#pragma once

#include "backend/common/kernel_table.h"
#include "ir/optim/update_rule.h"

namespace isotrain {

/// Those of a call of the Update op.
inline UpdateOperands update_operands(const Call& call) {
  return {call.in<StepControl>(1),
          call.in<OptimizerClock>(2),
          call.in<PageTag>(3),
          call.inputs() > 4 ? call.in<LayerSums>(4) : nullptr,
          call.out(0),
          call.outputs() > 1 ? call.out(1) : nullptr,
          call.outputs() > 2 ? call.out(2) : nullptr};
}

}  // namespace isotrain
