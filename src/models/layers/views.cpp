#include <numeric>

#include "ir/primitives/gather.h"
#include "models/layers/record.h"

namespace isotrain {

namespace {

constexpr size_t kMostParts = 256;

void read_rearrange(const LayerReader& r) {
  const std::vector<int> lengths = r.entry.integers("lengths", {}, kMostElementsInSample);
  const std::vector<int> strides = r.entry.naturals("strides", kMostElementsInSample);
  if (strides.size() != lengths.size()) r.entry.reject("strides", "as many as the lengths");
  std::vector<StridedView::Axis> axes(lengths.size());
  for (size_t i = 0; i < axes.size(); ++i) axes[i] = {lengths[i], strides[i]};
  r.builds([axes, dims = r.dims(), offset = r.entry.natural("offset", kMostElementsInSample)](
               Builder& /*b*/, On on) { return view(on.x(), dims, axes, offset); });
}

void read_permute(const LayerReader& r) {
  const std::vector<int> axes = r.axes("axes");
  std::vector<int> last(axes.size());
  std::iota(last.begin(), last.end(), -count_of(axes));
  if (!std::ranges::is_permutation(axes, last))
    r.entry.reject("axes", "the last axes in a new order, such as [-1, -2]");
  r.builds([axes](Builder& /*b*/, On on) { return permute(on.x(), axes); });
}

void read_slice(const LayerReader& r) {
  r.builds([axis = r.axis(), start = r.entry.natural("start", kMostElementsInSample),
            stop = r.entry.integer("stop", kMostElementsInSample)](Builder& /*b*/, On on) {
    return slice(on.x(), axis, start, stop);
  });
}

void read_pad(const LayerReader& r) {
  r.builds(
      [axis = r.axis(), before = r.entry.natural("before", kMostElementsInSample),
       after = r.entry.natural("after", kMostElementsInSample),
       value = std::clamp(r.entry.real("value", 0), -0x1p127, 0x1p127)](Builder& /*b*/, On on) {
        return pad(on.x(), axis, before, after, static_cast<float>(value));
      });
}

void read_roll(const LayerReader& r) {
  r.builds([axis = r.axis(), shift = r.entry.natural("shift", kMostElementsInSample)](
               Builder& /*b*/, On on) { return roll(on.x(), axis, shift); });
}

void read_concatenate(const LayerReader& r) {
  r.builds([axis = r.axis()](Builder& /*b*/, On on) { return concatenate(on.inputs, axis); });
}

void read_gather(const LayerReader& r) {
  r.builds([](Builder& /*b*/, On on) { return gather(on.x(), on.inputs[1]); });
}

}  // namespace

std::vector<LayerRecord> view_layers() {
  return {{"concatenate", {"axis"}, read_concatenate, 1, kMostParts},
          {"gather", {}, read_gather, 2},
          {"pad", {"axis", "before", "after", "value"}, read_pad},
          {"permute", {"axes"}, read_permute},
          {"rearrange", {"shape", "lengths", "strides", "offset"}, read_rearrange},
          {"roll", {"axis", "shift"}, read_roll},
          {"slice", {"axis", "start", "stop"}, read_slice}};
}

}  // namespace isotrain
