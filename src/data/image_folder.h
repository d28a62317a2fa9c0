#pragma once

#include "base/files.h"
#include "config/job.h"
#include "data/dataset.h"

namespace isotrain {

/// A folder with a folder of images for each class, or with such folders under "train" and perhaps
/// "val" or "test". Classes and files are in torchvision's order. Labels follow `known_classes`, if
/// there are any.
Data open_image_folder(const Path& folder, const Job& job,
                       const std::vector<std::string>& known_classes = {});

struct Annotation {
  std::string file, class_name;
};

/// Tiny ImageNet's val_annotations.txt. Throws an InputError with the reason alone.
std::vector<Annotation> parse_annotations(std::string_view text);

}  // namespace isotrain
