#include "ir/ops/normalize.h"

#include <fmt/format.h>

#include "ir/scratch/workspace.h"

namespace isotrain {

std::string Normalize::describe() const {
  std::string text = "normalize";
  for (size_t i = 0; i < mean.size(); ++i) text += fmt::format(" {}/{}", mean[i], stddev[i]);
  return text;
}

ValueId normalize(Builder& b, ValueId pixels, const Normalize& op) {
  return b.apply(make_op<Normalize>(op), {pixels},
                 {b.like(pixels, [&](Shape& tile) { tile.type = b.options().type; })});
}

int64_t Normalize::workspace_bytes(const Signature& tiles, DeviceKind device) const {
  // On a GPU, a table of each channel's 256 results.
  return device == DeviceKind::Cuda ? flat(tiles.inputs[0].c * 256).bytes() : 0;
}

}  // namespace isotrain
