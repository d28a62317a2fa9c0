#pragma once

#include "ir/shape.h"
#include "models/json_settings.h"

namespace isotrain {

/// One of a model file's inputs, outputs or targets.
struct ListedTensor {
  /// `key` has its shape, in PyTorch's order.
  ListedTensor(JsonSettings& entry, const char* key);

  std::vector<int> dims;
  Shape sample;  ///< as it is stored: channels last, if it has three axes
  bool is_float = true;
};

/// Empty if the file lacks the key.
std::vector<ListedTensor> read_tensor_list(const JsonSettings& file, const char* key);

}  // namespace isotrain
