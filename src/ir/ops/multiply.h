#pragma once

#include "ir/builder.h"

namespace isotrain {

/// x, y -> x times y, which has an element for each of x's, or one for each channel.
struct Multiply final : Op {
  explicit Multiply(bool one_for_each_channel) : by_channel(one_for_each_channel) {}
  std::string describe() const override { return by_channel ? "multiply by channel" : "multiply"; }
  void differentiate(Backward& backward) const override;

  bool by_channel;
};

ValueId multiply(Builder& b, ValueId x, ValueId y);

/// LayerScale. Creates "NAME.gamma".
ValueId layer_scale(Builder& b, const std::string& name, ValueId x, double start);

}  // namespace isotrain
