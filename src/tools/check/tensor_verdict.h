#pragma once

#include <optional>
#include <vector>

#include "tools/check/tensor_difference.h"

namespace isotrain {

/// Files of tensors, each against the first. No more than a piece of a safetensors file, or one
/// tensor of a checkpoint, is in memory.
class TensorVerdict {
 public:
  /// With `rtol`, a tensor may be off by that share of its larger norm.
  TensorVerdict(const std::vector<std::string>& operands, std::optional<double> rtol);

  bool identical() const;
  bool agree() const;
  std::string text() const;
  std::string json() const;

 private:
  struct Finding {
    std::string tensor;
    const char* kind;  ///< as the JSON names it
    std::string words;
    std::optional<TensorDifference> values = {};
    bool is_close = false;
  };

  struct File {
    std::string name;
    int64_t tensors = 0;                 ///< of either
    std::vector<Finding> findings = {};  ///< those that are not close come first

    bool agrees() const { return findings.empty() || findings[0].is_close; }
    const char* result() const;
    std::string summary() const;
  };

  void compare(File& file) const;

  std::optional<double> rtol_;
  std::string reference_;
  std::vector<File> files_;
};

}  // namespace isotrain
