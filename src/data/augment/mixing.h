#pragma once

#include "config/job.h"
#include "ir/ops/mix.h"

namespace isotrain {

/// The share of a grain's samples that is their own, and how they take the rest.
struct GrainMixing {
  double own_share = 1;
  std::optional<Mixing::Box> cut = {};  ///< CutMix's; without it they are blended
};

/// CutMix's box about a centre, and the share that it really leaves.
GrainMixing cut_around(const Shape& image, double own_share, int row, int column);

/// Draws the mixup or CutMix of the grain that starts at `first_position` of a step's batch.
GrainMixing draw_mixing(const Job& job, const Shape& image, int64_t step, int first_position);

/// A grain's mixing, with the box that is erased from one sample.
Mixing mixing_of(const GrainMixing& grain, const Job& job, const Shape& image, int64_t step,
                 int position);

}  // namespace isotrain
