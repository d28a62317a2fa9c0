#pragma once

#include "ir/op.h"

namespace isotrain::cpu {

/// What one core can do at most.
struct Limits {
  /// In about half a second, and with 128 MiB.
  static Limits measure();

  double flops_per_second;
  double bytes_per_second;  ///< read and written, of an array that is changed in place
};

/// The time that a cache line takes from one thread's core to another's, over about 20 ms.
double handover_seconds();

/// The FLOPs of its products. Winograd's method has fewer than the convolution that it stands for.
double multiplied_flops(const Kernel& kernel);

}  // namespace isotrain::cpu
