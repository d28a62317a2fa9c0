#include "exec/workload.h"

#include "dataset/open_data.h"
#include "dataset/resize.h"
#include "graph/ops/batch_norm.h"
#include "job/option.h"

namespace isotrain {
namespace {

constexpr int64_t kMostPixelsInGrain = int64_t{1} << 32;

std::optional<int> either(const std::optional<int>& first, const std::optional<int>& second) {
  return first ? first : second;
}

/// A value for each channel: the flag's, else the model's, else the data's.
std::vector<double> by_channel(const char* flag, const std::vector<double>& given,
                               const std::vector<double>& of_model,
                               const std::vector<double>& of_data, int64_t channels) {
  if (given.size() > 1 && std::ssize(given) != channels) {
    refuse("{} has {} values, and the images have {}; give one, or one for each", flag,
           given.size(), counted(channels, "channel"));
  }
  const std::vector<double>& fallback = of_model.empty() ? of_data : of_model;
  const std::vector<double>& values = given.empty() ? fallback : given;
  if (std::ssize(values) == channels) return values;
  double sum = 0;
  for (const double value : values) sum += value;
  std::vector<double> repeated(channels, sum / static_cast<double>(values.size()));
  return repeated;
}

void open_weights(Workload& work) {
  if (work.job.init.empty()) work.job.init = work.model.weights.string();
  if (is_folder(work.job.init)) work.job.init = Path(work.job.init) / kWeightsFile;
  if (!work.job.init.empty()) {
    work.weights = std::make_shared<WeightFile>(work.job.init, work.model.architecture);
  } else if (is_folder(work.job.model) && !named_model(work.job.model)) {
    work.notices.push_back(work.job.model +
                           " has no model.safetensors, so the weights start random");
  }
}

void settle_preprocessing(Workload& work, const Shape& input, bool sizes_vary) {
  Job& job = work.job;
  const Resizing usual =
      work.model.resizing.value_or(Resizing{sizes_vary ? std::optional(0.875) : std::nullopt});
  const double crop_pct = job.crop_pct.value_or(usual.crop_pct.value_or(0));
  const Interpolation interpolation = job.interpolation.value_or(usual.interpolation);
  job.crop_pct = crop_pct;
  job.interpolation = interpolation;
  work.preprocessing = {input,
                        {crop_pct > 0 ? std::optional(crop_pct) : std::nullopt, interpolation},
                        !work.model.config.empty(),
                        job.augment};
}

/// Opens the data, and settles the shape of an image and the number of classes.
int open_images(Workload& work) {
  Job& job = work.job;
  const ModelSpec& model = work.model;
  const std::optional<int> size = either(job.image_size, model.image_size);
  const std::optional<int> channels =
      either(job.in_chans, work.weights ? work.weights->channels() : model.channels);
  const std::optional<int> known_classes =
      either(job.num_classes, work.weights ? work.weights->classes() : std::nullopt);

  const int64_t usual_size = size.value_or(model.usual_image_size);
  Data& data = work.data;
  data = open_data(job, {1, usual_size, usual_size, channels.value_or(3), DType::U8},
                   known_classes.value_or(model.usual_classes));
  work.notices.insert(work.notices.end(), data.notices.begin(), data.notices.end());

  Shape image = data.train->shape();
  const bool sizes_vary = image.h == 0;
  if (size || sizes_vary) image.h = image.w = usual_size;
  if (channels) image.c = *channels;
  for (const DatasetPtr& split : {data.train, data.eval}) {
    if (split) require_convertible(split->shape().c, image.c);
  }
  settle_preprocessing(work, image, sizes_vary);
  if (image.rows() * std::min(job.grain, job.batch_size) > kMostPixelsInGrain) {
    refuse("a grain would have over 2^32 pixels; lower --grain or --image-size");
  }

  const int classes = job.num_classes.value_or(data.classes);
  if (classes < data.classes) {
    refuse("--num-classes {} is too few for data with labels up to {}; use {} or more", classes,
           data.classes - 1, data.classes);
  }
  job.num_classes = classes;
  job.in_chans = static_cast<int>(image.c);
  if (image.h == image.w) job.image_size = static_cast<int>(image.h);
  job.mean = by_channel("--mean", job.mean, model.mean, data.mean, image.c);
  job.stddev = by_channel("--std", job.stddev, model.stddev, data.stddev, image.c);
  return classes;
}

std::shared_ptr<const Network> network_of(const Workload& work, const Job& job) {
  return std::make_shared<Network>(build_classifier(
      work.model.architecture, work.preprocessing.input, Normalize(job.mean, job.stddev),
      job.num_classes.value_or(1), graph_options(job)));
}

/// Reads all of the data and the weights, to fingerprint them.
std::string job_json(const Workload& work) {
  const Data& data = work.data;
  Job fields = work.job;
  fields.train_samples = data.train->size();
  fields.eval_samples = data.eval ? std::optional(data.eval->size()) : std::nullopt;
  std::string architecture = describe(work.model.architecture);
  std::string train = format_digest(data.train->fingerprint());
  std::string eval = data.eval ? format_digest(data.eval->fingerprint()) : "";
  std::string init = work.weights ? format_digest(work.weights->fingerprint()) : "";

  Options options = job_options(fields);
  std::erase_if(options, [](const Option& option) {
    return option.name == "epochs" || option.name == "warmup-epochs";
  });
  options.push_back(option("model-fingerprint", architecture, words(""), ""));
  options.push_back(option("data-fingerprint", train, words(""), ""));
  options.push_back(option("eval-data-fingerprint", eval, words(""), ""));
  options.push_back(option("init-fingerprint", init, words(""), ""));
  return to_json(options);
}

}  // namespace

GraphOptions graph_options(const Job& job) {
  GraphOptions options{
      job.max_tp,    DType::F32,   job.precision == Precision::Tf32, job.dropout.value_or(0),
      job.drop_path, job.smoothing};
  if (job.precision == Precision::Bf16) options.type = DType::BF16;
  if (job.precision == Precision::Fp16) options.type = DType::F16;
  return options;
}

Workload prepare_workload(const Job& job) {
  validate(job);
  if (job.data.empty()) refuse("no data is given; add --data fashion-mnist, synthetic or a path");
  Workload work;
  work.job = job;
  work.model = find_model(job.model);
  work.job.dropout = job.dropout.value_or(work.model.dropout);
  open_weights(work);
  const int classes = open_images(work);
  work.network = network_of(work, work.job);
  if (work.weights) {
    work.weights->require_match(*work.network);
    if (work.weights->classes() != classes) {
      work.notices.push_back(fmt::format("{} has no classifier for {}, so a new one starts random",
                                         work.job.init, counted(classes, "class")));
    }
  }

  work.steps = job.steps.value_or(job.epochs.value_or(1) * work.sampler().steps_per_epoch());
  work.job.steps = work.steps;
  work.job.epochs.reset();
  work.job.epoch_steps = work.sampler().steps_per_epoch();
  settle_defaults(work.job);

  const char* remedy = "raise --grain, --batch-size or --image-size";
  for (const int samples : work.training_sizes()) {
    require_enough_values(*work.network, work.training_batch(samples).grains.back(), remedy);
    remedy = "that grain is in the epoch's short last batch, so add --drop-last";
  }
  work.json = job_json(work);
  return work;
}

std::shared_ptr<const Network> recut_network(const Workload& work, const Job& job) {
  std::shared_ptr<const Network> network =
      job.max_tp == work.job.max_tp ? work.network : network_of(work, job);
  for (const int samples : work.training_sizes())
    require_enough_values(*network, Batch::for_training(samples, job.grain).grains.back(),
                          "raise --grain");
  return network;
}

}  // namespace isotrain
