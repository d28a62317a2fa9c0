#pragma once

#include "models/file/tp_splits.h"

namespace isotrain {

/// Follows which values are alive, from layer to layer.
class LiveValues {
 public:
  explicit LiveValues(const std::vector<Layer>& layers);

  /// The values that are made before the next layer, and that it or a later one reads.
  const std::set<int>& values() const { return alive_; }
  void pass_layer();

 private:
  const std::vector<Layer>& layers_;
  std::vector<int> last_reader_;
  std::set<int> alive_{0};
  int next_ = 0;
};

/// Starts a block before each product where only one value is alive, as late as that is so, and
/// where that is not sharded. Given `values`, as `find_tp_splits` has them, it also halves each
/// long block where the fewest elements are alive, and lets masks and long skips pass. The loss,
/// which follows the `model_layers`, stays in the last block. Blocks that the layers have already
/// are only checked.
void find_blocks(std::vector<Layer>& layers, const std::vector<TpSplit>& splits,
                 const std::vector<Value>& values, int model_layers);

}  // namespace isotrain
