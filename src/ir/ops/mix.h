#pragma once

#include "ir/builder.h"
#include "ir/operand_bytes.h"

namespace isotrain {

/// What the host has drawn for one sample. Its partner is at the mirrored place of its grain.
struct Mixing {
  struct Box {
    int32_t top = 0, bottom = 0, left = 0, right = 0;

    constexpr bool has(int row, int column) const {
      return row >= top && row < bottom && column >= left && column < right;
    }
  };

  float own = 1, partner = 0;  ///< mixup's weights
  Box cut = {};                ///< CutMix takes it from the partner
  Box erased = {};             ///< normal noise takes its place, before any mixing
  int32_t position = 0;        ///< in the batch, which keys that noise
};

inline constexpr const char* kMixingInput = "mixing";
inline constexpr Shape kMixingShape = flat(sizeof(Mixing) / sizeof(int32_t), DType::I32);

/// normalized images, Mixings, StepControl -> erased and mixed images.
struct Mix final : ScratchlessOp {
  std::string describe() const override { return "mix"; }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return {1, on.in(0) + on.out(0)}; }
};

inline ValueId mix(Builder& b, ValueId images) {
  return b.apply(make_op<Mix>(), {images, b.input(kMixingInput, kMixingShape), b.control()},
                 {b.like(images)});
}

}  // namespace isotrain
