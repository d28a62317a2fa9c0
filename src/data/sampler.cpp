#include "data/sampler.h"

#include <numeric>

#include "base/errors.h"

namespace isotrain {
namespace {

std::vector<int> file_order(int64_t size) {
  std::vector<int> order(size);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace

std::vector<int> random_order(int64_t size, const RandomField& field) {
  std::vector<int> order = file_order(size);
  for (int64_t i = size - 1; i > 0; --i) {  // Fisher-Yates
    const auto words = field.bits(i);
    std::swap(order[i], order[((uint64_t{words[0]} << 32U) | words[1]) % (i + 1)]);
  }
  return order;
}

Sampler::Sampler(const Job& job, int64_t samples)
    : samples_(samples),
      batch_size_(job.batch_size),
      steps_per_epoch_(job.drop_last ? samples / batch_size_ : ceil_div(samples, batch_size_)),
      seed_(job.seed),
      shuffle_(!job.no_shuffle),
      repeats_(job.aug_repeats.value_or(1)) {
  if (steps_per_epoch_ == 0) {
    refuse("--drop-last leaves no batch of {} in {} samples; lower --batch-size", batch_size_,
           samples);
  }
}

int Sampler::batch_size(int64_t step) const {
  return static_cast<int>(std::min(batch_size_, samples_ - step % steps_per_epoch_ * batch_size_));
}

/// The first samples of the order, each several times. As timm deals the repeats out to its ranks,
/// they lie in different parts of their batch, and so mostly in different grains.
void Sampler::repeat() {
  std::vector<int> repeated;
  repeated.reserve(samples_);
  for (int64_t first = 0; first < samples_; first += batch_size_) {
    for (int64_t turn = first; turn < first + repeats_; ++turn) {
      for (int64_t i = turn; i < std::min(first + batch_size_, samples_); i += repeats_)
        repeated.push_back(order_[i / repeats_]);
    }
  }
  order_ = std::move(repeated);
}

std::span<const int> Sampler::batch(int64_t step) {
  if (const int64_t epoch = step / steps_per_epoch_; epoch != epoch_) {
    epoch_ = epoch;
    order_ = shuffle_
                 ? random_order(samples_, {seed_, Purpose::Shuffle, static_cast<uint32_t>(epoch)})
                 : file_order(samples_);
    if (repeats_ > 1) repeat();
  }
  return std::span(order_).subspan(step % steps_per_epoch_ * batch_size_, batch_size(step));
}

}  // namespace isotrain
