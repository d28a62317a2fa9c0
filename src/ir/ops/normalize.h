#pragma once

#include "ir/builder.h"

namespace isotrain {

/// u8 pixels -> (pixel / 255 - mean) / stddev, by channel.
struct Normalize final : Op {
  Normalize(std::vector<double> channel_mean, std::vector<double> channel_stddev)
      : mean(std::move(channel_mean)), stddev(std::move(channel_stddev)) {}
  std::string describe() const override;

  std::vector<double> mean;
  std::vector<double> stddev;
};

ValueId normalize(Builder& b, ValueId pixels, const Normalize& op);

}  // namespace isotrain
