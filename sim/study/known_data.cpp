#include "sim/study/known_data.h"

#include "base/errors.h"
#include "base/pattern.h"
#include "base/text.h"
#include "models/model.h"

namespace isotrain {

namespace {

struct KnownData {
  const char* names;  ///< in lower case, with only their letters and digits
  int64_t train, test;
  int classes;
  int side = 0;  ///< 0 for photos of many sizes
  int channels = 3;
};

/// The sizes are those that their publishers state. ImageNet-21k has no test split.
constexpr std::array kKnownData{
    KnownData{"imagenet(1k)?|in1k|ilsvrc(2012)?", 1'281'167, 50'000, 1000},
    KnownData{"(imagenet|in)2[12]k", 14'197'122, 0, 21'841},
    KnownData{"places365", 1'803'460, 36'500, 365},
    KnownData{"food101", 75'750, 25'250, 101},
    KnownData{"tinyimagenet(200)?", 100'000, 10'000, 200, 64},
    KnownData{"cifar10", 50'000, 10'000, 10, 32},
    KnownData{"cifar100", 50'000, 10'000, 100, 32},
    KnownData{"mnist", 60'000, 10'000, 10, 28, 1}};

void take_sizes(const KnownData& data, Job& job) {
  validate(job);
  const ModelSpec model = find_model(job.model);
  if (model.decoder) return;
  job.data = "synthetic";
  job.train_samples = std::min(job.train_samples.value_or(data.train), data.train);
  if (data.test > 0) job.eval_samples = std::min(job.eval_samples.value_or(data.test), data.test);
  if (!model.architecture->fixed_classes() && !(model.graph && model.architecture->head().empty()))
    job.num_classes = job.num_classes.value_or(data.classes);
  if (data.side > 0 && !model.image_size) job.image_size = job.image_size.value_or(data.side);
  if (!model.channels && model.weights.empty() && job.init.empty())
    job.in_chans = job.in_chans.value_or(data.channels);
}

}  // namespace

void size_data(Job& job, bool has_model) {
  constexpr size_t kLongestName = 40;
  if (to_lower(job.data) == "synthetic" && job.epochs > 0 && !job.train_samples)
    refuse(
        "--epochs needs the size of the data; add --train-samples N, or --data with a path or a "
        "name such as imagenet");
  if (!has_model || job.data.size() > kLongestName || is_file(job.data) || is_folder(job.data))
    return;
  const std::string name = Pattern("[-_ ]").replace(to_lower(job.data), "");
  for (const KnownData& data : kKnownData) {
    if (!Pattern(data.names).match(name).empty()) take_sizes(data, job);
  }
}

}  // namespace isotrain
