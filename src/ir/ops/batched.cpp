#include "ir/ops/batched.h"

#include <fmt/format.h>

#include "ir/merged_grains.h"
#include "ir/scratch/workspace.h"

namespace isotrain {

std::string Batched::describe_tile() const {
  std::string text = tile.describe();
  for (const auto* views : {&inputs, &outputs}) {
    for (size_t i = 0; i < views->size(); ++i) {
      const FusedOperand& view = (*views)[i];
      if (view.is_plain()) continue;
      text += fmt::format(", {} {}", views == &inputs ? "input" : "output", i);
      if (view.kind != FusedOperand::Pieces::Slices)
        text += fmt::format(" in {} {}", view.pieces,
                            view.kind == FusedOperand::Pieces::Terms ? "terms" : "parts");
      text += fmt::format("{}{}{}", view.bias < 0 ? "" : " +bias", view.addend < 0 ? "" : " +add",
                          view.kept < 0 ? "" : " kept");
    }
  }
  return text;
}

std::string Batched::describe() const {
  std::string text = fmt::format("{}, for {}x{} tiles from", describe_tile(), grains, slices);
  for (const FusedOperand& view : inputs) text += fmt::format(" {}", view.pieces);
  return text + ' ';
}

int64_t Batched::workspace_bytes(const Signature& tiles, DeviceKind device) const {
  const std::optional<Kernel> merged = merged_grains(*this, tiles);
  return std::max(
      workspaces() * round_up(tile.workspace_bytes(device), 256),
      merged ? std::min(slices, kBranches) * round_up(merged->workspace_bytes(device), 256) : 0);
}

}  // namespace isotrain
