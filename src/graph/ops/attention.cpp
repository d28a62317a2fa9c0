#include "graph/ops/attention.h"

#include <fmt/core.h>

#include "graph/autodiff.h"

namespace isotrain {

namespace {

constexpr int64_t kMostFusedBytes = int64_t{2} << 30;

/// For each head and sample, cuDNN's deterministic gradient keeps a padded 16-bit matrix, and a sum
/// for each token.
int64_t fused_gradient_bytes(const Shape& qkv, int64_t head_width) {
  const int64_t padded = round_up(qkv.w, 128);
  return qkv.c / 3 / head_width * (padded * padded * 2 + qkv.w * 4);
}

}  // namespace

int64_t Attention::fused_samples(const Signature& tiles) const {
  const Shape& all = qkv(tiles);
  if (pass == Pass::Forward) return all.n;
  // Each round then starts on the 16 bytes that cuDNN asks for, also in the saved sums.
  constexpr int64_t kUnit = 4;
  const int64_t most =
      std::max(kMostFusedBytes / fused_gradient_bytes(all, head_width) / kUnit * kUnit, kUnit);
  return std::min(all.n, round_up(ceil_div(all.n, ceil_div(all.n, most)), kUnit));
}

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
  const Shape& qkv = this->qkv(tiles);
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
  const bool fuses = pass == Pass::Gradient && is_16_bit(qkv.type) && head_width % 8 == 0;
  const int64_t fused = fuses ? fused_samples(tiles) * fused_gradient_bytes(qkv, head_width) : 0;
  return library_workspace(tiles.bytes()) + std::max(unfused, round_up(fused, 256));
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
