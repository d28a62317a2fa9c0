#pragma once

#include <array>

#include "compiler/target.h"

namespace isotrain {

/// A library that trains transformers over PyTorch, with weights in 16 bits and fused kernels. What
/// it does is read from its source, and experiments/parallel fits its figures.
struct Library {
  const char* name;
  ForeignRules rules = {};
  /// A column-parallel layer sums its input's gradient while it computes its weight's.
  bool overlaps_tp = true;
  /// Under ZeRO 1 it all-reduces the gradients, where a reduce-scatter would do.
  bool all_reduces = false;
  /// A weight's gradient is added to its sum by the GEMM that computes it.
  bool fuses_accumulation = false;
  bool fuses_loss = false;  ///< and so never has the logits in fp32
  bool fuses_softmax = true;
  bool uses_ddp = false;  ///< without ZeRO, and then the sums overlap the backward pass
  int gradient_bytes = 4;

  /// The host's time for a kernel, and for a collective. These are Megatron-DeepSpeed's, and
  /// stand for a library that has no published run which waits for its host.
  double dispatch_us = 44.2;
  double collective_us = 17.2;
  double transfer_us = 300;    ///< what it adds to a message between stages
  double step_ms = 1;          ///< between steps: the batch, the checks for overflow and the log
  double pointwise_share = 1;  ///< of a plain copy's speed, in its memory-bound kernels
  double attention_share = 1;  ///< of the speed of the device's best fused attention
};

enum class LibraryName : uint8_t { MegatronLm, MegatronDeepSpeed, Nanotron, Composer };

inline constexpr std::array kLibraries{
    Library{.name = "megatron-lm",
            .fuses_accumulation = true,
            .transfer_us = 814,
            .step_ms = 63.1,
            .pointwise_share = 0.838},
    Library{.name = "megatron-deepspeed",
            .overlaps_tp = false,
            .all_reduces = true,
            .gradient_bytes = 2,
            .transfer_us = 376,
            .step_ms = 0.737,
            .pointwise_share = 0.618},
    Library{.name = "nanotron",
            .rules = {.cuts_evenly = false},
            .all_reduces = true,
            .uses_ddp = true,
            .dispatch_us = 86,
            .collective_us = 192,
            .transfer_us = 486,
            .step_ms = 29.1,
            .attention_share = 0.432},
    Library{.name = "composer-fsdp",
            .rules = {.reduces_last = false, .recomputes_whole_blocks = false},
            .fuses_loss = true,
            .gradient_bytes = 2,
            .step_ms = 16.8,
            .pointwise_share = 0.361,
            .attention_share = 0.593}};

}  // namespace isotrain
