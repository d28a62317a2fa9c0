#include "compiler/emit/batching.h"

namespace isotrain {

namespace {

int append(std::vector<TensorView>& operands, const std::optional<TensorView>& operand) {
  if (!operand) return -1;
  operands.push_back(*operand);
  return count_of(operands) - 1;
}

FusedOperand append_pieces(std::vector<TensorView>& operands, const BatchedOperand& operand) {
  const FusedOperand view{operand.kind, count_of(operands), count_of(operand.pieces)};
  operands.insert(operands.end(), operand.pieces.begin(), operand.pieces.end());
  return view;
}

}  // namespace

TensorView run_of(const TensorView& first, int grains) {
  const DType type = first.shape.type;
  if (grains == 1) return {first.operand, flat(first.shape.elements(), type)};
  return {first.operand.part(0, grains * first.operand.bytes),
          {.n = grains, .c = first.operand.bytes / bytes_of(type), .type = type}};
}

Instruction& emit_batched(Emitter& emit, OpPtr op, int grains, int slices,
                          const std::vector<BatchedOperand>& inputs,
                          const std::vector<BatchedOperand>& outputs) {
  Batched batched({std::move(op), {}}, grains, slices);
  std::vector<TensorView> read;
  std::vector<TensorView> written;
  for (const BatchedOperand& output : outputs) {
    batched.tile.tiles.outputs.push_back(output.tile);
    batched.outputs.push_back(append_pieces(written, output));
  }
  for (const BatchedOperand& input : inputs) {
    batched.tile.tiles.inputs.push_back(input.tile);
    FusedOperand& view = batched.inputs.emplace_back(append_pieces(read, input));
    view.bias = append(read, input.bias);
    view.addend = append(read, input.addend);
    view.kept = append(written, input.kept);
  }
  for (size_t i = 0; i < outputs.size(); ++i)
    batched.outputs[i].addend = append(read, outputs[i].addend);
  return emit.kernel(make_op<Batched>(std::move(batched)), read, written);
}

void emit_over_grains(Emitter& emit, OpPtr op, int grains, const std::vector<TensorView>& inputs,
                      const TensorView& output) {
  if (emit.plan().device == DeviceKind::Cpu) {
    emit.kernel(std::move(op), inputs, {output});
    return;
  }
  const auto plain = [&](const TensorView& first) {
    return BatchedOperand{first.shape, {run_of(first, grains)}};
  };
  std::vector<BatchedOperand> runs;
  std::ranges::transform(inputs, std::back_inserter(runs), plain);
  emit_batched(emit, std::move(op), grains, 1, runs, {plain(output)});
}

}  // namespace isotrain
