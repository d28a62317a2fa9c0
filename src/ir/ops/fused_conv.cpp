#include "ir/ops/fused_conv.h"

#include <fmt/format.h>

#include "ir/scratch/conv.h"
#include "ir/scratch/workspace.h"

namespace isotrain {

std::array<int, 3> FusedConv::tiles() const {
  const int x = cut == CutAxis::Columns ? 2 : 1;
  const int y = cut == CutAxis::Rows && !has_whole_y ? 2 : 1;
  if (conv.pass == Conv::Pass::Forward) return {x, slices(), y};
  return conv.pass == Conv::Pass::InputGradient ? std::array{y, slices(), x}
                                                : std::array{y, x, slices()};
}

bool FusedConv::sums_slices() const {
  return (cut == CutAxis::Columns && conv.pass == Conv::Pass::Forward) ||
         (cut == CutAxis::Rows && conv.pass == Conv::Pass::InputGradient);
}

Signature FusedConv::of_slice(const Signature& all) const {
  Signature one{{all.inputs[0], all.inputs[tiles()[0]]}, {all.outputs[0]}};
  one.outputs[0].type = DType::F32;
  if (has_whole_y) (conv.pass == Conv::Pass::Forward ? one.outputs : one.inputs)[0].c /= 2;
  return one;
}

std::string FusedConv::describe() const {
  static constexpr std::array kEpilogues{"",           "+bias",      "+bias+add", "+add",
                                         "+bias_gelu", "+gelu_grad", "+deposit"};
  std::string text = conv.describe();
  text.insert(std::min(text.find(' '), text.size()), kEpilogues.at(static_cast<size_t>(epilogue)));
  if (cut != CutAxis::None) text += cut == CutAxis::Rows ? " 2 by rows" : " 2 by columns";
  if (has_whole_y) text += " joined";
  return uses == 1 ? text : fmt::format("{} 1/{}", text, uses);
}

double FusedConv::flops(const Signature& all) const { return conv.flops(of_slice(all)) * slices(); }

int FusedConv::rounds(const Signature& tiles, int parts) const {
  return conv.rounds(of_slice(tiles), parts);
}

int64_t FusedConv::workspace_bytes(const Signature& tiles, DeviceKind device) const {
  return fused_conv_workspace(*this, tiles, device);
}

const Conv* conv_of(const Op* op) {
  const auto* fused = dynamic_cast<const FusedConv*>(op);
  return fused != nullptr ? &fused->conv : dynamic_cast<const Conv*>(op);
}

Signature conv_tiles(const Kernel& kernel) {
  const auto* fused = dynamic_cast<const FusedConv*>(kernel.op.get());
  return fused != nullptr ? fused->of_slice(kernel.tiles) : kernel.tiles;
}

}  // namespace isotrain
