#include "sim/planner/search.h"

#include "base/errors.h"
#include "base/text.h"
#include "compiler/strategy.h"
#include "sim/planner/block_choices.h"

namespace isotrain {

namespace {

/// A change must gain this much to be worth a longer layout.
constexpr double kLeastGain = 1.002;
/// A mesh that starts further behind than this is not refined.
constexpr double kHopeless = 1.6;
/// For each of the two phases; see `Trials::work`. It takes a few seconds.
constexpr int64_t kMostWork = 1'600'000;
constexpr int kMostCutsToMove = 3;

using Kind = PipelineSchedule::Kind;

bool beats(const Trial& trial, const Trial& best) {
  const auto [kind, figure] = trial.standing();
  return std::pair(kind, figure * kLeastGain) < best.standing();
}

/// Gives each mesh a layout that fits, and then improves the most promising, a field at a time.
class Searcher {
 public:
  explicit Searcher(const Problem& problem)
      : problem_(problem), trials_(problem), blocks_(count_of(problem.network->training.blocks)) {}

  std::vector<Trial> run() {
    std::vector<Trial> ranked;
    std::vector<const Trial*> starts = first_fits(ranked);
    std::stable_sort(starts.begin(), starts.end(),
                     [](const Trial* a, const Trial* b) { return a->standing() < b->standing(); });
    work_limit_ = trials_.work() + kMostWork;
    const Trial* best = starts.front();
    for (const Trial* start : starts) {
      const bool hopeless =
          best->fits() && start->fits() &&
          start->prediction.step_seconds > kHopeless * best->prediction.step_seconds;
      if (!start->refusal.empty() || hopeless) continue;
      if (const Trial& refined = refine(*start); beats(refined, *best)) best = &refined;
    }
    if (!best->refusal.empty()) refuse("{}", best->refusal);

    ranked.insert(ranked.end(), trials_.all().begin(), trials_.all().end());
    std::stable_sort(ranked.begin(), ranked.end(),
                     [](const Trial& a, const Trial& b) { return a.standing() < b.standing(); });
    return ranked;
  }

  /// Adds ZeRO stages, and then offload, until the layout fits.
  const Trial& first_fit(const Layout& start) {
    const Trial* best = &recomputing_least(start);
    for (const Offload offload : {Offload::None, Offload::Optimizer, Offload::All}) {
      for (const int zero : {1, 2, 3}) {
        if (best->fits() || !best->refusal.empty()) return *best;
        Layout layout = start;
        if (is_free("zero") && layout.dp > 1) layout.zero = offload == Offload::None ? zero : 3;
        if (is_free("offload")) layout.offload = offload;
        const Trial* trial = &recomputing_least(layout);
        if (!trial->fits() && trial->refusal.empty() && is_free("microbatches") &&
            trial->microbatches < grains(layout)) {
          layout.microbatches = grains(layout);
          trial = &recomputing_least(layout);
        }
        if (beats(*trial, *best)) best = trial;
      }
    }
    return *best;
  }

 private:
  bool is_free(const char* field) const { return !problem_.named.contains(field); }
  int grains(const Layout& layout) const {
    return static_cast<int>(ceil_div(count_of(problem_.batch.grains), layout.dp.value_or(1)));
  }

  std::vector<Layout> meshes() const {
    const Layout& given = problem_.given;
    std::vector<Layout> meshes;
    for (int tp = 1; tp <= (is_free("tp") ? problem_.network->max_tp : given.tp); tp *= 2) {
      for (int pp = 1; pp <= (is_free("pp") ? blocks_ : given.pp); ++pp) {
        Layout layout = given;
        layout.dp = problem_.ranks / (tp * pp);
        layout.tp = tp;
        layout.pp = pp;
        const bool as_given = (is_free("dp") || layout.dp == given.dp) &&
                              (is_free("tp") || tp == given.tp) &&
                              (is_free("pp") || pp == given.pp);
        if (problem_.ranks % (tp * pp) == 0 && as_given) meshes.push_back(layout);
      }
    }
    if (meshes.empty())
      refuse("no layout with {} fills {}; leave --dp, --tp or --pp out", to_string(given),
             counted(problem_.ranks, "rank"));
    return meshes;
  }

