#pragma once

#include "ir/builder.h"

namespace isotrain {

/// parts... -> their channels side by side.
struct Concatenate final : Op {
  std::string describe() const override { return "concatenate"; }
  void differentiate(Backward& backward) const override;
};

/// x -> as many of its channels as the output has, from `first` on.
struct TakeChannels final : Op {
  explicit TakeChannels(int64_t first_channel) : first(first_channel) {}
  std::string describe() const override { return "take_channels " + std::to_string(first); }

  int64_t first;
};

ValueId concatenate(Builder& b, std::vector<ValueId> parts);

}  // namespace isotrain
