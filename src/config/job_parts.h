#pragma once

#include <algorithm>
#include <array>
#include <string_view>

// A job's flags by what they need, for a program that brings its own model or data.

namespace isotrain {

/// They change how a model that --model names is built.
inline constexpr std::array kModelFlags{"dropout", "drop-path", "bce-loss", "zero-init-last",
                                        "packed-qkv"};
/// They draw on the device, between the samples and the model.
inline constexpr std::array kMixingFlags{"mixup", "cutmix", "mixup-prob", "mixup-switch-prob",
                                         "reprob"};
/// They say which images are read, and what is made of them.
inline constexpr std::array kImageFlags{"model",
                                        "init",
                                        "data",
                                        "eval-data",
                                        "val-fraction",
                                        "subset",
                                        "input-rules",
                                        "num-classes",
                                        "image-size",
                                        "eval-image-size",
                                        "in-chans",
                                        "mean",
                                        "std",
                                        "crop-pct",
                                        "crop-mode",
                                        "interpolation",
                                        "exif-orientation",
                                        "augment",
                                        "aa",
                                        "color-jitter",
                                        "aug-repeats",
                                        "no-shuffle",
                                        "path-column",
                                        "label-column",
                                        "split-column",
                                        "image-root",
                                        "label-separator"};
/// They say how long an epoch is.
inline constexpr std::array kEpochFlags{"train-samples", "eval-samples", "drop-last"};
/// They count in epochs.
inline constexpr std::array kFlagsInEpochs{"epochs",         "warmup-epochs",
                                           "sched-epochs",   "sched-halve-at",
                                           "sched-by-epoch", "thor-damping-decay"};

template <class... Lists>
bool is_among(std::string_view flag, const Lists&... lists) {
  return ((std::ranges::count(lists, flag) > 0) || ...);
}

}  // namespace isotrain