  /// The meshes with the most replicas come first. The others have more microbatches, and take
  /// longer to simulate, so once a layout fits and the work is spent they go to `untried`.
  std::vector<const Trial*> first_fits(std::vector<Trial>& untried) {
    std::map<int, std::vector<Layout>> by_replica_size;
    for (const Layout& mesh : meshes()) by_replica_size[mesh.tp * mesh.pp].push_back(mesh);
    std::vector<const Trial*> starts;
    for (const auto& [size, layouts] : by_replica_size) {
      // The next size is about as much work as all before it.
      if (2 * trials_.work() > kMostWork && std::ranges::any_of(starts, &Trial::fits)) {
        for (const Layout& mesh : layouts)
          untried.push_back({mesh, "not tried, to save time; give its --tp and --pp"});
        continue;
      }
      for (const Layout& mesh : prepared(layouts)) starts.push_back(&first_fit(mesh));
    }
    return starts;
  }

  std::vector<Layout> prepared(std::vector<Layout> layouts) {
    for (Layout& layout : layouts) layout.recompute = problem_.given.recompute;
    trials_.prepare(layouts);
    return layouts;
  }

  /// The layout with as little recomputation as makes it fit.
  const Trial& recomputing_least(Layout layout) {
    if (!is_free("recompute")) return trials_.of(layout);
    layout.recompute = {};
    const Trial& plain = trials_.of(layout);
    if (plain.fits() || !plain.refusal.empty()) return plain;
    for (int stage = 0; stage < layout.pp; ++stage) {
      if (plain.excess_bytes[stage] > plain.prediction.stages[stage].memory.activations)
        return plain;
    }
    std::vector<bool> recomputed(blocks_);
    const Trial* last = &plain;
    for (int round = 0; round < 4 && last->refusal.empty() && !last->fits(); ++round) {
      for (int stage = 0; stage < layout.pp; ++stage) {
        // A recomputed block still keeps its input, and needs room for the rest while it runs.
        const double margin = round < 3 ? 1.15 + round : 1e9;
        choose_recomputed(plain.profile, plain.placement, stage,
                          margin * static_cast<double>(last->excess_bytes[stage]), recomputed);
      }
      layout.recompute = block_set(recomputed);
      last = &trials_.of(layout);
    }
    return beats(*last, plain) ? *last : plain;
  }

  const Trial& refine(const Trial& start) {
    const Trial* best = &start;
    for (const Trial* before = nullptr; std::exchange(before, best) != best;) {
      for (const auto vary :
           {&Searcher::schedules, &Searcher::tp_ranks, &Searcher::cuts, &Searcher::microbatches,
            &Searcher::states, &Searcher::shard_groups, &Searcher::buckets}) {
        if (trials_.work() > work_limit_) return *best;
        for (const Layout& layout : prepared((this->*vary)(*best))) {
          if (const Trial& trial = recomputing_least(layout); beats(trial, *best)) best = &trial;
        }
      }
    }
    return *best;
  }

  std::vector<Layout> schedules(const Trial& trial) {
    std::vector<Layout> layouts;
    if (trial.layout.pp == 1) return layouts;
    if (is_free("overlap-p2p") && problem_.cluster.kind() == DeviceKind::Cuda)
      layouts.emplace_back(trial.layout).overlap_p2p = !trial.layout.overlap_p2p;
    if (!is_free("schedule")) return layouts;
    for (const auto& [kind, chunks] : {std::pair(Kind::OneFOneB, 1),
                                       {Kind::ZeroBubble, 1},
                                       {Kind::GPipe, 1},
                                       {Kind::Interleaved, 2},
                                       {Kind::Interleaved, 4},
                                       {Kind::ZbV, 2},
                                       {Kind::DualPipeV, 2}}) {
      Layout layout = trial.layout;
      layout.schedule = {kind};
      if (is_free("chunks")) layout.chunks = chunks > 2 ? std::optional(chunks) : std::nullopt;
      const int all_chunks = layout.chunks.value_or(chunks) * layout.pp;
      if (is_free("cuts") && all_chunks != trial.placement.chunks()) layout.cuts.clear();
      if (all_chunks <= blocks_) layouts.push_back(layout);
    }
    return layouts;
  }

