// Fits the figures of the libraries, and those of the machines that only their runs show.

#include <set>

#include "base/errors.h"
#include "base/parallel_for.h"
#include "base/process.h"
#include "experiments/published/checks.h"
#include "experiments/published/fit.h"
#include "experiments/published/parallel_row.h"

namespace isotrain {

namespace {

class LibraryFit {
 public:
  /// Each source gives at most so many rows, evenly spaced.
  LibraryFit(const Library& library, const std::vector<Row>& rows) : library_(library) {
    constexpr size_t kRowsOfSource = 80;
    std::map<std::string, std::vector<const Row*>> sources;
    for (const Row& row : rows) {
      if (is_scored(row) && may_be_fitted(row) && row.text("framework") == library.name)
        sources[row.text("source")].push_back(&row);
    }
    for (const auto& [source, own] : sources) {
      const size_t count = std::min(own.size(), kRowsOfSource);
      for (size_t i = 0; i < count; ++i) take(*own[i * own.size() / count]);
    }
  }

  void run() {
    constexpr double kLeastGain = 0.004;
    if (runs_.empty()) return;
    fmt::print("\n== {}, from {} rows\n", library_.name, runs_.size());
    std::vector<double> ratios(runs_.size());
    const auto ratio = [&](int i) {
      if (i == 0)
        parallel_for(std::ssize(runs_), usable_processors(),
                     [&](int64_t run) { ratios[run] = ratio_of(runs_[run]); });
      return ratios[i];
    };
    fit(unknowns(), count_of(runs_), ratio, false, kLeastGain);
  }

 private:
  struct Run {
    const Row* row;
    std::unique_ptr<ParallelRow> planned;
  };

  void take(const Row& row) {
    try {
      runs_.push_back({&row, std::make_unique<ParallelRow>(row)});
    } catch (const InputError&) {
      return;  // the check names it
    }
  }

  /// Only those that some row depends on. A library that ran on an A100 and on a newer GPU tells
  /// the share that the newer sustains.
  std::vector<Unknown> unknowns() {
    const auto any = [&](const char* column, const char* value, bool is) {
      return std::ranges::any_of(
          runs_, [&](const Run& run) { return (run.row->text(column) == value) == is; });
    };
    std::vector<Unknown> all{{"step_ms", &library_.step_ms},
                             {"pointwise_share", &library_.pointwise_share, 1}};
    std::set<bool> host_bound;  // with TP, and without
    for (const Run& run : runs_) {
      const Prediction prediction = run.planned->predict();
      if (prediction.seconds[Part::Input] - library_.step_ms * 1e-3 > 0.2 * prediction.step_seconds)
        host_bound.insert(run.planned->plan().mesh().tp > 1);
    }
    if (!host_bound.empty()) all.push_back({"dispatch_us", &library_.dispatch_us});
    if (host_bound.size() > 1) all.push_back({"collective_us", &library_.collective_us});
    if (any("pp", "1", false)) all.push_back({"transfer_us", &library_.transfer_us});
    // One model alone cannot tell its attention from its products.
    std::set<std::string> with_flash;
    for (const Run& run : runs_) {
      if (run.row->text("attention") == "flash") with_flash.insert(run.row->text("width"));
    }
    if (with_flash.size() > 1) all.push_back({"attention_share", &library_.attention_share, 1});
    for (const Run& run : runs_) {
      const Cluster& cluster = run.planned->cluster();
      const std::string& gpu = run.row->text("gpu");
      if (gpu != "a100" && gpu != "gh200" && any("gpu", "a100", true) &&
          sustained_
              .emplace(gpu, std::min(cluster.device.sustained_share,
                                     cluster.device.flop_efficiency * 0.85))
              .second)
        all.push_back({"device.sustained_share of " + gpu, &sustained_[gpu], 1});
      step_us_ = std::max(step_us_, cluster.network.step_us);
    }
    if (step_us_ > 0) all.push_back({"network.step_us", &step_us_});
    return all;
  }

  double ratio_of(const Run& run) const {
    Cluster cluster = run.planned->cluster();
    if (const auto found = sustained_.find(run.row->text("gpu")); found != sustained_.end())
      cluster.device.sustained_share = found->second;
    if (cluster.network.step_us > 0) cluster.network.step_us = step_us_;
    const Plan& plan = run.planned->plan();
    return simulate_step(plan, plan.programs[0], cluster, run.planned->assumptions(&library_))
               .seconds /
           run.row->number("step_seconds");
  }

  Library library_;
  std::map<std::string, double> sustained_;
  double step_us_ = 0;
  std::vector<Run> runs_;
};

}  // namespace

void fit_parallel(const std::vector<Row>& rows) {
  for (const Library& library : kLibraries) LibraryFit(library, rows).run();
}

}  // namespace isotrain
