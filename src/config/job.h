#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "config/optimizers.h"
#include "config/resizing.h"

namespace isotrain {

/// How many threads of a rank prepare its images, if it has the cores.
inline constexpr int kUsualLoaderThreads = 8;
inline constexpr double kUsualCheckpointSeconds = 600;

struct Option;

enum class Precision : std::uint8_t { Fp32, Tf32, Bf16, Fp16 };
inline constexpr std::array kPrecisionNames{"fp32", "tf32", "bf16", "fp16"};
inline const char* to_string(Precision precision) {
  return kPrecisionNames.at(static_cast<size_t>(precision));
}
enum class RateSchedule : std::uint8_t { Constant, Cosine, Linear, Poly, Step, Thor };
enum class Augmentation : std::uint8_t { None, CropFlip, ImageNet };
enum class SubsetChoice : std::uint8_t { First, Spread };
enum class Orientation : std::uint8_t { Ignore, Apply };
enum class Sums : std::uint8_t { Exact, Float };

/// A smaller share would have images blown up before they are cropped.
inline constexpr double kLeastCrop = 0.1;
inline constexpr double kUsualCrop = 0.875;
inline constexpr int kLargestMaxTp = 64;
inline constexpr int kLargestImageSize = 4096;
inline constexpr std::int64_t kMostSamples = std::int64_t{1} << 30;
inline constexpr int kMostTokens = 1 << 24;
inline constexpr int kMostChannels = 64;
inline constexpr int kMostClasses = 1 << 20;
inline constexpr double kLargestLossScale = 0x1p40;
inline constexpr double kUsualInitialLossScale = 65536;
inline constexpr double kDynamicLossScale = 0;

/// How each release read data and the descriptions of models, which its checkpoints rely on: 0.2,
/// 0.3, and those since.
inline constexpr int kFirstInputRules = 1;
inline constexpr int kSecondInputRules = 2;
inline constexpr int kLatestInputRules = 3;

/// How to read a CSV list, where it does not make that plain. A column is a name, or a number
/// from 1.
struct ListFormat {
  std::string path_column, label_column, split_column;
  std::string image_root;
  std::string label_separator;  ///< one character, "space" or "none"

  bool operator==(const ListFormat&) const = default;
};

/// Everything that decides the result of a run. What is unset follows from the model and the data.
struct Job {
  std::string model;
  std::string init;
  std::optional<bool> zero_init_last;

  std::string data;
  std::string eval_data;
  ListFormat list;
  std::optional<double> val_fraction;
  std::optional<std::int64_t> train_samples;
  std::optional<std::int64_t> eval_samples;
  std::optional<SubsetChoice> subset;
  /// No flag sets it. A run that is resumed or audited has that of the release that began it.
  int input_rules = kLatestInputRules;
  std::optional<bool> sorted_classes;
  std::optional<int> num_classes;
  std::optional<int> image_size;
  std::optional<int> eval_image_size;
  std::optional<int> in_chans;
  std::optional<int> seq_len;
  std::vector<double> mean;
  std::vector<double> stddev;
  std::optional<double> crop_pct;  ///< 0 stretches
  std::optional<Interpolation> interpolation;
  std::optional<CropMode> crop_mode;
  std::optional<Orientation> exif_orientation;
  Augmentation augment = Augmentation::None;
  std::optional<std::string> aa;
  std::optional<double> color_jitter;
  std::optional<double> reprob;
  std::optional<double> mixup;
  std::optional<double> cutmix;
  std::optional<double> mixup_prob;
  std::optional<double> mixup_switch_prob;
  std::optional<int> aug_repeats;
  bool no_shuffle = false;
  bool drop_last = false;

  int batch_size = 128;
  int grain = 32;
  int max_tp = 2;
  std::optional<std::int64_t> epochs;
  std::optional<std::int64_t> steps;
  std::int64_t seed = 0;
  Precision precision = Precision::Fp32;
  std::optional<double> loss_scale;  ///< or `kDynamicLossScale`
  std::optional<double> initial_loss_scale;
  Sums sums = Sums::Exact;

  Optimizer opt = {};
  std::optional<double> lr;
  std::optional<double> momentum;
  bool nesterov = false;
  double weight_decay = 0;
  bool no_decay_norm_bias = false;
  std::vector<std::string> no_decay;  ///< globs over exported names
  std::vector<std::string> freeze;
  std::optional<double> layer_decay;
  std::vector<double> betas;
  std::optional<double> eps;
  double lars_trust = 1e-3;
  double lars_eps = 1e-8;
  double thor_damping = 0.03;
  double thor_damping_decay = 0.87;
  std::optional<std::int64_t> thor_frequency;
  bool thor_stop = false;
  std::optional<bool> packed_qkv;

  RateSchedule sched = RateSchedule::Constant;
  std::optional<std::int64_t> warmup_steps;
  std::optional<double> warmup_epochs;
  std::optional<double> warmup_lr;
  std::optional<bool> sched_by_epoch;
  double min_lr = 0;
  std::optional<double> sched_power;
  std::vector<double> sched_milestones = {0.3, 0.6, 0.8};
  double sched_factor = 0.1;
  double sched_epochs = 70;
  std::vector<double> sched_halve_at = {39, 40};

  double smoothing = 0;
  std::optional<bool> bce_loss;
  std::optional<double> bce_target_thresh;
  std::optional<double> model_ema_decay;
  std::optional<double> clip_grad;
  std::optional<double> dropout;
  double drop_path = 0;

  /// It follows from the data, and is 0 without any.
  std::int64_t epoch_steps = 0;

  bool has_data() const { return !data.empty() || !eval_data.empty(); }
  bool has_first_rules() const { return input_rules == kFirstInputRules; }
  bool has_latest_rules() const { return input_rules == kLatestInputRules; }
  bool scales_dynamically() const {
    return loss_scale ? *loss_scale == kDynamicLossScale : precision == Precision::Fp16;
  }
  bool mixes() const { return mixup > 0 || cutmix > 0; }
  bool has_binary_loss() const { return bce_loss.value_or(false); }
  std::vector<double> base_betas() const {
    return betas.empty() ? std::vector{0.9, spec_of(opt).beta2} : betas;
  }
  double base_rate() const { return lr.value_or(spec_of(opt).lr); }
  double base_momentum() const { return momentum.value_or(spec_of(opt).momentum.value_or(0)); }
  double base_eps() const { return eps.value_or(spec_of(opt).eps); }
};

/// The table of a job's fields. `models` lists the built-in ones, for the help text.
std::vector<Option> job_options(Job& job, const std::string& models = "a name");

/// Those, and what else a log records of a job.
std::vector<Option> recorded_options(Job& job);

/// Whether the weights' moving average stands for the model after so many updates: if at most 1% of
/// it is still the weights after the first.
bool average_is_result(const Job& job, std::int64_t updates);

/// What its fields say, with the plainest choice for each that is unset.
Resizing resizing_of(const Job& job);

/// Refuses fields that contradict each other.
void validate(const Job& job);
/// The part of that which a data loader needs.
void validate_inputs(const Job& job);

/// Spells out what is unset, so that a default and its value compare equal in logs.
void settle_defaults(Job& job);

}  // namespace isotrain
