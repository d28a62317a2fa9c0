#include "config/job.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/errors.h"
#include "base/integers.h"
#include "base/numerics/elementary.h"

namespace isotrain {

Resizing resizing_of(const Job& job) {
  return {job.crop_pct > 0 ? job.crop_pct : std::nullopt,
          job.interpolation.value_or(Interpolation::Bilinear),
          job.crop_mode.value_or(CropMode::Center)};
}

bool average_is_result(const Job& job, int64_t updates) {
  constexpr double kMostOfStart = 0.01;
  const double decay = job.model_ema_decay.value_or(0);
  if (decay == 0) return false;
  return !job.has_latest_rules() ||
         (updates > 1 && portable::pow(decay, static_cast<double>(updates - 1)) <= kMostOfStart);
}

void validate_inputs(const Job& job) {
  if (job.crop_pct > 0 && job.crop_pct < kLeastCrop) {
    refuse("--crop-pct {} keeps too little; use 0.1 to 1, or 0 to stretch",
           job.crop_pct.value_or(0));
  }
}

void validate(const Job& job) {
  if (job.model.empty()) refuse("no model is given; add one, such as --model resnet20");
  const auto max_tp = static_cast<unsigned>(job.max_tp);
  if (!std::has_single_bit(max_tp)) {
    refuse("--max-tp {} is not a power of two; use {} or {}", max_tp, std::bit_floor(max_tp),
           std::bit_ceil(max_tp));
  }
  if (job.initial_loss_scale && !job.scales_dynamically()) {
    refuse(
        "--initial-loss-scale is for a dynamic scale; add --precision fp16 or --loss-scale "
        "dynamic, or use --loss-scale N");
  }
  if (job.base_betas().size() != 2) refuse("--betas takes two numbers, such as --betas 0.9,0.999");
  if (!spec_of(job.opt).momentum && job.base_momentum() != 0) {
    refuse("--momentum does not apply to {}, whose own is the first of --betas",
           spec_of(job.opt).name);
  }
  if (job.nesterov && job.base_momentum() == 0) {
    refuse("--nesterov needs a momentum; add --momentum 0.9, with --opt sgd, lars, thor or muon");
  }
  validate_inputs(job);
  if (job.bce_target_thresh && !job.bce_loss)
    refuse("--bce-target-thresh is for binary cross-entropy; add --bce-loss");
  if ((job.mixup_prob || job.mixup_switch_prob) && !job.mixup && !job.cutmix)
    refuse("--mixup-prob and --mixup-switch-prob need --mixup or --cutmix");
  if (job.min_lr > job.base_rate()) {
    refuse("--min-lr {} is above the learning rate {}; lower it or raise --lr", job.min_lr,
           job.base_rate());
  }
}

void settle_defaults(Job& job) {
  job.lr = job.base_rate();
  job.momentum = job.base_momentum();
  job.eps = job.base_eps();
  job.betas = job.base_betas();
  // What is off is unset, as in the logs of releases without it.
  for (std::optional<double>* amount :
       {&job.color_jitter, &job.reprob, &job.mixup, &job.cutmix, &job.model_ema_decay}) {
    if (*amount == 0) amount->reset();
  }
  job.mixup_prob = job.mixes() ? std::optional(job.mixup_prob.value_or(1)) : std::nullopt;
  job.mixup_switch_prob =
      job.mixup && job.cutmix ? std::optional(job.mixup_switch_prob.value_or(0.5)) : std::nullopt;
  for (std::optional<bool>* on :
       {&job.zero_init_last, &job.sched_by_epoch, &job.packed_qkv, &job.sorted_classes}) {
    if (*on == false) on->reset();
  }
  if (job.warmup_lr == 0) job.warmup_lr.reset();
  if (job.aa == "none") job.aa.reset();
  if (job.aug_repeats <= 1) job.aug_repeats.reset();
  if (job.eval_image_size == job.image_size) job.eval_image_size.reset();
  if (!job.has_binary_loss()) {
    job.bce_loss.reset();
    job.bce_target_thresh.reset();
  }
  job.sched_power = job.sched_power.value_or(job.sched == RateSchedule::Thor ? 6 : 2);
  job.warmup_steps = job.warmup_steps.value_or(
      std::llround(job.warmup_epochs.value_or(0) * static_cast<double>(job.epoch_steps)));
  job.warmup_epochs.reset();
  if (spec_of(job.opt).name == "thor")
    job.thor_frequency = job.thor_frequency.value_or(std::max<int64_t>(job.epoch_steps / 6, 1));
  if (job.layer_decay == 1) job.layer_decay.reset();
  job.dropout = job.dropout.value_or(0);
  job.loss_scale = job.scales_dynamically() ? kDynamicLossScale : job.loss_scale.value_or(1);
  if (job.scales_dynamically())
    job.initial_loss_scale = job.initial_loss_scale.value_or(kUsualInitialLossScale);
}

}  // namespace isotrain