  std::vector<Layout> tp_ranks(const Trial& trial) {
    std::vector<Layout> layouts;
    if (trial.layout.tp > 1 && is_free("shard-activations"))
      layouts.emplace_back(trial.layout).shard_activations = !trial.layout.shard_activations;
    if (trial.layout.tp == 1 || !is_free("split-grains") || !is_free("replicate")) return layouts;
    Layout layout = trial.layout;
    layout.recompute = problem_.given.recompute;
    layout.microbatches = problem_.given.microbatches;
    Layout probe = layout;  // with a grain for each TP rank, if there are so many
    if (is_free("microbatches")) probe.microbatches = ceil_div(grains(layout), layout.tp);
    std::vector probes(kTpModes.size(), probe);
    for (const TpMode use : kTpModes)
      set_tp_modes(probes[static_cast<size_t>(use)], std::vector(blocks_, use));
    trials_.prepare(probes);
    std::array<std::vector<BlockProfile>, kTpModes.size()> profiles;
    for (const TpMode use : kTpModes) {
      const Trial& alike = trials_.of(probes[static_cast<size_t>(use)]);
      if (!alike.refusal.empty()) return layouts;
      profiles.at(static_cast<size_t>(use)) = alike.profile;
    }
    std::vector<bool> pinned(blocks_);
    for (const std::set<int>& users : users_of(*problem_.network)) {
      for (const int block : users) pinned[block] = pinned[block] || users.size() > 1;
    }
    const double per_byte =
        trial.prediction.step_seconds /
        static_cast<double>(layout.mem_cap.value_or(trial.prediction.memory_bytes));
    for (const Prices& prices : {Prices{0, 1}, Prices{0, 0}, Prices{per_byte, 1}}) {
      set_tp_modes(layout, cheapest_tp_modes(profiles, pinned, prices));
      layouts.push_back(layout);
    }
    set_tp_modes(layout, std::vector(blocks_, TpMode::Grains));
    layouts.push_back(layout);
    return layouts;
  }

  std::vector<Layout> cuts(const Trial& trial) {
    std::vector<Layout> layouts;
    if (trial.layout.pp == 1 || !is_free("cuts")) return layouts;
    const auto add = [&](const std::vector<int>& firsts) {
      if (firsts == trial.placement.first_blocks ||
          std::ranges::adjacent_find(firsts) != firsts.end())
        return;
      layouts.emplace_back(trial.layout).cuts.assign(firsts.begin() + 1, firsts.end() - 1);
    };
    std::vector<double> seconds(blocks_);
    std::ranges::transform(trial.profile, seconds.begin(), [](const BlockProfile& block) {
      return block.seconds + block.update_seconds;
    });
    const int chunks = trial.placement.chunks();
    add(balanced_cuts(seconds, chunks));
    for (int cut = 1; cut < chunks && chunks - 1 <= kMostCutsToMove; ++cut) {
      for (const int by : {-1, 1}) {
        std::vector<int> firsts = trial.placement.first_blocks;
        firsts[cut] += by;
        add(firsts);
      }
    }
    return layouts;
  }

  std::vector<Layout> microbatches(const Trial& trial) {
    std::vector<Layout> layouts;
    for (const int count :
         {trial.microbatches / 2, std::min(2 * trial.microbatches, grains(trial.layout))}) {
      if (is_free("microbatches") && count > 0 && count != trial.microbatches)
        layouts.emplace_back(trial.layout).microbatches = count;
    }
    return layouts;
  }

