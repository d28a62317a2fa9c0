#include "train/feed.h"

#include <cstring>

#include "data/augment/mixing.h"
#include "workload/token_inputs.h"

namespace isotrain {

namespace {

using Samples = std::shared_ptr<const std::vector<int>>;

template <class T>
void write(std::span<std::byte> memory, const T* values) {
  std::memcpy(memory.data(), values, memory.size());
}

InputWriter labels_of(const Dataset& data, const Samples& samples) {
  return [&data, samples](int position, std::span<std::byte> memory) {
    const std::int32_t label = data.label((*samples)[position]);
    write(memory, &label);
  };
}

void write_targets(std::span<std::byte> memory, const Dataset& data, int own, int partner,
                   double own_share) {
  std::vector<float> targets(memory.size() / sizeof(float));
  for (const int label : data.labels(own)) targets[label] += static_cast<float>(own_share);
  for (const int label : data.labels(partner)) targets[label] += static_cast<float>(1 - own_share);
  write(memory, targets.data());
}

Feed token_feed(const ResolvedJob& work, const Dataset& data, const Samples& samples) {
  const auto tokens = [&, samples](int position, std::span<std::byte> memory) {
    const std::vector<int32_t> all = sequence_of(work, data, (*samples)[position]);
    write(memory, std::vector<float>(all.begin(), all.end()).data());
  };
  const auto labels = [&, samples](int position, std::span<std::byte> memory) {
    write(memory, sequence_of(work, data, (*samples)[position]).data() + 1);
  };
  return {{kImagesInput, tokens}, {kLabelsInput, labels}};
}

/// The positions of the grain that a position of a training batch lies in.
Range grain_around(int position, int samples, int grain) {
  const auto grains = static_cast<int>(ceil_div(samples, grain));
  int index = position / static_cast<int>(ceil_div(samples, grains));
  while (even_share(samples, grains, index).end <= position) ++index;
  return even_share(samples, grains, index);
}

}  // namespace

Feed training_feed(const ResolvedJob& work, std::vector<int> samples, int64_t step) {
  const Samples shared = std::make_shared<const std::vector<int>>(std::move(samples));
  const Job& job = work.job;
  const Dataset& data = *work.data.train;
  if (work.model.decoder) return token_feed(work, data, shared);
  const Shape& shape = work.preprocessing.input;
  const auto images = [&, shared, step](int position, std::span<std::byte> memory) {
    const int sample = (*shared)[position];
    // The repeats of a sample must differ, so they go by their places in the epoch.
    const int64_t subject =
        job.aug_repeats ? step % job.epoch_steps * job.batch_size + position : sample;
    const RandomField random{job.seed, Purpose::Augmentation,
                             static_cast<uint32_t>(step / job.epoch_steps),
                             static_cast<uint32_t>(subject)};
    write(memory, work.preprocessing.for_training(data, sample, random).pixels.data());
  };
  const auto mixing = [&, shared, step](int position, std::span<std::byte> memory) {
    const Range grain = grain_around(position, count_of(*shared), job.grain);
    const Mixing drawn =
        mixing_of(draw_mixing(job, shape, step, grain.begin), job, shape, step, position);
    write(memory, &drawn);
  };
  const auto targets = [&, shared, step](int position, std::span<std::byte> memory) {
    const Range grain = grain_around(position, count_of(*shared), job.grain);
    write_targets(memory, data, (*shared)[position],
                  (*shared)[grain.begin + grain.end - 1 - position],
                  draw_mixing(job, shape, step, grain.begin).own_share);
  };
  return {{kImagesInput, images},
          {kLabelsInput, labels_of(data, shared)},
          {kMixingInput, mixing},
          {kTargetsInput, targets}};
}

Feed evaluation_feed(const ResolvedJob& work, const Dataset& images, std::vector<int> samples) {
  const Samples shared = std::make_shared<const std::vector<int>>(std::move(samples));
  if (work.model.decoder) return token_feed(work, images, shared);
  const auto pixels = [&, shared](int position, std::span<std::byte> memory) {
    write(memory,
          work.preprocessing.for_evaluation(images.read((*shared)[position])).pixels.data());
  };
  const auto targets = [&, shared](int position, std::span<std::byte> memory) {
    write_targets(memory, images, (*shared)[position], (*shared)[position], 1);
  };
  return {
      {kImagesInput, pixels}, {kLabelsInput, labels_of(images, shared)}, {kTargetsInput, targets}};
}

}  // namespace isotrain
