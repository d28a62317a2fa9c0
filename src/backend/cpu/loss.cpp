#include "ir/ops/loss.h"

#include "backend/common/losses.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/single_thread.h"

namespace isotrain::cpu {
namespace {

template <class HardOrSoft>
void cross_entropies(const HardOrSoft& op, const Call& call) {
  const LossOperands<float> operands(call);
  for (int64_t sample = 0; sample < call.tiles.inputs[0].n; ++sample)
    cross_entropy(operands, static_cast<float>(op.smoothing), sample, SingleThread());
}

void binary_cross_entropies(const BinaryCrossEntropy& op, const Call& call) {
  const LossOperands<float> operands(call);
  for (int64_t sample = 0; sample < call.tiles.inputs[0].n; ++sample) {
    binary_cross_entropy(operands, static_cast<float>(op.smoothing),
                         static_cast<float>(op.threshold), sample, SingleThread());
  }
}

void output_losses(const OutputLoss& op, const Call& call) {
  const LossOperands<float> operands(call);
  for (int64_t sample = 0; sample < call.tiles.inputs[0].n; ++sample)
    output_loss(operands, op.averages, sample, SingleThread());
}

}  // namespace

void add_loss(KernelTable& table) {
  table.add(cross_entropies<CrossEntropy>);
  table.add(cross_entropies<SoftCrossEntropy>);
  table.add(binary_cross_entropies);
  table.add(output_losses);
}

}  // namespace isotrain::cpu
