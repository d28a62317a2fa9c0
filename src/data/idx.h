#pragma once

#include "base/files.h"
#include "data/image_array.h"

namespace isotrain {

/// The image files of a data set in MNIST's format. Either may be empty.
struct IdxFiles {
  Path train;
  Path test;
};

/// In a folder, the files named like train-images-idx3-ubyte and t10k-images-idx3-ubyte.gz.
/// A file stands for itself, as `train`.
IdxFiles find_idx_files(const Path& path);

/// Reads a file of images, plain or gzipped, and the file of labels that is named like it.
ImageArray read_idx(const Path& images);

}  // namespace isotrain
