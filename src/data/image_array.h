#pragma once

#include "base/numerics/hash.h"
#include "data/dataset.h"

namespace isotrain {

/// A data set held in memory.
class ImageArray final : public Dataset {
 public:
  ImageArray(const Shape& image, std::vector<uint8_t> pixels, std::vector<int> labels)
      : image_(image), pixels_(std::move(pixels)), labels_(std::move(labels)) {}

  int64_t size() const override { return std::ssize(labels_); }
  Shape shape() const override { return image_; }
  Image read(int64_t index) const override {
    return {image_, {pixels_of(index).begin(), pixels_of(index).end()}};
  }
  int label(int64_t index) const override { return labels_[index]; }

 private:
  std::span<const uint8_t> pixels_of(int64_t index) const {
    return std::span(pixels_).subspan(index * image_.elements(), image_.elements());
  }
  uint64_t sample_fingerprint(int64_t index) const override { return hash_of(pixels_of(index)); }

  Shape image_;
  std::vector<uint8_t> pixels_;
  std::vector<int> labels_;
};

}  // namespace isotrain