  std::vector<Layout> states(const Trial& trial) {
    std::vector<Layout> layouts;
    for (int zero = 0; zero <= 3 && trial.layout.dp > 1 && is_free("zero"); ++zero)
      layouts.emplace_back(trial.layout).zero = zero;
    // Offload only ever gains by what it makes unnecessary.
    const bool is_tight = trial.layout.recompute.any() || trial.layout.zero > 1 ||
                          trial.layout.offload != Offload::None;
    for (const Offload offload : {Offload::None, Offload::Optimizer, Offload::All}) {
      if (is_tight && is_free("offload")) layouts.emplace_back(trial.layout).offload = offload;
    }
    return layouts;
  }

  /// The replicas of one node, of two, of four and so on, and all.
  std::vector<Layout> shard_groups(const Trial& trial) {
    std::vector<Layout> layouts;
    if (trial.layout.zero == 0 || !is_free("shard-group")) return layouts;
    const int dp = trial.layout.dp.value_or(1);
    layouts.emplace_back(trial.layout).shard_group.reset();
    for (int group =
             std::max(problem_.cluster.ranks_per_node(trial.layout.threads) / trial.layout.tp, 2);
         group < dp; group *= 2) {
      if (dp % group == 0) layouts.emplace_back(trial.layout).shard_group = group;
    }
    return layouts;
  }

  std::vector<Layout> buckets(const Trial& trial) {
    std::vector<Layout> layouts;
    const Layout& layout = trial.layout;
    if (!is_free("bucket-mb") || !is_free("bucket-splits")) return layouts;
    const double now =
        layout.bucket_mb.value_or(usual_bucket_mib(problem_.cluster.kind(), layout.dp.value_or(1)));
    for (const double factor : {0.25, 0.5, 2.0, 4.0}) {
      if (factor * now >= 1 && factor * now <= kLargestBucketMib)
        layouts.emplace_back(layout).bucket_mb = factor * now;
    }
    return layouts;
  }

  const Problem& problem_;
  Trials trials_;
  int blocks_;
  int64_t work_limit_ = 0;
};

}  // namespace

std::vector<Trial> search(const Problem& problem) { return Searcher(problem).run(); }

Trial first_fit(const Problem& problem, const Layout& layout) {
  return Searcher(problem).first_fit(layout);
}

const Trial& winner_of(const std::vector<Trial>& trials) {
  const Trial& best = trials.at(0);
  if (!best.fits()) {
    refuse(
        "no layout fits; the nearest, {}, is {} over. Use more ranks, or change the job with a "
        "smaller --grain, a larger --max-tp or --precision bf16",
        to_string(best.layout), format_bytes(std::ranges::max(best.excess_bytes)));
  }
  return best;
}

std::string why_it_lost(const Trial& trial, const Trial& best) {
  if (!trial.refusal.empty()) return trial.refusal;
  if (const int64_t bytes = trial.prediction.host_excess_bytes(); bytes > 0)
    return format_bytes(bytes) + " too large for the host";
  if (!trial.fits()) return format_bytes(std::ranges::max(trial.excess_bytes)) + " too large";
  if (&trial == &best) return "";
  if (!beats(best, trial)) return "as fast";
  std::vector<std::pair<double, const char*>> losses;
  losses.reserve(kPartNames.size());
  for (size_t part = 0; part < kPartNames.size(); ++part)
    losses.emplace_back(trial.prediction.seconds.at(part) - best.prediction.seconds.at(part),
                        kPartNames.at(part));
  std::ranges::sort(losses, std::greater());
  std::string text = fmt::format("{} +{}", losses[0].second, format_seconds(losses[0].first));
  if (losses[1].first > losses[0].first / 3)
    text += fmt::format(", {} +{}", losses[1].second, format_seconds(losses[1].first));
  return text;
}

}  // namespace isotrain
