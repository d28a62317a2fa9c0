#include "base/errors.h"
#include "ir/ops/average_pool.h"
#include "ir/ops/cross_entropy.h"
#include "ir/ops/pool.h"
#include "models/layers/record.h"

namespace isotrain {

namespace {

ConvParams pool_window(JsonSettings& entry) {
  const int size = entry.integer("size", kLargestImageSize);
  return {size, entry.integer("stride", size, kLargestImageSize),
          entry.natural("padding", size / 2)};
}

void read_max_pool(const LayerReader& r) {
  r.builds([window = pool_window(r.entry), ceil = r.entry.flag("ceil_mode", false)](
               Builder& b, On on) { return max_pool(b, on.x(), window, ceil); },
           Layer::Kind::Channelwise);
}

void read_average_pool(const LayerReader& r) {
  r.builds([window = pool_window(r.entry), ceil = r.entry.flag("ceil_mode", false),
            padded = r.entry.flag("count_include_pad", true)](
               Builder& b, On on) { return average_pool(b, on.x(), window, padded, ceil); },
           Layer::Kind::Channelwise);
}

void read_adaptive_pool(const LayerReader& r) {
  r.builds(
      [to = r.entry.sides("size").value_or(Sides::square(1))](Builder& b, On on) {
        return to.height * to.width == 1 ? mean_pool(b, on.x())
                                         : adaptive_pool(b, on.x(), to.height, to.width);
      },
      Layer::Kind::Channelwise);
}

void read_cross_entropy(const LayerReader& r) {
  r.builds([smoothing = r.rate("smoothing", 0)](Builder& /*b*/, On on) {
    const Symbol labels = on.inputs[1];
    if (labels.dims() != on.x().shape().with_dim(-1, 1).dims() || is_16_bit(labels.type()))
      refuse("labels of {} do not fit logits of {}; give one in fp32 for each row",
             to_string(labels.dims()), to_string(on.x().dims()));
    return cross_entropies(on.x(), labels, smoothing,
                           on.inputs.size() > 2 ? std::optional(on.inputs[2]) : std::nullopt);
  });
}

/// The result has the type of the input.
LayerRecord along_axis(const char* op, Symbol (*function)(Symbol, int)) {
  return {op, {"axis"}, [function](const LayerReader& r) {
            r.builds([function, axis = r.axis()](Builder& /*b*/, On on) {
              return cast(function(on.x(), axis), on.x().type());
            });
          }};
}

}  // namespace

std::vector<LayerRecord> reduction_layers() {
  return {{"adaptive_pool", {"size"}, read_adaptive_pool},
          {"average_pool",
           {"size", "stride", "padding", "ceil_mode", "count_include_pad"},
           read_average_pool},
          {"cross_entropy", {"smoothing"}, read_cross_entropy, 2, 3},
          {"max_pool", {"size", "stride", "padding", "ceil_mode"}, read_max_pool},
          along_axis("amax", amax),
          along_axis("mean", mean),
          along_axis("softmax", softmax),
          along_axis("sum", sum)};
}

}  // namespace isotrain
