#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/shape.h"

namespace isotrain {

/// Pixels as u8, channels last.
struct Image {
  Shape shape;
  std::vector<uint8_t> pixels;
};

struct Rectangle {
  int64_t top = 0, left = 0, height = 0, width = 0;
};

/// The part that is needed of an image of that shape. A decoder may leave the rest black.
using WantedPart = std::function<Rectangle(const Shape&)>;

/// Labelled images as they are stored. Several threads may read at once.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  /// The shape of every image. Its height and width are 0 if they vary.
  virtual Shape shape() const = 0;
  virtual Image read(int64_t index) const = 0;
  virtual Image read_part(int64_t index, const WantedPart& /*wanted*/) const { return read(index); }
  /// A sample's class. If it has several this is the lowest, and if it has none, 0.
  virtual int label(int64_t index) const = 0;
  virtual std::vector<int> labels(int64_t index) const { return {label(index)}; }

  /// Only those have no one shape, and files that are first read when they are needed.
  bool is_image_folder() const { return shape().h == 0; }

  /// Equal for equal samples in equal order, wherever their files lie.
  virtual uint64_t fingerprint() const {
    return fingerprint_of(size(), [](int64_t i) { return i; });
  }

  /// The fingerprint of `count` chosen samples.
  uint64_t fingerprint_of(int64_t count, const std::function<int64_t(int64_t)>& index_of) const;

 protected:
  /// Tells one sample from others, as well as that can be done without reading much.
  virtual uint64_t sample_fingerprint(int64_t index) const = 0;
};

using DatasetPtr = std::shared_ptr<const Dataset>;

/// The samples of `source` with these indices.
DatasetPtr subset(DatasetPtr source, std::vector<int> indices);

/// The same images, with the label `labels[k]` where `source` has k.
DatasetPtr relabelled(DatasetPtr source, std::vector<int> labels);

/// What a class's name spells, if it is all digits.
std::optional<int> class_number(const std::string& name);

/// One more than the largest label.
int count_classes(const Dataset& data);

/// Each channel's mean and standard deviation, to the four decimals that such figures are usually
/// quoted with. Of a large data set, it reads evenly spaced images.
std::pair<std::vector<double>, std::vector<double>> pixel_moments(const Dataset& data);

/// What a job trains and evaluates on.
struct Data {
  DatasetPtr train;  ///< of a job without --data, it stands in, and is never trained on
  DatasetPtr eval;   ///< null if there is no test split
  int classes = 0;
  std::vector<std::string> class_names = {};
  /// The statistics of the pixels in [0, 1], by channel. An image folder is given ImageNet's.
  std::vector<double> mean = {};
  std::vector<double> stddev = {};
  std::vector<std::string> notices = {};
  /// For each list: which column has been taken for what, and the list's name.
  std::vector<std::pair<std::string, std::string>> columns = {};
};

}  // namespace isotrain
