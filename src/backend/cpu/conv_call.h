#pragma once

#include "backend/common/kernel_table.h"
#include "ir/ops/fused_conv.h"
#include "ir/optim/step_ops.h"
#include "ir/scratch/conv.h"

namespace isotrain::cpu {

/// Where a gradient is added to its fixed-point sums.
struct Deposit {
  Deposit(uint64_t* into, Faults* of_weight, const StepControl& control, int uses, bool shared)
      : sums(into),
        faults(of_weight),
        unscale(control.unscale()),
        limit(AccumulateGrad::limit(control, uses)),
        is_shared(shared) {}

  uint64_t* sums;
  Faults* faults;
  float unscale;
  double limit;
  bool is_shared;  ///< with other threads
};

/// The operands of a convolution, by their roles.
class ConvCall {
 public:
  ConvCall(const FusedConv& fused, const Call& call)
      : op(fused),
        shapes(op.conv.shapes(op.of_slice(call.tiles))),
        call_(call),
        tiles_(op.tiles()) {}

  int slices() const { return op.slices(); }
  KernelPart part() const { return call_.at.part; }
  bool deposits() const { return op.epilogue == FusedConv::Epilogue::Deposit; }

  /// The `Conv`'s two inputs and its result, for a slice.
  const float* first(int slice = 0) const {
    return call_.in(slice % tiles_[0]) +
           (op.conv.pass != Conv::Pass::Forward ? first_of_y(slice) : 0);
  }
  const float* second(int slice = 0) const { return call_.in(tiles_[0] + slice % tiles_[1]); }
  float* result(int slice = 0) const {
    return call_.out(slice % tiles_[2]) +
           (op.conv.pass == Conv::Pass::Forward ? first_of_y(slice) : 0);
  }
  /// From one pixel of y, or of its gradient, to the next.
  int64_t y_stride() const { return (op.has_whole_y ? 2 : 1) * shapes.y.c; }

  const float* epilogue_input(int index) const { return call_.in(tiles_[0] + tiles_[1] + index); }
  float* epilogue_output() const { return call_.out(tiles_[2]); }

  Deposit deposit(int slice = 0) const {
    return {call_.out<uint64_t>(slice), call_.out<Faults>(tiles_[2]),
            *call_.in<StepControl>(tiles_[0] + tiles_[1]), op.uses, call_.at.shares_sums};
  }

  /// Whether the plan has put the two slices of the weight, or of its gradient, end to end.
  bool has_adjacent_slices() const {
    if (!may_be_one_product(op, shapes.y)) return false;
    const int64_t elements = shapes.weight.elements();
    if (op.conv.pass != Conv::Pass::WeightGradient) return second(1) == second(0) + elements;
    return deposits() ? deposit(1).sums == deposit(0).sums + elements
                      : result(1) == result(0) + elements;
  }

  const FusedConv& op;
  Conv::Shapes shapes;  ///< of one slice

 private:
  int64_t first_of_y(int slice) const { return op.has_whole_y ? slice * shapes.y.c : 0; }

  const Call& call_;
  std::array<int, 3> tiles_;
};

}  // namespace isotrain::cpu
