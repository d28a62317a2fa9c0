// Compares the simulator with data/published. README.md gives the method.

#include <cmath>
#include <deque>

#include "base/process.h"
#include "base/statistics.h"
#include "config/cli/option.h"
#include "experiments/published/fit.h"
#include "sim/message_costs.h"
#include "sim/simulate.h"
#include "workload/resolved_job.h"

namespace isotrain {
namespace {

using Rows = std::vector<std::vector<std::string>>;

Rows read_rows(const char* file) {
  Rows rows;
  for (const std::string& line :
       split(read_text(shared_data_folder() / "published" / file), '\n')) {
    if (!line.empty()) rows.push_back(split(line, ','));
  }
  rows.erase(rows.begin());
  return rows;
}

/// A published run, as the layout that does the same work: unsliced, unsharded, with fp32
/// gradients, and with transfers beside compute.
struct Run {
  explicit Run(const std::vector<std::string>& row)
      : series(row[0]),
        cluster(load_cluster(row[3], split(row[4], ' '))),
        measured(std::stod(row[9])) {
    Job job;
    job.model = row[1];
    job.data = "synthetic";
    job.max_tp = 1;
    job.momentum = 0.9;
    job.batch_size = std::stoi(row[6]);
    job.grain = std::stoi(row[7]);
    find_option(job_options(job), "precision")->parse(row[2]);
    work = resolve_job(job);
    plan = work.plan(parse_layout("zero=0,overlap-p2p=true," + replace_all(row[8], " ", ",")),
                     DeviceKind::Cuda, false);
  }

  int gpus() const { return plan.mesh().ranks(); }
  double predicted(const Cluster& on, double kernel_factor = 1) const {
    return simulate(plan, work.job, on, {kernel_factor, sizeof(float)}).images_per_second;
  }

  std::string series;
  Cluster cluster;
  double measured;
  ResolvedJob work;
  Plan plan;
};

class Errors {
 public:
  std::string add(double predicted, double measured) {
    sizes_.push_back(100 * std::abs(predicted / measured - 1));
    return fmt::format("{:+.1f}%", 100 * (predicted / measured - 1));
  }
  std::string summary() const {
    return fmt::format("mean {:.1f}%, largest {:.1f}%, in {} rows", mean(sizes_),
                       std::ranges::max(sizes_), sizes_.size());
  }

 private:
  std::vector<double> sizes_;
};

/// Its square is about the size of the relative error, so that a few far rows do not rule a fit.
double residual(double predicted, double measured) {
  const double error = std::log(predicted / measured);
  return error / std::sqrt(std::hypot(error, 0.02));
}

std::string whole(double value) { return fmt::format("{:.0f}", value); }

/// A run with its series' one-GPU row.
struct Anchored {
  Anchored(const Run& of, const Run& one)
      : run(&of),
        linear(one.measured * of.gpus()),
        factor(kernel_factor_for(one.measured, one.work.network, one.work.job,
                                 one.work.full_batch().grains, one.cluster)) {}

  double predicted(double jitter) const {
    Cluster cluster = run->cluster;
    cluster.device.jitter = jitter;
    return run->predicted(cluster, factor);
  }

