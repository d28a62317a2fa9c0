#pragma once

#include <vector>

#include "ir/builder.h"

namespace isotrain {

struct ResNet {
  bool bottleneck = false;
  /// One 3x3 convolution, as for CIFAR, in place of a strided 7x7 and a max-pool.
  bool small_stem = false;
  int stem_width = 64;
  std::vector<int> widths;  ///< each stage's output channels
  std::vector<int> depths;
  bool stride_in_first_stage = false;
  /// Where a bottleneck strides: in its first 1x1 (the original paper) or its 3x3 (torchvision).
  bool stride_in_reduction = false;
  int reduction = 4;  ///< of the channels within a bottleneck

  std::string describe() const;
  ValueId build(Builder& b, ValueId x, int classes) const;
};

}  // namespace isotrain
