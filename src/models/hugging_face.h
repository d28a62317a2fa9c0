#pragma once

#include "models/model.h"

namespace isotrain {

/// Reads a model file, a config.json of transformers or timm, or a folder with one and perhaps
/// preprocessing and weights. A setting that would change what the model computes, and that is not
/// supported, is refused by name.
ModelSpec read_hugging_face(const Path& path);

/// The file of a folder that says what its model is.
Path description_in(const Path& folder);

/// The file of weights in a model's folder, in any form; empty if there is none.
Path weights_in(const Path& folder);

/// What a run may have changed about a model.
struct ModelInterface {
  Shape image;
  std::vector<double> mean;
  std::vector<double> stddev;
  Resizing resizing;
  Orientation orientation = Orientation::Ignore;
  int classes = 0;
  std::vector<std::string> class_names;  ///< in Unicode; empty if they have none
  bool is_multi_label = false;
};

/// Writes what a model's folder has beside the weights: for a transformers model its configuration,
/// brought up to date, and its image processor, for a model file that, and for any other timm's
/// config.json.
void write_hugging_face(const Path& folder, const ModelSpec& spec, const ModelInterface& interface);

/// Has `write` fill an empty folder, and puts that model in place of any that `folder` has.
void replace_model(const Path& folder, const std::function<void(const Path&)>& write);

}  // namespace isotrain
