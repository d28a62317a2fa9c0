#pragma once

#include "tests/harness/files.h"

namespace isotrain {

// Small models whose slices are equal, as in real ones, so that a GPU's plan has all its views.

inline std::string narrow_resnet(const TempFolder& folder) {
  return " --data synthetic --num-classes 8 --image-size 24 --model " +
         folder.write("resnet.json",
                      R"({"model_type": "resnet", "layer_type": "bottleneck", "embedding_size": 16,
             "hidden_sizes": [64, 128], "depths": [2, 1]})") +
         ' ';
}

inline std::string narrow_vit(const TempFolder& folder) {
  return " --data synthetic --num-classes 8 --model " +
         folder.write("vit.json",
                      R"({"model_type": "vit", "image_size": 32, "patch_size": 8, "hidden_size": 64,
             "num_attention_heads": 4, "num_hidden_layers": 2, "intermediate_size": 128})") +
         ' ';
}

}  // namespace isotrain
