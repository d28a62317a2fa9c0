#include "isotrain/data_loader.h"

#include <numeric>

#include "api/calls.h"
#include "backend/common/formulas.h"
#include "backend/cpu/borrowed_thread.h"
#include "base/parallel_for.h"
#include "base/text.h"
#include "config/cli/command_line.h"
#include "train/feed.h"
#include "train/run.h"
#include "workload/inputs.h"

namespace isotrain {
namespace {

constexpr int64_t kMostSteps = int64_t{1} << 40;

ResolvedJob open_images(const std::vector<std::string>& flags, RunSettings& settings) {
  ResolvedJob work;
  Options options = job_options(work.job);
  for (Option& each : run_options(settings)) options.push_back(std::move(each));
  std::erase_if(options, [](const Option& option) {
    return option.name == "eval-image-size" ||
           !(option.has_any(kOfImages | kSizesEpoch) ||
             is_among(option.name, std::array{"batch-size", "seed", "loader-threads"}));
  });
  const Argv words("DataLoader", flags);
  words.require_among(options, "a data loader");
  parse_command_line({"iso-train", "", "", {{"", options}}}, words.argv());
  if (work.job.model.empty() && !work.job.init.empty())
    refuse("--init needs the model that it is for; add --model");
  validate_inputs(work.job);
  if (work.job.data.empty())
    refuse("no data is given; add --data fashion-mnist, synthetic or a path");
  if (!work.job.model.empty()) work.model = find_model(work.job.model);
  settle_inputs(work);
  work.job.epoch_steps = work.sampler().steps_per_epoch();
  return work;
}

}  // namespace

struct DataLoader::Implementation {
  explicit Implementation(const std::vector<std::string>& flags)
      : work(open_images(flags, settings)), sampler(work.sampler()) {
    for (size_t channel = 0; channel < work.job.mean.size(); ++channel) {
      for (int pixel = 0; pixel < 256; ++pixel)
        normalized.push_back(
            normalized_pixel(pixel, work.job.mean[channel], work.job.stddev[channel]));
    }
  }

  LabelledBatch read(const Feed& feed, int samples) const {
    const Shape& image = work.preprocessing.input;
    LabelledBatch batch{std::vector<float>(samples * image.elements()), std::vector<int>(samples)};
    parallel_for(samples, loader_threads(settings), [&](int64_t i) {
      const cpu::BorrowedThread thread;
      std::vector<uint8_t> pixels(image.elements());
      feed.at(kImagesInput)(static_cast<int>(i), std::as_writable_bytes(std::span(pixels)));
      feed.at(kLabelsInput)(static_cast<int>(i),
                            std::as_writable_bytes(std::span(&batch.labels[i], 1)));
      float* input = &batch.inputs[i * image.elements()];
      for (int64_t at = 0; at < image.elements(); at += image.c) {
        for (int64_t c = 0; c < image.c; ++c) input[at + c] = normalized[256 * c + pixels[at + c]];
      }
    });
    return batch;
  }

  RunSettings settings;
  ResolvedJob work;
  Sampler sampler;
  std::vector<float> normalized;  ///< by channel and pixel
};

DataLoader::DataLoader(const std::vector<std::string>& flags) {
  const cpu::BorrowedThread thread;
  translate_errors([&] { implementation_ = std::make_unique<Implementation>(flags); });
}

DataLoader::DataLoader(DataLoader&&) noexcept = default;
DataLoader& DataLoader::operator=(DataLoader&&) noexcept = default;
DataLoader::~DataLoader() = default;

SampleShape DataLoader::shape() const {
  const Shape& image = implementation_->work.preprocessing.input;
  return {static_cast<int>(image.h), static_cast<int>(image.w), static_cast<int>(image.c)};
}

int DataLoader::classes() const { return implementation_->work.job.num_classes.value_or(0); }
std::vector<std::string> DataLoader::class_names() const {
  return implementation_->work.unicode_class_names();
}
std::vector<std::string> DataLoader::warnings() const { return implementation_->work.notices; }
std::int64_t DataLoader::steps_per_epoch() const {
  return implementation_->sampler.steps_per_epoch();
}

std::vector<int> DataLoader::batch_sizes() const {
  const int first = implementation_->sampler.batch_size(0);
  const int last = implementation_->sampler.batch_size(steps_per_epoch() - 1);
  return first == last ? std::vector{first} : std::vector{first, last};
}

LabelledBatch DataLoader::training_batch(std::int64_t step) {
  if (step < 0 || step > kMostSteps) refuse("there is no step {}; they go from 0 to 2^40", step);
  const std::span<const int> samples = implementation_->sampler.batch(step);
  return implementation_->read(
      training_feed(implementation_->work, {samples.begin(), samples.end()}, step),
      count_of(samples));
}

std::int64_t DataLoader::test_batches() const {
  const ResolvedJob& work = implementation_->work;
  return work.data.eval ? ceil_div(work.data.eval->size(), work.job.batch_size) : 0;
}

LabelledBatch DataLoader::test_batch(std::int64_t index) const {
  if (index < 0 || index >= test_batches())
    refuse("there is no test batch {}; the data has {}", index, test_batches());
  const ResolvedJob& work = implementation_->work;
  const int64_t first = index * work.job.batch_size;
  std::vector<int> samples(std::min<int64_t>(work.job.batch_size, work.data.eval->size() - first));
  std::iota(samples.begin(), samples.end(), static_cast<int>(first));
  return implementation_->read(evaluation_feed(work, *work.data.eval, samples), count_of(samples));
}

}  // namespace isotrain
