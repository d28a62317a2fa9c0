#pragma once

#include <array>
#include <utility>

#include "backend/common/kernel_table.h"
#include "ir/ops/grouped_conv.h"

namespace isotrain {

/// Where an element of a bundle's grouped weight lies in its dense one.
struct BlockDiagonal {
  /// The dense column at which a row of either starts. A row is one tap of one output.
  constexpr int first_column(int row) const { return row / taps / group * group; }

  int taps, group, channels;
};

/// Runs each bundle's `plain` convolution on copies that lie after its workspace. `Device` has
///   copy_rows(stream, rows, from, from_stride, to, to_stride), with strides in elements;
///   expand(stream, BlockDiagonal, dense shape, grouped, dense); and shrink, which undoes that.
template <class Device>
Launch bundle_by_bundle(const GroupedConv& op, const Signature& tiles, const KernelTable& plain,
                        DeviceKind device) {
  const Signature bundle = op.of_bundle(tiles, device);
  const Launch dense = plain.compile({make_op<Conv>(op.conv), bundle});
  const Conv::Shapes all = op.conv.shapes(tiles);
  const int64_t bundles = op.bundles(tiles, device);
  const BlockDiagonal blocks{static_cast<int>(all.weight.h * all.weight.w),
                             static_cast<int>(all.weight.c), static_cast<int>(all.x.c / bundles)};
  const std::array shapes{bundle.inputs[0], bundle.inputs[1], bundle.outputs[0]};
  const int weight = op.conv.pass == Conv::Pass::WeightGradient ? 2 : 1;
  const int64_t first_copy = round_up(op.conv.workspace_bytes(bundle, device), 256);
  return [=](const Addresses& at) {
    const std::array wholes{at.inputs[0], at.inputs[1], at.outputs[0]};
    std::array copies = wholes;
    std::byte* next = at.workspace + first_copy;
    for (int i = 0; i < 3; ++i) {
      if (i == weight || bundles > 1)
        copies[i] = std::exchange(next, next + round_up(shapes[i].bytes(), 256));
    }
    for (auto [number, end] = at.part.of(bundles); number < end; ++number) {
      const auto own = [&, index = number](int i) {
        const int64_t bytes =
            i == weight ? all.weight.bytes() / bundles : flat(blocks.channels, all.x.type).bytes();
        return wholes[i] + index * bytes;
      };
      if (weight == 1) Device::expand(at.stream, blocks, shapes[1], own(1), copies[1]);
      for (int i = 0; bundles > 1 && i < weight; ++i)
        Device::copy_rows(at.stream, shapes[i], own(i), all.x.c, copies[i], blocks.channels);
      dense({std::span(copies).first(2), std::span(copies).last(1), at.workspace, at.stream});
      if (weight == 2) {
        Device::shrink(at.stream, blocks, shapes[2], copies[2], own(2));
      } else if (bundles > 1) {
        Device::copy_rows(at.stream, shapes[2], copies[2], blocks.channels, own(2), all.x.c);
      }
    }
  };
}

}  // namespace isotrain
