#include "graph/ops/attention.h"

#include <fmt/core.h>

#include "graph/autodiff.h"

namespace isotrain {

std::string Attention::describe() const {
  return fmt::format("attention{} d{}{}", pass == Pass::Forward ? "" : "_grad", head_width,
                     tf32 ? " tf32" : "");
}

double Attention::flops(const Signature& tiles) const {
  const Shape& y = pass == Pass::Forward ? tiles.outputs[0] : tiles.inputs[0];
  const double products = pass == Pass::Forward ? 2 : 5;
  return products * 2 * static_cast<double>(y.elements()) * static_cast<double>(y.w);
}

int64_t Attention::workspace_bytes(const Signature& tiles, DeviceKind device) const {
  const Shape& qkv = tiles.inputs[pass == Pass::Forward ? 0 : 1];
  const int64_t matrices = pass == Pass::Forward ? 1 : 2;
  if (device == DeviceKind::Cpu) {
    const HeadRoom room(qkv.w, head_width);
    const int64_t copies = pass == Pass::Forward ? 4 : 7;
    return flat((copies * room.tokens + room.queries) * room.width +
                matrices * qkv.w * room.queries)
        .bytes();
  }

  // Matrix products take one head of all samples at a time, and keep each matrix in two types.
  const int64_t unfused =
      matrices * 2 * round_up(flat(qkv.n * qkv.w * round_up(qkv.w, 8)).bytes(), 256);
  // cuDNN's deterministic gradient keeps a padded matrix for every head, and sums in fp32.
  constexpr int64_t kMostFusedBytes = int64_t{2} << 30;
  const int64_t padded = round_up(qkv.w, 128);
  const int64_t fused = qkv.n * padded * (qkv.c / 3 / head_width * padded * 2 + qkv.c * 4);
  const bool fuses = pass == Pass::Gradient && is_16_bit(qkv.type) && fused <= kMostFusedBytes;
  return library_workspace(tiles.bytes()) + std::max(unfused, fuses ? fused : 0);
}

void Attention::differentiate(Backward& backward) const {
  backward.emit(make_op<Attention>(Pass::Gradient, head_width, tf32),
                {backward.seed(), backward.input(0), backward.output(0), backward.output(1)}, {0});
}

ValueId attention(Builder& b, ValueId qkv, int64_t head_width) {
  const Value y = b.like(qkv, [](Shape& tile) { tile.c /= 3; });
  const Value saved =
      b.like(qkv, [&](Shape& tile) { tile = {1, tile.c / 3 / head_width, tile.w}; });
  return b.apply(make_op<Attention>(Attention::Pass::Forward, head_width, b.options().tf32), {qkv},
                 {y, saved});
}

}  // namespace isotrain
