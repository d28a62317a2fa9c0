#include "ir/optim/orthogonalize.h"

#include "compiler/passes/passes.h"

namespace isotrain {

namespace {

/// `held` are the rank's slices of one matrix. It gathers the others from the TP ranks, and
/// computes all, so that the kernel is the same in every layout.
void emit_matrix(Emitter& emit, const UpdateRule& rule, const PageArray& directions,
                 std::span<const Slot> held) {
  const Network& network = *emit.plan().network;
  const Parameter& parameter = network.parameters[held[0].parameter];
  int64_t stride = 0;
  for (int slice = 0; slice < parameter.slices(); ++slice)
    stride =
        std::max(stride, flat(round_up(parameter.tile(slice).elements(), kPageElements)).bytes());
  const Operand all = emit.scratch("whole_direction", stride * parameter.slices());
  const Operand own = all.part(stride * held[0].slice, stride * count_of(held));
  const bool gathers = own.bytes < all.bytes;
  if (gathers) emit.clear(own);  // the slices may differ in length
  for (const Slot& slot : held) {
    emit.copy_into({directions.of(slot), {}}, all.part(stride * slot.slice, stride));
  }
  if (gathers) emit.collective(Action::AllGather, Axis::Tensor, own, all);
  const Operand orthogonal = emit.scratch("orthogonal_direction", all.bytes);
  std::vector<TensorView> slices;
  std::vector<TensorView> results;
  for (int slice = 0; slice < parameter.slices(); ++slice) {
    const Shape tile = parameter.tile(slice);
    slices.push_back({all.part(stride * slice, tile.bytes()), tile});
    results.push_back({orthogonal.part(stride * slice, tile.bytes()), tile});
  }
  // timm iterates in bf16. A job in 16 bits lets a GPU use its tensor cores.
  const bool in_tf32 = is_16_bit(network.type) && emit.plan().device == DeviceKind::Cuda;
  emit.kernel(make_op<Orthogonalize>(parameter.cut.axis, rule.epsilon, in_tf32), slices, results);
  for (const Slot& slot : held) {
    const Operand result = results[slot.slice].operand;
    emit.copy(result, directions.of(slot).part(0, result.bytes));
  }
  emit.release_temporaries();
}

}  // namespace

void emit_orthogonalization(Emitter& emit, const UpdateRule& rule, int unit,
                            const PageArray& directions) {
  const std::vector<Slot>& slots = emit.state().weights.slots;
  for (auto first = slots.begin(), last = first; first != slots.end(); first = last) {
    while (last != slots.end() && last->parameter == first->parameter) ++last;
    if (first->unit == unit && is_orthogonalized(emit.plan().network->parameters[first->parameter]))
      emit_matrix(emit, rule, directions, {first, last});
  }
}

}  // namespace isotrain
