#include "workload/inputs.h"

#include <fmt/ranges.h>

#include <numeric>

#include "base/errors.h"
#include "base/text.h"
#include "data/open_data.h"
#include "data/resize.h"
#include "data/synthetic.h"
#include "models/file/model_graph.h"
#include "workload/classes.h"
#include "workload/starting_weights.h"

namespace isotrain {
namespace {

constexpr const char* kThePublishers = "its publishers' custom";
constexpr int64_t kImagesLookedAt = 8;

using Moments = std::vector<double>;

std::string shown(Sides size) { return fmt::format("{}x{}", size.height, size.width); }
std::string shown(double crop_pct) { return fmt::format("{:.4g}", crop_pct); }
std::string shown(const Moments& values) { return fmt::format("{:.4g}", fmt::join(values, ",")); }
std::string shown(Interpolation filter) {
  return filter == Interpolation::Bicubic ? "bicubic" : "bilinear";
}
std::string shown(CropMode mode) { return mode == CropMode::Squash ? "squash" : "center"; }
std::string shown(Orientation turn) { return turn == Orientation::Apply ? "apply" : "ignore"; }

template <class Value>
struct Sourced {
  Value value;
  std::string source;
};

/// One for each channel. Nothing for none.
std::optional<Moments> by_channel(const Moments& values, int64_t channels) {
  if (values.empty()) return std::nullopt;
  if (std::ssize(values) == channels) return values;
  return Moments(channels, std::accumulate(values.begin(), values.end(), 0.0) /
                               static_cast<double>(values.size()));
}

class Resolver {
 public:
  explicit Resolver(ResolvedJob& work) : work_(work), job_(work.job), data_(work.data) {
    if (auto of_weights = open_starting_weights(work))
      descriptions_.push_back(std::move(*of_weights));
    descriptions_.push_back({work.model, job_.model});
    work.notices.insert(work.notices.end(), work.model.notices.begin(), work.model.notices.end());
  }

  void settle() {
    if (job_.has_first_rules() && !job_.exif_orientation)
      job_.exif_orientation = Orientation::Ignore;
    const auto orientation =
        choose<Orientation>("--exif-orientation", job_.exif_orientation, &ModelSpec::orientation,
                            {Orientation::Ignore, kTheDefault});
    job_.exif_orientation = orientation.value;
    const Description& first = descriptions_.front();
    const bool inherits_loss =
        !job_.bce_loss && job_.has_latest_rules() && first.spec.problem_type == kMultiLabelProblem;
    if (inherits_loss) job_.bce_loss = true;
    settle_shape();
    if (work_.model.graph && work_.model.graph->has_loss()) return settle_for_simulation();
    settle_resizing();
    settle_moments();
    settle_augmentation();
    if (sizes_vary_ || !job_.has_data())
      record("exif", shown(orientation.value), orientation.source);
    settle_classes(work_, descriptions_);
    if (inherits_loss)
      record("loss", "binary cross-entropy, with a sigmoid for each class", first.source);
    if (!work_.model.untrainable.empty() && job_.has_latest_rules() && job_.steps != 0 &&
        job_.epochs != 0)
      refuse("{} cannot be trained as it stands: {}", job_.model, work_.model.untrainable);
    if (work_.weights && !guesses_.empty() && !job_.has_first_rules()) {
      work_.start_notices.push_back(fmt::format(
          "nothing says how the weights of {} were trained, so this run guesses {}; "
          "give their own by flag, or {}",
          job_.init, join(guesses_, ", "),
          work_.model.graph ? "in the model file" : "their folder with its config.json"));
    }
  }

 private:
  /// A model with a loss of its own is only simulated here, and has neither classes nor
  /// preprocessing.
  void settle_for_simulation() {
    job_.mean.assign(work_.preprocessing.input.c, 0);
    job_.stddev.assign(work_.preprocessing.input.c, 1);
    work_.start_notices.clear();
  }

  /// Whether the weights may be published ones, and it matters how they were trained.
  bool is_of_publisher() const {
    return work_.weights && work_.model.is_published && job_.has_latest_rules() &&
           job_.data != "synthetic";
  }

  void record(const char* name, std::string value, std::string source) {
    work_.settings.push_back({name, std::move(value), std::move(source)});
  }

  /// `of` gives what a description says, if anything.
  template <class Value, class Of>
  Sourced<Value> choose(const char* flag, const std::optional<Value>& given, Of of,
                        const Sourced<Value>& fallback) {
    std::optional<Sourced<Value>> chosen;
    if (given) chosen = {*given, flag};
    for (const Description& description : descriptions_) {
      const std::optional<Value> said = std::invoke(of, description.spec);
      if (!said) continue;
      if (!chosen) chosen = {*said, description.source};
      // A built-in name has only a size, and trained nothing.
      if (shown(*said) != shown(chosen->value) && work_.weights && !job_.has_first_rules() &&
          !named_model(description.source)) {
        work_.start_notices.push_back(fmt::format(
            "{} has {} {}, and this run takes {} from {}", description.source,
            std::string_view(flag).substr(2), shown(*said), shown(chosen->value), chosen->source));
      }
    }
    return chosen ? *chosen : fallback;
  }

