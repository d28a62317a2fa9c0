#pragma once

#include "ir/ops/attention.h"
#include "ir/scratch/workspace.h"

namespace isotrain {

/// The sizes of the CPU's copies of one head, in whole vectors of any width.
struct HeadScratch {
  /// The queries of a block go through the softmax so many at a time, or the last with up to 16
  /// more.
  static constexpr int64_t kUsualStrip = 64;
  static constexpr int64_t kStrip = kUsualStrip + 16;

  HeadScratch(int64_t real_tokens, int64_t head_width)
      : tokens(round_up(real_tokens, 16)),
        width(round_up(head_width, 16)),
        queries(std::min(tokens, kRun)),
        stride(queries | 16) {}

  int64_t tokens, width;
  int64_t queries;  ///< that are scored at a time: a run
  int64_t stride;   ///< of the scores, an odd number of cache lines
};

/// Whether cuDNN is asked for a fused kernel. Otherwise a GPU runs products around a softmax.
bool cudnn_fuses(const Attention& op, const Signature& tiles);

/// How many samples either takes at a time, so that its workspace stays within bounds.
int64_t fused_samples(const Attention& op, const Signature& tiles);
int64_t unfused_samples(const Attention& op, const Signature& tiles);

int64_t attention_workspace(const Attention& op, const Signature& tiles, DeviceKind device);

}  // namespace isotrain
