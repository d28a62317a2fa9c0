#pragma once

#include <optional>

#include "base/files.h"
#include "config/job.h"
#include "data/dataset.h"

namespace isotrain {

/// An HDF5 file with `images` and `labels`, at its root or in the groups "train" and "val" or
/// "test"; or a folder with train.h5 and val.h5 or test.h5. Nothing if `path` is neither.
std::optional<Data> open_hdf5_images(const Path& path, const Job& job);

}  // namespace isotrain
