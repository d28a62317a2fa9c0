#pragma once

#include <optional>

#include "ir/ops/fused_conv.h"
#include "ir/scratch/workspace.h"

namespace isotrain {

/// How a convolution's terms are ordered. It follows from the shapes of one slice of one grain, and
/// is part of the arithmetic's version.
///
/// Outside Winograd's method, an input gradient adds a whole dot product for each tap, and a weight
/// gradient is one dot product over all pixels of y.
enum class ConvMethod : uint8_t {
  Pointwise,
  Patches,  ///< an output is one dot product over its patch
  Taps,     ///< the same, with a new run at each tap of the window
  Winograd,
};

ConvMethod conv_method(const ConvParams& window, const Shape& x, const Shape& y);

inline ConvMethod conv_method(const Conv& op, const Signature& tiles) {
  return conv_method(op.window, op.shapes(tiles).x, op.shapes(tiles).y);
}

/// A ViT's patches do not overlap, so a GPU unfolds them in one copy, and multiplies without
/// padding.
bool is_patch_embedding(const Conv& op, const Signature& tiles);

/// A stem as a convolution over more channels, which tensor cores want. With a stride of 2, each
/// square of four pixels becomes one pixel of 16 channels, and the padding is part of the image.
/// Any other stem gets 8 channels. What is added is zero.
struct WidenedStem {
  Conv op;
  Signature tiles;
  int fold;  ///< the side of such a square
};

/// Nothing for what is no stem.
std::optional<WidenedStem> widened_stem(const Conv& op, const Signature& tiles);

/// How many patches the CPU unfolds at a time: whole runs.
inline constexpr int64_t kPatchesAtOnce = 2 * kRun;

/// Whether a pointwise convolution's two slices, of which `y` is one, give the same bits as one
/// product over all of the weight. Terms of a sum do if each is a single run.
inline bool may_be_one_product(const FusedConv& op, const Shape& y) {
  return op.cut == CutAxis::Rows && op.conv.window.pointwise() &&
         (op.sums_slices() ? y.c <= kRun : op.has_whole_y);
}

/// Two, where CPU threads divide a small weight's gradient by runs of its patches. Each leaves its
/// runs' sums at the start of its workspace, and they are added in the second round.
int conv_rounds(const Conv& op, const Signature& tiles, int parts);

/// The floats that one of those parts may leave.
int64_t kept_run_sums(const Conv& op, const Signature& tiles, int slices);

int64_t conv_workspace(const Conv& op, const Signature& tiles, DeviceKind device);
int64_t fused_conv_workspace(const FusedConv& op, const Signature& tiles, DeviceKind device);

}  // namespace isotrain
