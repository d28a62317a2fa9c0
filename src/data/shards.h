#pragma once

#include "base/files.h"
#include "config/job.h"
#include "data/dataset.h"

namespace isotrain {

/// WebDataset's tar files: one, a pattern such as "train-{000..127}.tar", or a folder of them. A
/// sample is an image and a ".cls" or ".json" with the same key. Samples are ordered by label and
/// name, as in a folder for each class. Nothing if `name` is none of these.
std::optional<Data> open_shards(const std::string& name, const Job& job);

}  // namespace isotrain
