#include "base/errors.h"
#include "ir/ops/bias.h"
#include "ir/ops/grouped_conv.h"
#include "ir/primitives/gather.h"
#include "ir/primitives/matmul.h"
#include "models/layers/record.h"

namespace isotrain {

namespace {

constexpr double kMostWeightsInLayer = 0x1p36;

void require_few_weights(int64_t outputs, int64_t inputs, const ConvParams& window) {
  if (static_cast<double>(outputs * window.size) * static_cast<double>(inputs * window.size) >
      kMostWeightsInLayer)
    refuse("it would have over 2^36 weights; make it narrower");
}

/// A convolution's window along the height, and along the width.
struct Windows {
  std::array<ConvParams, 2> along;
  std::array<int64_t, 2> dilation;

  explicit Windows(JsonSettings& entry) : along(), dilation() {
    const std::optional<Sides> size = entry.sides("size");
    if (!size) entry.reject("size", "a number, or a height and a width");
    const Sides stride = entry.sides("stride").value_or(Sides::square(1));
    const Sides apart = entry.sides("dilation").value_or(Sides::square(1));
    const std::vector<int> padding = entry.find("padding").is_array()
                                         ? entry.naturals("padding", kLargestImageSize)
                                         : std::vector{entry.natural("padding", kLargestImageSize)};
    if (padding.empty() || padding.size() > 2)
      entry.reject("padding", "a number, or one for the height and one for the width");
    along = {{{size->height, stride.height, padding.front()},
              {size->width, stride.width, padding.back()}}};
    dilation = {apart.height, apart.width};
    const int overhang = entry.natural("overhang", kLargestImageSize);
    if (overhang > 0 && (!is_square() || along[0].padding + overhang >= along[0].size))
      entry.reject("overhang", "0, unless the window is square and wider than it and the padding");
    along[0].overhang = along[1].overhang = overhang;
  }

