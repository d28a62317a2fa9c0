#include "graph/ops/conv.h"

#include <array>

#include "graph/autodiff.h"
#include "graph/ops/winograd.h"
#include "support/errors.h"

namespace isotrain {

namespace {

ValueId multiply(Builder& b, Parameter weight, ValueId x, const Outputs& outputs,
                 const Window& window) {
  const Value input = b.value(x);
  const Shape& image = input.tiles[0];
  if (std::min(image.h, image.w) + 2 * window.padding < window.size) {
    refuse("{} has a {}-pixel window, which a {}x{} input cannot fill; use a larger --image-size",
           weight.name, window.size, image.h, image.w);
  }
  weight.shape = {outputs.channels, window.size, window.size, input.channels()};
  weight.positions = window.positions(image.h) * window.positions(image.w);
  Value y{.tiles = {}};
  if (input.spread == Spread::Split) {
    y.spread = Spread::Partial;
    weight.cut.axis = CutAxis::Columns;
    for (const Shape& tile : input.tiles) weight.cut.widths.push_back(tile.c);
  } else if (outputs.unit > 0) {
    auto widths = b.slice_widths(outputs.channels / outputs.groups, outputs.unit);
    if (!widths.empty()) {
      y.spread = Spread::Split;
      weight.cut = {CutAxis::Rows, std::move(widths), outputs.groups};
    }
  }
  for (int slice = 0; slice < weight.slices(); ++slice) {
    y.tiles.push_back({1, window.positions(image.h), window.positions(image.w),
                       weight.tile(slice).n, image.type});
  }
  const ValueId product = b.apply(make_op<Conv>(window, Conv::Pass::Forward, b.options().tf32),
                                  {x, b.parameter(std::move(weight))}, {y});
  return y.spread == Spread::Partial ? b.whole(product) : product;
}

}  // namespace

Conv::Shapes Conv::shapes(const Signature& tiles) const {
  if (pass == Pass::Forward) return {tiles.inputs[0], tiles.inputs[1], tiles.outputs[0]};
  if (pass == Pass::InputGradient) return {tiles.outputs[0], tiles.inputs[1], tiles.inputs[0]};
  return {tiles.inputs[1], tiles.outputs[0], tiles.inputs[0]};
}

std::string Conv::describe() const {
  const std::string suffix =
      std::array{"", "_input_grad", "_weight_grad"}.at(static_cast<size_t>(pass)) +
      std::string(tf32 ? " tf32" : "");
  if (window.pointwise()) return fmt::format("linear{}", suffix);
  return fmt::format("conv{} k{} s{} p{}", suffix, window.size, window.stride, window.padding);
}

double Conv::flops(const Signature& tiles) const {
  const Shapes all = shapes(tiles);
  return 2.0 * static_cast<double>(all.y.rows()) * static_cast<double>(all.weight.elements());
}

int64_t Conv::workspace_bytes(const Signature& tiles, DeviceKind device) const {
  const auto [x, weight, y] = shapes(tiles);
  const int64_t taps = weight.h * weight.w;
  if (device == DeviceKind::Cuda) {
    const int64_t libraries = library_workspace(tiles.bytes());
    if (window.pointwise()) return libraries;
    // Unless the channels of both tensors suit it, cuDNN copies both. That room also holds unfolded
    // patches.
    const bool suits = x.c % 8 == 0 && y.c % 8 == 0 && (tf32 || is_16_bit(x.type));
    const auto copy_of = [&](const Shape& tensor) {
      return suits ? 0 : tensor.rows() * round_up(tensor.c, 8) * bytes_of(tensor.type);
    };
    const int64_t one_sample = flat(y.h * y.w * taps * weight.c).bytes();
    // A deterministic engine keeps each part of a split sum over the pixels by itself.
    const int64_t parts =
        pass == Pass::WeightGradient ? std::min<int64_t>(256 << 20, 8 * tiles.bytes()) : 0;
    return libraries + round_up(flat(weight.elements()).bytes(), 256) +
           round_up(std::max({copy_of(x) + copy_of(y), one_sample, parts}), 256);
  }
  if (window.pointwise()) return 0;
  // A plan does not know the processor's vectors, so it has room for the choice with either width.
  const int64_t transforms =
      WinogradTiling::suits(window, x, y, 8) ? WinogradTiling(x, y).workspace_bytes : 0;
  if (WinogradTiling::suits(window, x, y, 16)) return transforms;
  // Room for the weight as a library packs it, where windows overlap, or for a few hundred unfolded
  // patches.
  const int64_t packed =
      window.size > window.stride ? round_up(weight.n, 64) * round_up(weight.c, 64) * taps : 0;
  const int64_t patches = std::min<int64_t>(y.rows(), 512) * taps * weight.c;
  return std::max(transforms, flat(std::max(packed, patches)).bytes() + (64 << 10));
}

void Conv::differentiate(Backward& backward) const {
  backward.emit(make_op<Conv>(window, Pass::InputGradient, tf32),
                {backward.seed(), backward.input(1)}, {0});
  backward.emit(make_op<Conv>(window, Pass::WeightGradient, tf32),
                {backward.seed(), backward.input(0)}, {1});
}

ValueId conv(Builder& b, const std::string& name, ValueId x, const Outputs& outputs,
             const Window& window, const Initializer& initializer) {
  const std::vector dims{outputs.channels, b.value(x).channels(), window.size, window.size};
  return multiply(b, {name + ".weight", dims, {}, {}, initializer}, x, outputs, window);
}

ValueId linear(Builder& b, const std::string& name, ValueId x, const Outputs& outputs,
               const Initializer& initializer) {
  const std::vector dims{outputs.channels, b.value(x).channels()};
  return multiply(b, {name + ".weight", dims, {}, {}, initializer}, x, outputs, Window{});
}

}  // namespace isotrain
