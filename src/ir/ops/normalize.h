#pragma once

#include "ir/builder.h"
#include "ir/operand_bytes.h"

namespace isotrain {

/// u8 pixels -> (pixel / 255 - mean) / stddev, by channel.
struct Normalize final : Op {
  Normalize(std::vector<double> channel_mean, std::vector<double> channel_stddev)
      : mean(std::move(channel_mean)), stddev(std::move(channel_stddev)) {}
  std::string describe() const override;
  int64_t workspace_bytes(const Signature& tiles, DeviceKind device) const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override {
    return {1 + on.tiles().inputs[0].c, on.tiles().bytes()};
  }

  std::vector<double> mean;
  std::vector<double> stddev;
};

ValueId normalize(Builder& b, ValueId pixels, const Normalize& op);

}  // namespace isotrain
