#include "data/dataset.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/numerics/hash.h"

namespace isotrain {

namespace {

constexpr int64_t kMostBytesForMoments = 256 << 20;

class Subset final : public Dataset {
 public:
  Subset(DatasetPtr source, std::vector<int> indices)
      : source_(std::move(source)), indices_(std::move(indices)) {}

  int64_t size() const override { return std::ssize(indices_); }
  Shape shape() const override { return source_->shape(); }
  Image read(int64_t index) const override { return source_->read(indices_[index]); }
  Image read_part(int64_t index, const WantedPart& wanted) const override {
    return source_->read_part(indices_[index], wanted);
  }
  int label(int64_t index) const override { return source_->label(indices_[index]); }
  std::vector<int> labels(int64_t index) const override { return source_->labels(indices_[index]); }

  uint64_t fingerprint() const override {
    return source_->fingerprint_of(size(), [this](int64_t i) { return indices_[i]; });
  }

 private:
  uint64_t sample_fingerprint(int64_t index) const override {
    return source_->fingerprint_of(1, [&](int64_t /*only*/) { return indices_[index]; });
  }

  DatasetPtr source_;
  std::vector<int> indices_;
};

class Relabelled final : public Dataset {
 public:
  Relabelled(DatasetPtr source, std::vector<int> labels)
      : source_(std::move(source)), labels_(std::move(labels)) {}

  int64_t size() const override { return source_->size(); }
  Shape shape() const override { return source_->shape(); }
  Image read(int64_t index) const override { return source_->read(index); }
  int label(int64_t index) const override { return labels_[source_->label(index)]; }
  Image read_part(int64_t index, const WantedPart& wanted) const override {
    return source_->read_part(index, wanted);
  }
  std::vector<int> labels(int64_t index) const override {
    std::vector<int> all = source_->labels(index);
    for (int& each : all) each = labels_[each];
    return all;
  }
  uint64_t fingerprint() const override { return hash_of(labels_, source_->fingerprint()); }

 private:
  uint64_t sample_fingerprint(int64_t index) const override {
    return source_->fingerprint_of(1, [&](int64_t /*only*/) { return index; });
  }

  DatasetPtr source_;
  std::vector<int> labels_;
};

}  // namespace

uint64_t Dataset::fingerprint_of(int64_t count,
                                 const std::function<int64_t(int64_t)>& index_of) const {
  uint64_t hash = hash_of(std::array{shape().h, shape().w, shape().c});
  for (int64_t i = 0; i < count; ++i) {
    hash = hash_of(std::array<uint64_t, 2>{sample_fingerprint(index_of(i)),
                                           static_cast<uint64_t>(label(index_of(i)))},
                   hash);
  }
  return hash;
}

DatasetPtr subset(DatasetPtr source, std::vector<int> indices) {
  return std::make_shared<Subset>(std::move(source), std::move(indices));
}

DatasetPtr relabelled(DatasetPtr source, std::vector<int> labels) {
  return std::make_shared<Relabelled>(std::move(source), std::move(labels));
}

std::optional<int> class_number(const std::string& name) {
  if (name.empty() || name.size() > 6 || name.find_first_not_of("0123456789") != std::string::npos)
    return std::nullopt;
  return std::stoi(name);
}

int count_classes(const Dataset& data) {
  int largest = 0;
  for (int64_t i = 0; i < data.size(); ++i) largest = std::max(largest, data.label(i));
  return largest + 1;
}

std::pair<std::vector<double>, std::vector<double>> pixel_moments(const Dataset& data) {
  const Shape shape = data.shape();
  std::vector<int64_t> sums(shape.c);
  std::vector<int64_t> squares(shape.c);
  double count = 0;
  for (int64_t i = 0; i < data.size();
       i += ceil_div(data.size() * shape.bytes(), kMostBytesForMoments)) {
    const std::vector<uint8_t> pixels = data.read(i).pixels;
    count += static_cast<double>(shape.rows());
    for (int64_t channel = 0; channel < shape.c; ++channel) {
      int64_t sum = 0;
      int64_t square = 0;
      for (int64_t at = channel; at < std::ssize(pixels); at += shape.c) {
        sum += pixels[at];
        square += int64_t{pixels[at]} * pixels[at];
      }
      sums[channel] += sum;
      squares[channel] += square;
    }
  }

  const auto rounded = [](double value) { return std::round(value * 1e4) / 1e4; };
  std::vector<double> means;
  std::vector<double> deviations;
  for (int64_t channel = 0; channel < shape.c; ++channel) {
    const double mean = static_cast<double>(sums[channel]) / count;
    const double variance =
        std::max(static_cast<double>(squares[channel]) / count - mean * mean, 0.0);
    const double deviation = rounded(std::sqrt(variance) / 255);
    means.push_back(rounded(mean / 255));
    deviations.push_back(deviation > 0 ? deviation : 1);
  }
  return {means, deviations};
}

}  // namespace isotrain
