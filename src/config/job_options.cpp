#include <algorithm>
#include <cmath>
#include <limits>

#include "config/cli/option.h"
#include "config/job.h"
#include "config/rand_augment.h"

namespace isotrain {
namespace {

constexpr int64_t kMostSteps = int64_t{1} << 40;
constexpr int kLargestBatch = 1 << 24;

Option with_rival(Option option, std::string rival) {
  option.rival = std::move(rival);
  return option;
}

Syntax<double> power_of_two() {
  const Syntax<double> syntax = real({1, kLargestLossScale});
  return {"N",
          [parse = syntax.parse](std::string_view text) {
            const double scale = parse(text);
            const double below = std::exp2(std::ilogb(scale));
            if (scale != below)
              refuse("expected a power of two, which scales without rounding, such as {:.0f}",
                     below);
            return scale;
          },
          syntax.write};
}

Syntax<double> fixed_or_dynamic() {
  const Syntax<double> fixed = power_of_two();
  return {"dynamic|N",
          [fixed](std::string_view text) {
            if (to_lower(trim(text)) == "dynamic") return kDynamicLossScale;
            try {
              return fixed.parse(text);
            } catch (const InputError& error) {
              refuse("{}, or dynamic", error.what());
            }
          },
          [fixed](const double& scale, OptionJson& json) {
            scale == kDynamicLossScale ? write_text("dynamic", json) : fixed.write(scale, json);
          }};
}

Syntax<std::string> policy() {
  return {"POLICY",
          [](std::string_view text) {
            std::string name = to_lower(trim(text));
            if (name != "none") parse_rand_augment(name);
            return name;
          },
          words("").write};
}

Options model_options(Job& job, const std::string& models) {
  return {
      option("model", job.model, words("M"), models + ", or a Hugging Face config.json or folder")
          .with(kOfImages),
      option("init", job.init, words("FILE"),
             "starting weights: safetensors, a model's folder, or a checkpoint")
          .with(kOfImages),
      option("zero-init-last", job.zero_init_last, on_off(),
             "start the last BatchNorm of each block of a ResNet with a scale of 0, as timm does")
          .with(kShapesModel | kCostsNothing),
      option("seq-len", job.seq_len, integer(1, kMostTokens),
             "the tokens of a decoder's sequences (the model's own, up to 2048)")
          .with(kShapesModel),
      option("data", job.data, words("D"),
             "fashion-mnist, fashion-mnist-sample, synthetic, or the path of CIFAR, an image "
             "folder, tar shards, a CSV list, an HDF5 file or IDX files")
          .with(kOfImages),
      with_rival(option("eval-data", job.eval_data, words("D"),
                        "evaluate on this data; under --steps 0 it needs no --data")
                     .with(kOfImages),
                 "val-fraction"),
      with_rival(option("val-fraction", job.val_fraction, real({0, 1, true, true}),
                        "hold out this share of the training data and evaluate on it")
                     .with(kOfImages),
                 "eval-data"),
      option("train-samples", job.train_samples, long_integer(1, kMostSamples),
             "use only N training samples; the size of synthetic data (10 batches)")
          .with(kSizesEpoch),
      option("eval-samples", job.eval_samples, long_integer(1, kMostSamples),
             "use only N test samples; the size of synthetic data (1 batch)")
          .with(kSizesEpoch),
      option("subset", job.subset, one_of<SubsetChoice>({"first", "spread"}),
             "which samples --train-samples and --eval-samples take: the first, or evenly from all "
             "classes (first, unless "
             "the data is sorted by class)")
          .with(kOfImages | kCostsNothing),
      option("sorted-classes", job.sorted_classes, on_off(),
             "give the classifier's outputs to the data's classes as those sort, without matching "
             "their names or numbers")
          .with(kOfImages | kCostsNothing),
      option("num-classes", job.num_classes, integer(1, kMostClasses),
             "outputs of the classifier (from the data)")
          .with(kOfImages),
  };
}

Syntax<std::string> label_separator() {
  return {"C|space|none",
          [](std::string_view text) {
            const std::string word = to_lower(text);
            if (word == " " || word == "space") return std::string("space");
            if (word.size() != 1 && word != "none") refuse("expected one character, space or none");
            return word == "none" ? word : std::string(text);
          },
          words("").write};
}

Options list_options(ListFormat& list) {
  return {
      option("path-column", list.path_column, words("NAME|N"),
             "the column with the images' paths, counted from 1 (the one that names files)")
          .with(kOfImages),
      option("label-column", list.label_column, words("NAME|N"),
             "the column with the labels (by its name, or the only other)")
          .with(kOfImages),
      option("split-column", list.split_column, words("NAME|N|none"),
             "the column that says train, val or test (by its name or its cells)")
          .with(kOfImages),
      option("image-root", list.image_root, words("DIR"),
             "where the paths start (the list's folder, or the folder beside it with the images)")
          .with(kOfImages),
      option("label-separator", list.label_separator, label_separator(),
             "the separator between several labels (by the cells)")
          .with(kOfImages),
  };
}

Options image_options(Job& job) {
  return {
      option("image-size", job.image_size, integer(1, kLargestImageSize),
             "the side to which images are resized (from the model, else from the data)")
          .with(kOfImages),
      option("eval-image-size", job.eval_image_size, integer(1, kLargestImageSize),
             "the image size in evaluations and exports, for a model without position embeddings "
             "(--image-size)")
          .with(kOfImages),
      option("in-chans", job.in_chans, integer(1, kMostChannels),
             "channels of an image (from the model, else from the data)")
          .with(kOfImages),
      option("mean", job.mean, list_of(real({})),
             "subtracted from pixels in [0, 1] (from the model's folder, else the data's own)")
          .with(kOfImages | kCostsNothing),
      option("std", job.stddev, list_of(real(kPositive)),
             "divides the pixels after --mean is subtracted (same default sources)")
          .with(kOfImages | kCostsNothing),
      option("crop-pct", job.crop_pct, real({0, 1}),
             "share of the shorter side that the centre crop keeps; 0 stretches (the model's own, "
             "else 0.875 for an image folder and 0 for other data)")
          .with(kOfImages | kCostsNothing),
      option("interpolation", job.interpolation, one_of<Interpolation>({"bilinear", "bicubic"}),
             "the filter for resizing (the model's own, else bilinear)")
          .with(kOfImages | kCostsNothing),
      option("crop-mode", job.crop_mode, one_of<CropMode>({"center", "squash"}),
             "squash stretches to a square before the crop (the model's own, else center)")
          .with(kOfImages | kCostsNothing),
      option("exif-orientation", job.exif_orientation, one_of<Orientation>({"ignore", "apply"}),
             "whether to rotate photos as their EXIF data says (apply under a transformers model, "
             "else ignore)")
          .with(kOfImages | kCostsNothing),
  };
}

Options augmentation_options(Job& job) {
  constexpr Interval kProbability{0, 1};
  return {
      option("augment", job.augment, one_of<Augmentation>({"none", "crop-flip", "imagenet"}),
             "random crops and flips of training images (none)")
          .with(kOfImages | kCostsNothing),
      option("aa", job.aa, policy(),
             "a RandAugment policy, applied after --augment: rand-m9-mstd0.5-inc1 (none)")
          .with(kOfImages),
      option("color-jitter", job.color_jitter, real({0, 10}),
             "the strength of random changes to brightness, contrast and saturation; --aa replaces "
             "them (0)")
          .with(kOfImages),
      option("reprob", job.reprob, real(kProbability), "the probability of random erasing (0)")
          .with(kMixesSamples),
      option("mixup", job.mixup, real({0, 1e3}),
             "the alpha of mixup, which mixes each grain with its own reverse (0)")
          .with(kMixesSamples),
      option("cutmix", job.cutmix, real({0, 1e3}), "the alpha of CutMix (0)").with(kMixesSamples),
      option("mixup-prob", job.mixup_prob, real(kProbability),
             "the probability that a grain is mixed (1)")
          .with(kMixesSamples | kCostsNothing),
      option("mixup-switch-prob", job.mixup_switch_prob, real(kProbability),
             "the probability of CutMix in place of mixup, if both are on (0.5)")
          .with(kMixesSamples | kCostsNothing),
      option("aug-repeats", job.aug_repeats, integer(0, 1 << 10),
             "repeated augmentation: an epoch takes fewer samples, each so many times (1)")
          .with(kOfImages | kCostsNothing),
  };
}

Options batch_options(Job& job) {
  return {
      option("no-shuffle", job.no_shuffle, on_off(), "keep the order of the file")
          .with(kOfImages | kCostsNothing),
      option("drop-last", job.drop_last, on_off(), "leave out an epoch's short last batch")
          .with(kSizesEpoch),
      option("batch-size", job.batch_size, integer(1, kLargestBatch),
             "the global batch, over all ranks (128)"),
      option("grain", job.grain, integer(1, kLargestBatch),
             "samples in the smallest microbatch; BatchNorm normalizes over one grain (32)"),
      option("max-tp", job.max_tp, integer(1, kLargestMaxTp),
             "slices that a layer is cut into, and so the largest --tp (2)"),
      with_rival(option("epochs", job.epochs, long_integer(0, 1 << 20), "passes over the data (1)")
                     .with(kCountsEpochs),
                 "steps"),
      with_rival(
          option(
              "steps", job.steps, long_integer(0, kMostSteps),
              "the length of the run in steps, in place of --epochs; 0 only evaluates or exports"),
          "epochs"),
      option("seed", job.seed, long_integer(0, std::numeric_limits<int64_t>::max()),
             "the seed of the starting weights, the shuffle, augmentation and dropout (0)")
          .with(kCostsNothing),
  };
}

Options arithmetic_options(Job& job) {
  return {
      option("precision", job.precision,
             one_of<Precision>({kPrecisionNames.begin(), kPrecisionNames.end()}),
             "the type of activations and GEMMs; master weights stay fp32 (fp32)"),
      option("loss-scale", job.loss_scale, fixed_or_dynamic(),
             "loss scaling (dynamic in fp16, else 1)")
          .with(kCostsNothing),
      option("initial-loss-scale", job.initial_loss_scale, power_of_two(),
             "where a dynamic scale starts (65536)")
          .with(kCostsNothing),
      option("sums", job.sums, one_of<Sums>({"exact", "float"}),
             "exact adds gradients in 64-bit fixed point; float adds them in fp32, so that the "
             "result depends on the layout (exact)"),
  };
}

Options optimizer_options(Job& job) {
  std::vector<std::string> names(kOptimizerSpecs.size());
  std::ranges::transform(kOptimizerSpecs, names.begin(), &OptimizerSpec::name);
  return {
      option("opt", job.opt, one_of<Optimizer>(names), "the optimizer (sgd)"),
      option("lr", job.lr, real(kNotNegative),
             "the learning rate (0.1; 1e-3 for adam, adamw and lamb; 0.02 for muon)")
          .with(kCostsNothing),
      option("momentum", job.momentum, real(kBelowOne),
             "the momentum of sgd and lars (0), thor (0.9) and muon (0.95)"),
      option("nesterov", job.nesterov, on_off(), "use Nesterov's momentum").with(kCostsNothing),
      option("weight-decay", job.weight_decay, real(kNotNegative),
             "added to the gradient; adamw, lamb and muon take it off the weights (0)"),
      option("no-decay-norm-bias", job.no_decay_norm_bias, on_off(),
             "exempt the norms' weights and the biases from weight decay")
          .with(kCostsNothing),
      option("betas", job.betas, list_of(real(kBelowOne)),
             "the betas of adam, adamw and lamb (0.9,0.999), and muon's vectors (0.9,0.95)")
          .with(kCostsNothing),
      option("eps", job.eps, real({.low = 1e-30}),
             "the epsilon of adam and adamw (1e-8), lamb (1e-6) and muon (1e-7)")
          .with(kCostsNothing),
      option("lars-trust", job.lars_trust, real(kPositive), "the coefficient of LARS (0.001)")
          .with(kCostsNothing),
      option("lars-eps", job.lars_eps, real(kNotNegative),
             "the epsilon in the divisor of LARS (1e-8)")
          .with(kCostsNothing),
      option("packed-qkv", job.packed_qkv, on_off(),
             "let lars, lamb and muon treat the query, key and value of a transformers ViT as one "
             "matrix, as timm's has them")
          .with(kShapesModel),
      option("thor-damping", job.thor_damping, real({.low = 1e-12}),
             "THOR's damping at the start (0.03)")
          .with(kCostsNothing),
      option("thor-damping-decay", job.thor_damping_decay, real({0, 1, true}),
             "the factor by which that damping decays in ten epochs (0.87)")
          .with(kCountsEpochs | kCostsNothing),
      option("thor-frequency", job.thor_frequency, long_integer(1, kMostSteps),
             "updates between refreshes of the inverses (a sixth of an epoch)"),
      option("thor-stop", job.thor_stop, on_off(),
             "never again refresh a layer whose trace has settled")
          .with(kCostsNothing),
  };
}

Options group_options(Job& job) {
  return {
      option("freeze", job.freeze, globs(),
             "weights that stay as they are, by their exported names: 'blocks.[0-5].*'"),
      option("no-decay", job.no_decay, globs(),
             "weights that get no weight decay: cls_token,pos_embed")
          .with(kCostsNothing),
      option("layer-decay", job.layer_decay, real({0, 1, true}),
             "each layer's learning rate over that of the layer above it (1)"),
  };
}

Options rate_options(Job& job) {
  return {
      option("sched", job.sched,
             one_of<RateSchedule>({"constant", "cosine", "linear", "poly", "step", "thor"}),
             "the learning rate schedule (constant)")
          .with(kCostsNothing),
      with_rival(option("warmup-steps", job.warmup_steps, long_integer(0, kMostSteps),
                        "steps over which the learning rate rises linearly (0)")
                     .with(kCostsNothing),
                 "warmup-epochs"),
      with_rival(option("warmup-epochs", job.warmup_epochs, real({0, 1 << 20}),
                        "the same, counted in epochs")
                     .with(kCountsEpochs | kCostsNothing),
                 "warmup-steps"),
      option("warmup-lr", job.warmup_lr, real(kNotNegative),
             "the first step's rate in a warm-up (0: --lr over the warm-up's steps)")
          .with(kCostsNothing),
      option("sched-by-epoch", job.sched_by_epoch, on_off(),
             "as in timm: change the rate only between epochs, and count the decay from the first")
          .with(kCountsEpochs | kCostsNothing),
      option("min-lr", job.min_lr, real(kNotNegative), "the least learning rate of a schedule (0)")
          .with(kCostsNothing),
      option("sched-power", job.sched_power, real(kPositive),
             "the exponent of poly (2) and thor (6)")
          .with(kCostsNothing),
      option("sched-milestones", job.sched_milestones, list_of(real({0, 1})),
             "where the step schedule drops, as shares of the run after the warm-up (0.3,0.6,0.8)")
          .with(kCostsNothing),
      option("sched-factor", job.sched_factor, real(kPositive),
             "the factor of each drop of the step schedule (0.1)")
          .with(kCostsNothing),
      option("sched-epochs", job.sched_epochs, real(kPositive),
             "for thor: the epoch at which the learning rate would reach 0 (70)")
          .with(kCountsEpochs | kCostsNothing),
      option("sched-halve-at", job.sched_halve_at, list_of(real(kNotNegative)),
             "for thor: the epochs at which the learning rate is halved (39,40)")
          .with(kCountsEpochs | kCostsNothing),
  };
}

Options regularization_options(Job& job) {
  return {
      option("smoothing", job.smoothing, real(kBelowOne), "label smoothing, in training (0)")
          .with(kCostsNothing),
      option("bce-loss", job.bce_loss, on_off(),
             "binary cross-entropy, which allows several labels")
          .with(kShapesModel),
      option("bce-target-thresh", job.bce_target_thresh, real(kBelowOne),
             "in training, a target above this counts as 1, and any other as 0")
          .with(kCostsNothing),
      option("model-ema-decay", job.model_ema_decay, real(kBelowOne),
             "keep a moving average of the weights, which is evaluated and exported too (0: none)"),
      option("clip-grad", job.clip_grad, real(kPositive),
             "gradient clipping: the largest global L2 norm (no limit)"),
      option("dropout", job.dropout, real(kBelowOne),
             "the probability of dropping an activation (0, or a Hugging Face model's own)")
          .with(kShapesModel),
      option("drop-path", job.drop_path, real(kBelowOne),
             "stochastic depth of the deepest residual branch (0)")
          .with(kShapesModel),
  };
}

}  // namespace

Options job_options(Job& job, const std::string& models) {
  return by_topic({{"Model and data", model_options(job, models)},
                   {"CSV lists", list_options(job.list)},
                   {"Images", image_options(job)},
                   {"Augmentation", augmentation_options(job)},
                   {"Batches and length", batch_options(job)},
                   {"Arithmetic", arithmetic_options(job)},
                   {"Optimizer", optimizer_options(job)},
                   {"Parameter groups", group_options(job)},
                   {"Learning rate", rate_options(job)},
                   {"Regularization", regularization_options(job)}});
}

Options recorded_options(Job& job) {
  Options options = job_options(job);
  options.push_back(
      option("input-rules", job.input_rules, integer(kFirstInputRules, kLatestInputRules), ""));
  return options;
}

}  // namespace isotrain
