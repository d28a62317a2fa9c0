#include "data/synthetic.h"

#include "base/numerics/hash.h"
#include "base/numerics/random.h"

namespace isotrain {
namespace {

constexpr int64_t kUsualBatches = 10;

class Synthetic final : public Dataset {
 public:
  Synthetic(int64_t size, const Shape& image, int classes, int64_t seed, uint32_t split)
      : size_(size), image_(image), classes_(classes), seed_(seed), split_(split) {}

  int64_t size() const override { return size_; }
  Shape shape() const override { return image_; }

  Image read(int64_t index) const override {
    Image image{image_, std::vector<uint8_t>(image_.elements())};
    field(Purpose::SyntheticPixels, index).fill_bytes(image.pixels);
    return image;
  }

  int label(int64_t index) const override {
    return static_cast<int>(field(Purpose::SyntheticLabels, index).bits(0)[0] % classes_);
  }

  /// Without the seed, shape and classes, which are fields of the job already.
  uint64_t fingerprint() const override { return hash_of(std::array<int64_t, 2>{size_, split_}); }

 private:
  uint64_t sample_fingerprint(int64_t index) const override { return index; }

  RandomField field(Purpose purpose, int64_t index) const {
    return {seed_, purpose, split_, static_cast<uint32_t>(index)};
  }

  int64_t size_;
  Shape image_;
  int classes_;
  int64_t seed_;
  uint32_t split_;
};

}  // namespace

Data synthetic_data(const Job& job, const Shape& image, int classes) {
  const auto split = [&](int64_t size, uint32_t number) {
    return std::make_shared<Synthetic>(size, image, classes, job.seed, number);
  };
  return {.train = split(job.train_samples.value_or(kUsualBatches * job.batch_size), 0),
          .eval = split(job.eval_samples.value_or(job.batch_size), 1),
          .classes = classes,
          .mean = {0.5},
          .stddev = {0.2887}};
}

}  // namespace isotrain
