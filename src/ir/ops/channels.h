#pragma once

#include "ir/builder.h"
#include "ir/operand_bytes.h"

namespace isotrain {

/// Where parts are joined: along an axis, which is `groups` equal runs that are each joined alike.
struct Seam {
  int axis = -1;
  int groups = 1;

  /// A tile as rows, so that joining is along their channels.
  Shape as_rows(const Shape& tile) const;
  std::string describe() const;
};

/// parts... -> all of them, joined.
struct Concatenate final : ScratchlessOp {
  explicit Concatenate(const Seam& along = {}) : seam(along) {}

  bool divides() const override { return true; }
  std::string describe() const override { return "concatenate" + seam.describe(); }
  GpuPasses gpu_passes(const OperandBytes& on) const override {
    return {on.inputs(), 2 * on.out(0)};
  }
  void differentiate(Backward& backward) const override;

  Seam seam;
};

/// x -> one part: as many channels of the seam's rows as the output has, from `first` on.
struct TakeChannels final : ScratchlessOp {
  explicit TakeChannels(int64_t first_channel, const Seam& along = {})
      : first(first_channel), seam(along) {}
  bool divides() const override { return true; }
  std::string describe() const override {
    return "take_channels " + std::to_string(first) + seam.describe();
  }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return {1, 2 * on.out(0)}; }
  int64_t touched_bytes(const Signature& tiles) const override {
    return 2 * tiles.outputs[0].bytes();
  }

  int64_t first;
  Seam seam;
};

}  // namespace isotrain
