#pragma once

#include "ir/builder.h"
#include "ir/operand_bytes.h"

namespace isotrain {

/// terms... -> their sum along a balanced binary tree: (a + b) + (c + d). The number of terms is a
/// power of two. This is the slice tree too.
struct Add final : ScratchlessOp {
  bool divides() const override { return true; }
  std::string describe() const override { return "add"; }
  const MapProgram* as_map(int inputs) const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override { return on.once(); }
  void differentiate(Backward& backward) const override;
};

ValueId add(Builder& b, ValueId x, ValueId y);

}  // namespace isotrain
