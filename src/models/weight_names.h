#pragma once

#include "models/model.h"

namespace isotrain {

/// Whose names a file of weights uses. A parameter's own name is timm's.
enum class Naming : uint8_t {
  Timm,
  Transformers,
  TransformersBackbone,  ///< a model saved without its classifier, and so without a prefix
  Torchvision,           ///< of a ViT; its ResNets have timm's names
};

/// The tensors that hold a parameter: equal parts along its first axis, usually one.
std::vector<std::string> tensor_names(const Architecture& architecture,
                                      const std::string& parameter, Naming naming);

/// The weight that reads the pixels, and the one that makes the logits.
std::string stem_weight(const Architecture& architecture);
std::string head_weight(const Architecture& architecture);

bool in_head(const Architecture& architecture, const std::string& parameter);

}  // namespace isotrain
