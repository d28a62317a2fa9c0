#pragma once

#include "ir/ops/grouped_conv.h"
#include "ir/scratch/conv.h"

namespace isotrain {

/// The order of a grouped convolution's terms, which is that of its bundles.
struct GroupedOrder {
  GroupedOrder(const GroupedConv& op, const Signature& tiles);

  /// The number of the run in which an output has the term of one tap and one input channel.
  constexpr int run_of(int tap, int channel) const {
    return by_taps ? tap : (tap * bundle + channel % bundle) / static_cast<int>(kRun);
  }

  bool is_winograd;
  bool by_taps;  ///< outside Winograd's method, each tap of an output starts a run
  int bundle;    ///< its channels
};

/// The CPU takes so many pixels, or squares, at a time.
inline constexpr int kPixelsAtOnce = 32;
/// A depthwise weight gradient takes so many taps at a time.
inline constexpr int kTapsAtOnce = 5;

/// How wide the groups are that the CPU multiplies: 1, or a multiple of 8, to which narrow groups
/// are joined. It is 0 where it runs the bundles as plain convolutions instead.
int64_t multiplied_group(const GroupedConv& op, const Signature& tiles);

/// For each run of a depthwise weight's gradient on a GPU, and each tap or point, a row of sums.
Shape depthwise_run_sums(const GroupedConv& op, const Signature& tiles);

/// A bundle's convolution, and copies of its three operands.
int64_t bundled_conv_workspace(const GroupedConv& op, const Signature& tiles, DeviceKind device);

int64_t grouped_conv_workspace(const GroupedConv& op, const Signature& tiles, DeviceKind device);

}  // namespace isotrain
