#pragma once

#include <span>
#include <string>
#include <vector>

#include "comm/transport.h"

namespace isotrain {

/// Runs of floats, each with its place in an array that the root puts together.
class GatherBuffer {
 public:
  void add(int64_t first, std::span<const float> values);

  /// Collective. Returns nothing except on the root.
  std::vector<float> gather(Transport& transport, int64_t length) const;

 private:
  std::string bytes_;
};

}  // namespace isotrain
