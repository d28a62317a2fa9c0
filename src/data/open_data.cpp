#include "data/open_data.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/errors.h"
#include "base/process.h"
#include "base/spelling.h"
#include "base/text.h"
#include "data/cifar.h"
#include "data/hdf5_images.h"
#include "data/idx.h"
#include "data/image_files.h"
#include "data/image_folder.h"
#include "data/lists/image_list.h"
#include "data/sampler.h"
#include "data/shard_names.h"
#include "data/shards.h"
#include "data/synthetic.h"

namespace isotrain {

namespace {

constexpr const char* kDebianFashionMnist = "/usr/share/datasets/fashion-mnist";

std::optional<Data> open_idx(const Path& path) {
  const IdxFiles files = find_idx_files(path);
  if (files.train.empty() && files.test.empty()) return std::nullopt;
  const auto split = [](const Path& images) {
    return images.empty() ? nullptr : std::make_shared<ImageArray>(read_idx(images));
  };
  return Data{split(files.train), split(files.test)};
}

Data open_fashion_mnist(bool whole) {
  const Path sample = shared_data_folder() / "fashion-mnist-sample";
  const bool installed = is_folder(kDebianFashionMnist);
  if (!is_folder(sample) && !(whole && installed)) {
    refuse("the Fashion-MNIST sample is not at {}; give the path of IDX files as --data",
           sample.string());
  }
  Data data = open_idx(whole && installed ? kDebianFashionMnist : sample).value_or(Data{});
  if (whole && !installed) {
    data.notices.emplace_back(
        "Fashion-MNIST is not installed, so this run uses only the bundled sample; apt-get install "
        "dataset-fashion-mnist brings all of it");
  }
  data.class_names = {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
                      "Sandal",      "Shirt",   "Sneaker",  "Bag",   "Ankle boot"};
  return data;
}

/// Where the publishers offer what a name seems to mean.
std::string where_to_get(const std::string& name) {
  const auto mentions = [lower = to_lower(name)](const char* word) {
    return lower.find(word) != std::string::npos;
  };
  if (mentions("cifar"))
    return fmt::format("CIFAR is at {}; give its folder or its .tar.gz", kCifarSource);
  if (mentions("imagenet") || mentions("ilsvrc"))
    return "ImageNet is at https://image-net.org; give the folder with train and val";
  if (mentions("fashion"))
    return "Fashion-MNIST is at https://github.com/zalandoresearch/fashion-mnist; give its folder, "
           "or use fashion-mnist";
  return "use fashion-mnist or fashion-mnist-sample, or the path of CIFAR, an image folder, tar "
         "shards, a CSV list, an HDF5 file or IDX files (--data also takes synthetic)";
}

bool is_list(const std::string& name) {
  return to_lower(name).ends_with(".csv") || to_lower(name).ends_with(".tsv");
}

/// Either split may be null, but not both.
Data open_stored(const char* flag, const std::string& name, const Job& job,
                 const std::vector<std::string>& known_classes) {
  if (to_lower(name) == "fashion-mnist" || to_lower(name) == "fashion-mnist-sample")
    return open_fashion_mnist(to_lower(name) == "fashion-mnist");
  // A lone tar file without images may still be CIFAR's.
  if (is_file(name) || is_folder(name) || expand_braces(name) != std::vector{name}) {
    if (std::optional<Data> data = open_shards(name, job)) return std::move(*data);
  }
  if (!is_file(name) && !is_folder(name)) {
    refuse("{} {} is neither a known data set nor a path{}; {}", flag, name,
           did_you_mean(name, {"fashion-mnist", "fashion-mnist-sample", "synthetic"}),
           where_to_get(name));
  }
  if (is_list(name)) {
    return job.has_latest_rules() ? open_image_list(name, job, known_classes)
                                  : open_list_by_second_rules(name, job, known_classes);
  }
  if (std::optional<Data> data = open_cifar(name)) return std::move(*data);
  if (std::optional<Data> data = open_hdf5_images(name, job)) return std::move(*data);
  if (std::optional<Data> data = open_idx(name)) return std::move(*data);
  Data data = open_image_folder(name, job, known_classes);
  if (data.train) return data;
  if (Listing(name).images() > 0)
    refuse(
        "{} {} has images, and no folder for each class; sort them into such folders, or classify "
        "them with --predict",
        flag, name);
  refuse("{} {} has no data set in it, nor a folder of images for each class; {}", flag, name,
         where_to_get(name));
}

/// Each name at the place that it spells, if all are numbers.
std::vector<std::string> by_number(const std::vector<std::string>& names) {
  std::vector<std::string> placed;
  for (const std::string& name : names) {
    const std::optional<size_t> number = class_number(name);
    if (!number) return {};
    const size_t label = *number;
    placed.resize(std::max(placed.size(), label + 1));
    placed[label] = name;
  }
  return placed;
}

DatasetPtr open_eval_data(const Job& job, Data& data) {
  Data other = open_stored("--eval-data", job.eval_data, job, data.class_names);
  if (data.class_names.empty() && !other.class_names.empty() && other.train &&
      other.train->is_image_folder()) {
    if (const auto numbered = by_number(other.class_names); !numbered.empty()) {
      other = open_image_folder(job.eval_data, job, numbered);
    } else {
      other.notices.push_back(
          fmt::format("the training data's classes have no names, so those of {} are numbered in "
                      "the order of theirs; name each folder by its label if that is wrong",
                      job.eval_data));
    }
  }
  data.notices.insert(data.notices.end(), other.notices.begin(), other.notices.end());
  data.columns.insert(data.columns.end(), other.columns.begin(), other.columns.end());
  if (data.class_names.empty() && data.train->is_image_folder())
    data.classes = std::max(data.classes, other.classes);
  DatasetPtr eval = other.eval ? other.eval : other.train;
  if (eval->size() == data.train->size() && eval->fingerprint() == data.train->fingerprint()) {
    refuse(
        "--eval-data {} is the training data; give other images, or use --val-fraction; to "
        "evaluate without training, leave out --data and add --steps 0",
        job.eval_data);
  }
  return eval;
}

/// Moves a share of the training data into the test split. The choice is random, since files may be
/// sorted by class, and the same for every seed, so that runs can be compared.
void hold_out(Data& data, double fraction) {
  const int64_t size = data.train->size();
  const int64_t count = std::llround(fraction * static_cast<double>(size));
  if (count < 1 || count >= size)
    refuse("--val-fraction {} of {} leaves one split empty; choose another", fraction,
           counted(size, "sample"));
  std::vector<int> kept = random_order(size, {0, Purpose::Holdout});
  std::vector<int> held(kept.begin(), kept.begin() + count);
  kept.erase(kept.begin(), kept.begin() + count);
  std::ranges::sort(held);
  std::ranges::sort(kept);
  data.eval = subset(data.train, std::move(held));
  data.train = subset(data.train, std::move(kept));
}

/// The first of each class, then the second of each, and so on, until there are enough.
std::vector<int> spread_over_classes(const Dataset& split, int64_t count) {
  std::vector<int> seen(count_classes(split));
  std::vector<std::pair<int, int>> turns(split.size());
  for (int i = 0; i < count_of(turns); ++i) turns[i] = {seen[split.label(i)]++, i};
  std::ranges::nth_element(turns, turns.begin() + count);
  std::vector<int> chosen(count);
  for (int64_t i = 0; i < count; ++i) chosen[i] = turns[i].second;
  std::ranges::sort(chosen);
  return chosen;
}

bool is_sorted_by_class(const Dataset& split) {
  for (int64_t i = 1; i < split.size(); ++i) {
    if (split.label(i) < split.label(i - 1)) return false;
  }
  return true;
}

void keep_some(DatasetPtr& split, const std::optional<int64_t>& count, const Job& job,
               const char* flag, std::vector<std::string>& notices) {
  if (!split || !count) return;
  if (*count > split->size()) {
    notices.push_back(fmt::format("{} is more than the {} there are, so all are used", flag,
                                  counted(split->size(), "sample")));
    return;
  }
  if (job.subset ? job.subset == SubsetChoice::Spread
                 : job.has_latest_rules() && is_sorted_by_class(*split)) {
    split = subset(split, spread_over_classes(*split, *count));
    return;
  }
  std::vector<int> first(*count);
  std::iota(first.begin(), first.end(), 0);
  split = subset(split, std::move(first));
}

/// For a job that only evaluates.
Data open_eval_data_alone(const Job& job) {
  Data data = open_stored("--eval-data", job.eval_data, job, {});
  if (!data.eval) data.eval = data.train;
  if (!data.train) data.train = data.eval;
  return data;
}

}  // namespace

Data open_data(const Job& job, const Shape& synthetic_image, int synthetic_classes) {
  if (job.list != ListFormat{} &&
      !((is_list(job.data) || is_list(job.eval_data)) && job.has_latest_rules()))
    refuse(
        "--path-column, --label-column, --split-column, --image-root and --label-separator are for "
        "a .csv or .tsv file; leave them out");
  if (to_lower(job.data) == "synthetic") {
    if (job.val_fraction || !job.eval_data.empty())
      refuse("synthetic data has its own test split; size it with --eval-samples");
    return synthetic_data(job, synthetic_image, synthetic_classes);
  }

  Data data =
      job.data.empty() ? open_eval_data_alone(job) : open_stored("--data", job.data, job, {});
  if (!data.train)
    refuse("--data {} has only a test split; add {}, or give it as --eval-data with --steps 0",
           job.data,
           data.eval && data.eval->is_image_folder() ? "training images"
                                                     : "files like train-images-idx3-ubyte[.gz]");
  data.classes = std::max(data.classes, count_classes(*data.train));
  if (job.val_fraction) hold_out(data, *job.val_fraction);
  if (!job.data.empty() && !job.eval_data.empty()) data.eval = open_eval_data(job, data);
  if (data.eval) data.classes = std::max(data.classes, count_classes(*data.eval));
  if (data.mean.empty()) std::tie(data.mean, data.stddev) = pixel_moments(*data.train);
  keep_some(data.train, job.train_samples, job, "--train-samples", data.notices);
  keep_some(data.eval, job.eval_samples, job, "--eval-samples", data.notices);
  return data;
}

}  // namespace isotrain