  /// For a setting that the weights depend on.
  template <class Value>
  void note_if_guessed(const char* flag, const Sourced<Value>& setting) {
    if (setting.source == kTheData || setting.source == kTheDefault)
      guesses_.push_back(fmt::format("{} {}", flag, shown(setting.value)));
  }

  Sourced<Sides> stated_size() {
    const ModelSpec& model = work_.model;
    const Sourced<Sides> usual{Sides::square(model.usual_image_size), kTheDefault};
    if (job_.image_size)
      return choose<Sides>("--image-size", Sides::square(*job_.image_size), &ModelSpec::image_size,
                           usual);
    if (model.architecture && model.architecture->has_fixed_input_size() && model.image_size)
      return {*model.image_size, job_.model};
    return choose<Sides>("--image-size", std::nullopt, &ModelSpec::image_size, usual);
  }

  void open(const Shape& image) {
    const std::optional<int> of_weights = work_.weights ? work_.weights->classes() : std::nullopt;
    const int classes = job_.num_classes.value_or(of_weights.value_or(work_.model.usual_classes));
    if (job_.has_data()) {
      data_ = open_data(job_, image, classes);
      work_.notices.insert(work_.notices.end(), data_.notices.begin(), data_.notices.end());
      return;
    }
    const bool halves = work_.model.has_usual_mean_of_half;
    data_ = {.train = synthetic_data(job_, image, classes).train,
             .eval = {},
             .classes = classes,
             .mean = halves ? Moments{0.5} : Moments(kImageNetMean.begin(), kImageNetMean.end()),
             .stddev = halves ? Moments{0.5}
                              : Moments(kImageNetDeviation.begin(), kImageNetDeviation.end())};
  }

  void settle_shape() {
    Sourced<Sides> size = stated_size();
    std::optional<int> channels = job_.in_chans;
    if (!channels && work_.weights) channels = work_.weights->channels();
    if (!channels) channels = work_.model.channels;
    if (work_.model.graph && !work_.model.graph->takes_images() &&
        (job_.data != "synthetic" || !job_.eval_data.empty()) && job_.has_data())
      refuse("the input of {} is no image; train it in a Session, or time it on --data synthetic",
             job_.model);
    open({1, size.value.height, size.value.width, channels.value_or(3), DType::U8});

    const Shape stored = data_.train->shape();
    sizes_vary_ = data_.train->is_image_folder();
    if (size.source == kTheDefault && job_.has_data() && !sizes_vary_)
      size = {{static_cast<int>(stored.h), static_cast<int>(stored.w)}, kTheData};
    Shape& image = work_.preprocessing.input;
    image = {1, size.value.height, size.value.width, channels.value_or(stored.c), DType::U8};
    for (const DatasetPtr& split : {data_.train, data_.eval}) {
      if (split) require_convertible(split->shape().c, image.c);
    }
    if (sizes_vary_ && !job_.image_size && !work_.weights) notice_small_images(size.value);
    job_.in_chans = static_cast<int>(image.c);
    for (const auto& [roles, list] : data_.columns) record("columns", roles, list);
    if (image.h == image.w) job_.image_size = static_cast<int>(image.h);
    record("size", fmt::format("{}x{}", shown(size.value), image.c), size.source);
  }

  void notice_small_images(Sides input) {
    int64_t largest = 0;
    for (int64_t i = 0; i < data_.train->size();
         i += ceil_div(data_.train->size(), kImagesLookedAt)) {
      try {
        const Shape shape = data_.train->read(i).shape;
        largest = std::max({largest, shape.h, shape.w});
      } catch (const InputError&) {
        continue;  // it is named when it is needed
      }
      if (2 * largest > input.height) return;
    }
    if (largest == 0) return;
    work_.notices.push_back(fmt::format(
        "images of {0} pixels a side are enlarged to {1}, which is {2} times the work; "
        "--image-size {0} --crop-pct 0 keeps them as they are",
        largest, shown(input), int64_t{input.height} * input.width / (largest * largest)));
  }