  const Run* run;
  double linear;
  double factor;
};

std::vector<Anchored> anchored_runs(const std::deque<Run>& runs, bool pipelines) {
  std::vector<Anchored> anchored;
  for (const Run& run : runs) {
    const Run& first = *std::ranges::find(runs, run.series, &Run::series);
    const bool scales = first.gpus() == 1 && &first != &run && !run.series.starts_with("timm");
    if (scales && (run.series == "gpipe") == pipelines) anchored.emplace_back(run, first);
  }
  return anchored;
}

/// Series from one source share their software, so they are left out together.
std::string source_of(const Run& run) { return run.series.substr(0, run.series.find('-')); }

double fitted_jitter(const std::vector<Anchored>& runs, const std::string& without) {
  return least_squares({0.03}, [&](const std::vector<double>& jitter) {
    std::vector<double> residuals;
    for (const Anchored& each : runs) {
      if (source_of(*each.run) != without)
        residuals.push_back(residual(each.predicted(jitter[0]), each.run->measured));
    }
    return residuals;
  })[0];
}

void check_scaling(const std::deque<Run>& all) {
  const std::vector<Anchored> runs = anchored_runs(all, false);
  Rows rows{
      {"series", "GPUs", "published", "left out", "error", "preset's error", "linear's error"}};
  Errors left_out, preset, linear, without;
  std::map<std::string, double> jitters;
  for (const Anchored& each : runs) {
    const Run& run = *each.run;
    if (!jitters.contains(source_of(run)))
      jitters[source_of(run)] = fitted_jitter(runs, source_of(run));
    const double predicted = each.predicted(jitters[source_of(run)]);
    rows.push_back({run.series, std::to_string(run.gpus()), whole(run.measured), whole(predicted),
                    left_out.add(predicted, run.measured),
                    preset.add(each.predicted(run.cluster.device.jitter), run.measured),
                    linear.add(each.linear, run.measured)});
    without.add(each.predicted(0), run.measured);
  }
  fmt::print(
      "== Data parallel, from the one-GPU row\n{}left out: {}\npreset: {}\nwithout jitter: "
      "{}\nlinear: {}\nfitted to all rows: jitter = {:.3f}\n\n",
      format_table(rows, "lrrrrrr"), left_out.summary(), preset.summary(), without.summary(),
      linear.summary(), fitted_jitter(runs, ""));
}

void check_pipelines(const std::deque<Run>& all) {
  Rows rows{{"stages", "published", "predicted", "error", "linear's error"}};
  Errors errors, linear;
  for (const Anchored& each : anchored_runs(all, true)) {
    const Run& run = *each.run;
    const double predicted = each.predicted(run.cluster.device.jitter);
    rows.push_back({std::to_string(run.gpus()), whole(run.measured), whole(predicted),
                    errors.add(predicted, run.measured), linear.add(each.linear, run.measured)});
  }
  fmt::print("== GPipe, from the row without a pipeline\n{}preset: {}\nlinear: {}\n\n",
             format_table(rows, "rrrrr"), errors.summary(), linear.summary());
}

double with_efficiencies(const Run& run, const std::vector<double>& shares) {
  Cluster cluster = run.cluster;
  cluster.device.flop_efficiency = std::min(shares[0], 1.0);
  cluster.device.attention_efficiency = shares[1];
  cluster.device.memory_efficiency = shares[2];
  return run.predicted(cluster);
}

std::vector<double> fitted_efficiencies(const std::vector<const Run*>& runs,
                                        const std::string& without) {
  return least_squares({0.7, 0.35, 0.85}, [&](const std::vector<double>& shares) {
    std::vector<double> residuals;
    for (const Run* run : runs) {
      if (run->work.job.model != without)
        residuals.push_back(residual(with_efficiencies(*run, shares), run->measured));
    }
    return residuals;
  });
}

void check_models(const std::deque<Run>& all) {
  std::vector<const Run*> runs;
  for (const Run& run : all) {
    if (run.series.starts_with("timm")) runs.push_back(&run);
  }
  Rows rows{{"series", "model", "published", "left out", "error", "preset's error"}};
  Errors left_out, preset;
  for (const Run* run : runs) {
    const double predicted =
        with_efficiencies(*run, fitted_efficiencies(runs, run->work.job.model));
    rows.push_back({run->series, run->work.job.model, whole(run->measured), whole(predicted),
                    left_out.add(predicted, run->measured),
                    preset.add(run->predicted(run->cluster), run->measured)});
  }
  const std::vector<double> shares = fitted_efficiencies(runs, "");
  fmt::print(
      "== Models on one RTX 3090\n{}left out: {}\npreset: {}\nfitted to all rows: flop_efficiency "
      "= {:.3f}, attention_efficiency = {:.3f}, memory_efficiency = {:.3f}\n\n",
      format_table(rows, "llrrrr"), left_out.summary(), preset.summary(), std::min(shares[0], 1.0),
      shares[1], shares[2]);
}

void check_presets_alone(const std::deque<Run>& all) {
  Rows rows{{"series", "model", "cluster", "GPUs", "published", "predicted", "error"}};
  Errors errors;
  for (const Run& run : all) {
    const bool is_first = &run == &*std::ranges::find(all, run.series, &Run::series);
    if (run.series.starts_with("timm") || (!is_first && run.series != "plsc")) continue;
    const double predicted = run.predicted(run.cluster);
    rows.push_back({run.series, run.work.job.model, run.cluster.name, std::to_string(run.gpus()),
                    whole(run.measured), whole(predicted), errors.add(predicted, run.measured)});
  }
  fmt::print("== From the presets alone\n{}preset: {}\n\n", format_table(rows, "lllrrrr"),
             errors.summary());
}

void check_all_reduce() {
  Rows rows{{"cluster", "GPUs", "size", "published", "predicted", "error"}};
  Errors errors;
  for (const std::vector<std::string>& row : read_rows("all_reduce.csv")) {
    const int gpus = std::stoi(row[1]);
    const double bytes = std::stod(row[2]);
    const double measured = bytes * 2 * (gpus - 1) / gpus / std::stod(row[3]) / 1e9;
    const double predicted =
        message_cost(load_cluster(row[0]), Action::AllReduce, bytes, {gpus, gpus}).seconds();
    rows.push_back({row[0], row[1], format_bytes(std::stoll(row[2])), format_seconds(measured),
                    format_seconds(predicted), errors.add(predicted, measured)});
  }
  fmt::print("== The time of an all-reduce\n{}preset: {}\n", format_table(rows, "lrrrrr"),
             errors.summary());
}

int run(int /*argc*/, char** /*argv*/) {
  std::deque<Run> runs;
  for (const std::vector<std::string>& row : read_rows("runs.csv")) runs.emplace_back(row);
  check_scaling(runs);
  check_pipelines(runs);
  check_models(runs);
  check_presets_alone(runs);
  check_all_reduce();
  return 0;
}

}  // namespace
}  // namespace isotrain

int main(int argc, char** argv) {
  return isotrain::guarded_main("validate-simulator", isotrain::run, argc, argv);
}