  /// Whether the fused kernels take it.
  bool is_square() const {
    return along[0] == along[1] && dilation[0] * dilation[1] == 1 &&
           along[0].padding < along[0].size;
  }
};

/// Any convolution: each window's pixels are gathered, and multiplied group by group.
Symbol unfolded_conv(const std::string& name, Symbol x, int64_t outputs, int64_t groups,
                     const Windows& windows) {
  Builder& b = x.builder();
  const int64_t channels = x.dim(-1) / groups;
  if (x.dim(-1) % groups != 0 || outputs % groups != 0 || x.dims().size() > 3)
    refuse(
        "{} cannot be convolved to {} channels in {} groups; give an image, and a divisor of both",
        to_string(x.dims()), outputs, groups);
  for (const int side : {0, 1})
    x = pad(x, side - 3, windows.along.at(side).padding,
            windows.along.at(side).padding + windows.along.at(side).overhang);
  Symbol pixels = full(b, {1}, 0);
  for (const int side : {0, 1}) {
    const auto [size, stride, padding, overhang] = windows.along.at(side);
    const int64_t spare = x.dim(side - 3) - (size - 1) * windows.dilation.at(side) - 1;
    if (spare < 0)
      refuse("a padded input of {} cannot fill the window; use a smaller one", to_string(x.dims()));
    const int64_t step = side == 0 ? x.dim(-2) : 1;
    pixels = pixels + iota(b, spare / stride + 1, side - 4) * static_cast<double>(stride * step);
    pixels =
        pixels + iota(b, size, side - 2) * static_cast<double>(windows.dilation.at(side) * step);
  }
  const int64_t taps = pixels.dim(-2) * pixels.dim(-1);
  const int64_t positions = pixels.dim(-4) * pixels.dim(-3);
  Symbol patches = gather(reshape(x, {x.dim(-3) * x.dim(-2), x.dim(-1)}), pixels);
  patches = permute(reshape(patches, {positions, taps, groups, channels}), {-2, -4, -1, -3});
  patches = reshape(patches, {groups, positions, channels * taps});
  const Symbol kernel =
      weight(b, name + ".weight", {outputs, channels, pixels.dim(-2), pixels.dim(-1)},
             Initializer::by_fan_in(channels * taps));
  const Symbol y = matmul(patches, reshape(kernel, {groups, outputs / groups, channels * taps}),
                          MatMul::Transposed::Right);
  return reshape(permute(y, {-2, -3, -1}), {pixels.dim(-4), pixels.dim(-3), outputs});
}

/// A product's weight is the tensor that it names, or else its second input.
void read_weight(const LayerReader& r) {
  const bool transposed = r.entry.flag("transposed", false);
  if (r.inputs == 1) {
    r.weight("weight").transposed = transposed;
    return;
  }
  for (const char* key : {"weight", "transposed"}) {
    if (!r.entry.find(key).is_null()) r.entry.reject(key, "left out, as the weight is an input");
  }
  if (r.layer.split == true) r.entry.reject("split", "false, as the weight is an input");
}

/// The first input, which is whole if the weight is the second.
Symbol multiplied_input(const std::string& name, On on) {
  if (on.inputs.size() == 1) return on.x();
  on.x().builder().store_as(name + ".weight", {.name = {}, .computed = on.inputs[1]});
  return on.x().gathered();
}

void read_product(const LayerReader& r, const std::optional<ConvParams>& window) {
  r.layer.outputs = r.entry.integer("outputs", kMostClasses);
  if (!r.entry.find("split").is_null()) r.layer.split = r.entry.flag("split", false);
  read_weight(r);
  if (r.inputs > 1) r.layer.split = false;
  r.builds(
      [name = r.layer.name, window, biased = r.has_bias()](Builder& b, On on) {
        const ConvParams over = window.value_or(ConvParams());
        const int64_t inputs = on.x().dim(-1);
        require_few_weights(on.outputs.channels, inputs, over);
        const auto start = Initializer::by_fan_in(inputs * over.size * over.size);
        const Symbol x = multiplied_input(name, on);
        const ValueId y = window ? conv(b, name, x, on.outputs, over, start)
                                 : linear(b, name, x, on.outputs, start);
        return biased ? bias(b, name, y) : y;
      },
      Layer::Kind::Product);
}

void read_grouped_conv(const LayerReader& r, const Windows& windows) {
  for (const char* key : {"outputs", "groups"}) {
    if (!r.entry.find(key).is_null())
      r.entry.reject(key, "left out, as group_channels keeps the number of channels");
  }
  if (!windows.is_square())
    r.entry.reject("group_channels", "left out of this window; give outputs and groups");
  r.layer.unit = r.entry.integer("group_channels", kMostClasses);
  read_weight(r);
  r.builds(
      [name = r.layer.name, group = r.layer.unit, window = windows.along[0], biased = r.has_bias()](
          Builder& b, On on) {
        require_few_weights(on.x().dim(-1), group, window);
        const ValueId y = grouped_conv(b, name, multiplied_input(name, on), group, window,
                                       Initializer::by_fan_in(group * window.size * window.size));
        return biased ? bias(b, name, y) : y;
      },
      r.inputs == 1 ? Layer::Kind::Channelwise : Layer::Kind::Other);
}

void read_conv(const LayerReader& r) {
  const Windows windows(r.entry);
  if (!r.entry.find("group_channels").is_null()) return read_grouped_conv(r, windows);
  const int groups = r.entry.integer("groups", 1, kMostClasses);
  if (groups == 1 && windows.is_square()) return read_product(r, windows.along[0]);
  read_weight(r);
  r.builds([=, name = r.layer.name, outputs = r.entry.integer("outputs", kMostClasses),
            biased = r.has_bias()](Builder& b, On on) {
    const ValueId y = unfolded_conv(name, multiplied_input(name, on), outputs, groups, windows);
    return biased ? bias(b, name, y) : y;
  });
}

void read_embedding(const LayerReader& r) {
  r.layer.outputs = r.entry.integer("rows", kMostClasses);
  r.weight("weight");
  r.builds(
      [name = r.layer.name, width = r.entry.integer("width", kMostClasses)](Builder& /*b*/, On on) {
        require_few_weights(on.outputs.channels, width, {});
        return embedding(name, on.x(), on.outputs.channels, width, on.outputs.unit);
      },
      Layer::Kind::Table);
}

void read_matmul(const LayerReader& r) {
  const std::string side = r.entry.choice("transposed", {"neither", "left", "right"});
  const auto transposed = side == "left"    ? MatMul::Transposed::Left
                          : side == "right" ? MatMul::Transposed::Right
                                            : MatMul::Transposed::Neither;
  r.builds(
      [transposed](Builder& /*b*/, On on) { return matmul(on.x(), on.inputs[1], transposed); });
}

}  // namespace

std::vector<LayerRecord> product_layers() {
  return {{"conv",
           {"outputs", "groups", "group_channels", "size", "stride", "padding", "overhang",
            "dilation", "weight", "bias", "split"},
           read_conv,
           1,
           2},
          {"linear",
           {"outputs", "weight", "bias", "transposed", "split"},
           [](const LayerReader& r) { read_product(r, std::nullopt); },
           1,
           2},
          {"embedding", {"rows", "width", "weight"}, read_embedding},
          {"matmul", {"transposed"}, read_matmul, 2}};
}

}  // namespace isotrain
