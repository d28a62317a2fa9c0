#include "base/stopping.h"
#include "sim/study/study.h"

namespace isotrain {

size_t Study::try_eager(const Layout& layout) {
  stop_if_asked();
  Trial& trial = trials_.emplace_back(Trial{layout});
  try {
    plan_for(layout);
    trial.layout = plan_.layout;
    trial.prediction = simulate(plan_, work_.job, cluster_, assumptions_);
    trial.prediction.simulation = {};
    trial.excess_bytes = {trial.prediction.peak_bytes - trial.prediction.memory_bytes};
  } catch (const InputError& error) {
    trial.refusal = error.what();
  }
  return trials_.size() - 1;
}

/// Takes as few microbatches as fit. A pipeline takes more for as long as that is faster. A library
/// recomputes only if nothing fits without.
void Study::search_eager_mesh(Layout layout) {
  constexpr int kMostTokensAtOnce = 1 << 16;
  const int samples = static_cast<int>(ceil_div(question_.job.batch_size, layout.dp.value_or(1)));
  const int most_at_once =
      question_.job.seq_len ? std::max(kMostTokensAtOnce / *question_.job.seq_len, 1) : samples;
  std::optional<double> best;
  for (auto count = static_cast<int>(std::max<int64_t>(layout.pp, ceil_div(samples, most_at_once)));
       ; count *= 2) {
    layout.microbatches = question_.layout.microbatches.value_or(std::min(count, samples));
    const Trial& trial = trials_[try_eager(layout)];
    if (!trial.refusal.empty() || (best && trial.prediction.step_seconds >= *best)) return;
    if (trial.fits()) best = trial.prediction.step_seconds;
    if ((best && layout.pp == 1) || question_.layout.microbatches || count >= samples) break;
  }
  if (best || layout.recompute.any() || question_.named.contains("recompute") ||
      !assumptions_.eager.value_or(Eager()).library)
    return;
  layout.recompute.all = true;
  search_eager_mesh(layout);
}

/// Plain PyTorch has DDP and FSDP. A library has tensor parallelism within a node, pipelines, and
/// ZeRO 1.
void Study::search_eager_layouts() {
  const Layout given = question_.layout;
  const int ranks = search_ranks();
  const bool has_library = assumptions_.eager.value_or(Eager()).library.has_value();
  const auto choices = [&](const char* name, int own, const std::vector<int>& open) {
    return question_.named.contains(name) ? std::vector{own} : open;
  };
  const auto doublings = [&](int most) {
    std::vector<int> sizes{1};
    while (has_library && 2 * sizes.back() <= most) sizes.push_back(2 * sizes.back());
    return sizes;
  };
  const bool is_fsdp = question_.library == LibraryName::Composer;
  const std::vector<int> zeros = choices("zero", given.zero,
                                         is_fsdp       ? std::vector{2, 3}
                                         : has_library ? std::vector{1}
                                                       : std::vector{0, 3});
  question_.named.insert("zero");
  for (const int tp : choices("tp", given.tp, doublings(is_fsdp ? 1 : cluster_.node.devices))) {
    for (const int pp : choices("pp", given.pp, doublings(is_fsdp ? 1 : ranks))) {
      if (ranks % (tp * pp) != 0 || (given.dp && *given.dp * tp * pp != ranks)) continue;
      for (const int zero : zeros) {
        Layout layout = given;
        std::tie(layout.dp, layout.tp, layout.pp, layout.zero) =
            std::tuple(ranks / (tp * pp), tp, pp, zero);
        search_eager_mesh(layout);
      }
    }
  }
  if (trials_.empty()) try_eager(fit_to_ranks(given, ranks));
  std::stable_sort(trials_.begin(), trials_.end(),
                   [](const Trial& a, const Trial& b) { return a.standing() < b.standing(); });
  if (!trials_[0].refusal.empty()) refuse("{}", trials_[0].refusal);
  plan_for(winner_of(trials_).layout);
}

}  // namespace isotrain
