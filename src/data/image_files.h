#pragma once

#include <unordered_map>

#include "base/files.h"
#include "config/job.h"
#include "data/dataset.h"

namespace isotrain {

/// Images in files below a folder. It keeps only their names, and reads one when it is asked to.
class ImageFiles final : public Dataset {
 public:
  ImageFiles(Path root, const Job& job)
      : root_(std::move(root)),
        first_rules_(job.has_first_rules()),
        orientation_(job.exif_orientation.value_or(Orientation::Ignore)) {}

  int64_t size() const override { return std::ssize(labels_); }
  Shape shape() const override { return {1, 0, 0, 3, DType::U8}; }
  Image read(int64_t index) const override { return read_part(index, {}); }
  Image read_part(int64_t index, const WantedPart& wanted) const override;
  std::vector<int> labels(int64_t index) const override;
  int label(int64_t index) const override { return labels_[index]; }
  Path path(int64_t index) const { return root_ / name(index); }

  /// Paths are relative to the root.
  void add(const std::string& file, int label);
  void add(const std::string& file, std::vector<int> labels);
  /// All images in and below a folder, in torchvision's order. "" is the root itself.
  void add_folder(const std::string& folder, int label);

  /// The notice about images in formats that are not read, if `add_folder` has met any.
  std::optional<std::string> left_out() const;

 private:
  std::string_view name(int64_t index) const {
    return std::string_view(names_).substr(ends_[index], ends_[index + 1] - ends_[index]);
  }
  bool takes(const std::string& file) const;
  uint64_t sample_fingerprint(int64_t index) const override;

  Path root_;
  bool first_rules_;
  Orientation orientation_;
  std::string names_;
  std::vector<size_t> ends_{0};
  std::vector<int> labels_;
  std::unordered_map<int64_t, std::vector<int>> label_lists_;  ///< of those without just one
  int64_t left_out_ = 0;
  std::string first_left_out_;
};

/// Whether a name has the ending of any image format, even one that cannot be read.
bool is_named_as_image(const std::string& name);

struct Listing {
  std::vector<std::string> folders, files;

  /// Sorted, and without what is hidden or what an archiver has left behind.
  explicit Listing(const Path& folder);

  /// The files that are named as images, of any format.
  int64_t images() const;
};

/// One image, or all in and below a folder. Each has the label 0.
std::shared_ptr<const ImageFiles> open_unlabelled(const Path& path, const Job& job);

}  // namespace isotrain
