#include "data/augment/mixing.h"

#include <algorithm>
#include <cmath>

#include "base/numerics/elementary.h"
#include "data/augment/draws.h"

namespace isotrain {

namespace {

Draws draws_for(Purpose purpose, const Job& job, int64_t step, int position) {
  return Draws({job.seed, purpose, static_cast<uint32_t>(step), static_cast<uint32_t>(position)});
}

/// From 2% to a third of the area, with sides from 3:10 to 10:3 (Zhong et al., 2020).
Mixing::Box erased_box(const Shape& image, Draws& draws) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = static_cast<double>(image.rows()) * draws.between(0.02, 1.0 / 3);
    const double ratio = portable::pow(0.3, draws.between(-1, 1));
    const auto height = static_cast<int>(std::lround(std::sqrt(area * ratio)));
    const auto width = static_cast<int>(std::lround(std::sqrt(area / ratio)));
    if (height >= image.h || width >= image.w) continue;
    const auto top = static_cast<int>(draws.up_to(image.h - height));
    const auto left = static_cast<int>(draws.up_to(image.w - width));
    return {top, top + height, left, left + width};
  }
  return {};
}

}  // namespace

GrainMixing cut_around(const Shape& image, double own_share, int row, int column) {
  const auto extent = [&](int centre, int64_t length) {
    const int half = static_cast<int>(static_cast<double>(length) * std::sqrt(1 - own_share)) / 2;
    return std::pair(std::max(centre - half, 0), std::min(centre + half, static_cast<int>(length)));
  };
  const auto [top, bottom] = extent(row, image.h);
  const auto [left, right] = extent(column, image.w);
  return {1 - (bottom - top) * (right - left) / static_cast<double>(image.rows()),
          Mixing::Box{top, bottom, left, right}};
}

GrainMixing draw_mixing(const Job& job, const Shape& image, int64_t step, int first_position) {
  Draws draws = draws_for(Purpose::Mixing, job, step, first_position);
  if (!job.mixes() || !draws.chance(job.mixup_prob.value_or(1))) return {};
  const bool cuts = job.cutmix && (!job.mixup || draws.chance(job.mixup_switch_prob.value_or(0.5)));
  const double own_share = draws.beta((cuts ? job.cutmix : job.mixup).value_or(1));
  if (!cuts) return {own_share};
  const auto row = static_cast<int>(draws.up_to(image.h - 1));
  return cut_around(image, own_share, row, static_cast<int>(draws.up_to(image.w - 1)));
}

Mixing mixing_of(const GrainMixing& grain, const Job& job, const Shape& image, int64_t step,
                 int position) {
  const double blended = grain.cut ? 1 : grain.own_share;
  Draws draws = draws_for(Purpose::Erasing, job, step, position);
  return {static_cast<float>(blended), static_cast<float>(1 - blended),
          grain.cut.value_or(Mixing::Box()),
          draws.chance(job.reprob.value_or(0)) ? erased_box(image, draws) : Mixing::Box(),
          position};
}

}  // namespace isotrain
