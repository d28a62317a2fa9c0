#include "backend/common/losses.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "ir/ops/loss.h"

namespace isotrain::cuda {

namespace {

template <class T>
struct CrossEntropies {
  static void run(float smoothing, const Call& call) {
    const LossOperands<T> operands(call);
    for_each_row(call.at.stream, call.tiles.inputs[0].n, [=] __device__(int64_t sample, Warp warp) {
      cross_entropy(operands, smoothing, sample, warp);
    });
  }
};

template <class T>
struct OutputLosses {
  static void run(const Call& call) {
    const LossOperands<T> operands(call);
    for_each_row(call.at.stream, call.tiles.inputs[0].n, [=] __device__(int64_t sample, Warp warp) {
      output_loss(operands, sample, warp);
    });
  }
};

template <class HardOrSoft>
void cross_entropies(const HardOrSoft& op, const Call& call) {
  dispatch_type<CrossEntropies>(call.tiles.inputs[0].type, static_cast<float>(op.smoothing), call);
}

void output_losses(const OutputLoss& /*op*/, const Call& call) {
  dispatch_type<OutputLosses>(call.tiles.inputs[0].type, call);
}

}  // namespace

void add_loss(KernelTable& table) {
  table.add(cross_entropies<CrossEntropy>);
  table.add(cross_entropies<SoftCrossEntropy>);
  table.add(output_losses);
}

}  // namespace isotrain::cuda
