#pragma once

#include "backend/cuda/owned.h"
#include "backend/cuda/trials/trials.h"

struct cudnnContext;  // NOLINT(readability-identifier-naming): what a cudnnHandle_t points to

namespace isotrain::cuda {

class Cudnn {
 public:
  /// The major number of the device's compute capability. `trials` must outlive it.
  Cudnn(int architecture, Trials& trials);

  /// cuDNN's own, and that of the NVRTC which compiles its fused kernels.
  static int64_t version();
  static int64_t nvrtc_version();

  /// See `Libraries`. Each notes in `choice` the engine that it takes, or why it has none.
  /// `whole` is the convolution itself, or the grouped one that it is the pass of.
  Launch convolution(const Op& whole, const Conv& op, const Signature& tiles,
                     EngineRequest& choice) const;
  Launch attention(const Attention& op, const Signature& tiles, EngineRequest& choice) const;

 private:
  Owned<cudnnContext*> handle_;
  int architecture_;
  Trials& trials_;
};

}  // namespace isotrain::cuda
