#pragma once

#include <map>

#include "models/architecture.h"

namespace isotrain {

inline constexpr int kMostRegisters = 1024;

struct VitConfig {
  int patch = 16;
  int width = 768;
  int depth = 12;
  int heads = 12;
  int mlp_width = 3072;
  bool qkv_bias = true;
  double epsilon = 1e-6;
  double initial_deviation = 0.02;
  double initial_layer_scale = 0;  ///< 0 without LayerScale
  bool class_has_position = true;
  int registers = 0;
  /// The model_type of transformers' DINOv2, whose classifier also sees the mean of the patches.
  std::string dinov2_type = {};
};

/// The sizes of ViT by the word in their names, such as "base".
std::map<std::string, VitConfig> vit_sizes();

ArchitecturePtr make_vit(const VitConfig& config);

}  // namespace isotrain