  void settle_resizing() {
    const auto part = [](auto of) {
      return [of](const ModelSpec& spec) {
        return spec.resizing ? std::optional(std::invoke(of, *spec.resizing)) : std::nullopt;
      };
    };
    const bool photos = sizes_vary_ || !job_.has_data();
    const auto crop =
        choose<double>("--crop-pct", job_.crop_pct,
                       part([](const Resizing& each) { return each.crop_pct.value_or(0); }),
                       {photos ? kUsualCrop : 0, kTheDefault});
    const auto filter =
        choose<Interpolation>("--interpolation", job_.interpolation, part(&Resizing::interpolation),
                              {Interpolation::Bilinear, kTheDefault});
    const auto mode = choose<CropMode>("--crop-mode", job_.crop_mode, part(&Resizing::crop_mode),
                                       {CropMode::Center, kTheDefault});
    job_.crop_pct = crop.value;
    job_.interpolation = filter.value;
    job_.crop_mode = mode.value;
    if (photos) note_if_guessed("--crop-pct", crop);

    const auto decisive = std::ranges::find_if(
        descriptions_, [](const Description& each) { return each.spec.resizing.has_value(); });
    const ModelSpec& library = decisive == descriptions_.end() ? work_.model : decisive->spec;
    work_.preprocessing = {work_.preprocessing.input, resizing_of(job_), !library.config.empty(),
                           job_.augment};
    const char* of_what =
        mode.value == CropMode::Squash ? " of the stretched image" : " of the shorter side";
    record("crop", crop.value > 0 ? shown(crop.value) + of_what : "none, stretched", crop.source);
    record("filter", shown(filter.value), filter.source);
  }

  void settle_moment(const char* flag, const char* name, Moments& of_job,
                     Moments ModelSpec::* of_model, const Moments& of_data,
                     const Moments& of_publisher) {
    const int64_t channels = work_.preprocessing.input.c;
    if (of_job.size() > 1 && std::ssize(of_job) != channels) {
      refuse("{} has {} values, and the images have {}; give one, or one for each", flag,
             of_job.size(), counted(channels, "channel"));
    }
    const auto chosen = choose<Moments>(
        flag, by_channel(of_job, channels),
        [&](const ModelSpec& spec) { return by_channel(spec.*of_model, channels); },
        is_of_publisher()
            ? Sourced<Moments>{by_channel(of_publisher, channels).value_or(Moments()),
                               kThePublishers}
            : Sourced<Moments>{by_channel(of_data, channels).value_or(Moments()),
                               job_.has_data() && !sizes_vary_ ? kTheData : kTheDefault});
    if (chosen.source == kThePublishers && work_.model.has_usual_mean_of_half &&
        work_.weights->naming() != Naming::Torchvision) {
      refuse(
          "nothing says how the weights of {} want their pixels normalized, and those who publish "
          "this model differ; put their {} beside them, or give --mean and --std: 0.5 for Google's "
          "ViTs, and 0.485,0.456,0.406 and 0.229,0.224,0.225 for DeiT, DINO and MAE",
          job_.init, work_.model.config.empty() ? kConfigFile : kPreprocessorFile);
    }
    of_job = chosen.value;
    note_if_guessed(flag, chosen);
    record(name, shown(chosen.value), chosen.source);
  }

  void settle_moments() {
    settle_moment("--mean", "mean", job_.mean, &ModelSpec::mean, data_.mean,
                  {kImageNetMean.begin(), kImageNetMean.end()});
    settle_moment("--std", "deviation", job_.stddev, &ModelSpec::stddev, data_.stddev,
                  {kImageNetDeviation.begin(), kImageNetDeviation.end()});
  }

  void settle_augmentation() {
    Preprocessing& steps = work_.preprocessing;
    if (job_.aa && job_.aa != "none") steps.policy = parse_rand_augment(*job_.aa);
    steps.jitter = job_.color_jitter.value_or(0);
    if (steps.policy && steps.jitter > 0)
      work_.notices.emplace_back("as in timm, --aa takes the place of --color-jitter");
    if ((steps.policy || steps.jitter > 0) && steps.input.c != 1 && steps.input.c != 3)
      refuse("--aa and --color-jitter need grey or RGB images, and these have {} channels",
             steps.input.c);
    for (size_t i = 0; i < std::min(job_.mean.size(), steps.fill.size()); ++i)
      steps.fill.at(i) =
          static_cast<uint8_t>(std::clamp(std::nearbyint(255 * job_.mean[i]), 0.0, 255.0));
    steps.evaluation_side = job_.eval_image_size;
    if (steps.evaluation_input() != steps.input &&
        work_.model.architecture->has_fixed_input_size()) {
      refuse(
          "the weights of {} depend on the size of its images, so it has no --eval-image-size; "
          "export it, and evaluate that with --steps 0 and --image-size",
          job_.model);
    }
  }

  ResolvedJob& work_;
  Job& job_;
  Data& data_;
  std::vector<Description> descriptions_;  ///< the one that counts most first
  std::vector<std::string> guesses_;
  bool sizes_vary_ = false;
};

}  // namespace

void settle_inputs(ResolvedJob& work) { Resolver(work).settle(); }

}  // namespace isotrain
