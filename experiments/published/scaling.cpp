// Published runs on several GPUs.

#include <deque>

#include "experiments/published/checks.h"
#include "experiments/published/fit.h"
#include "sim/study/study.h"

namespace isotrain {
namespace {

using Table = std::vector<std::vector<std::string>>;

/// A run that is not eager PyTorch's stands as the layout that does the same work: unsliced,
/// unsharded, with fp32 gradients, and with transfers beside compute.
Question question_of(const Row& row) {
  Question question;
  Job& job = question.job;
  job.model = row.text("model");
  job.data = "synthetic";
  job.max_tp = 1;
  job.momentum = 0.9;
  job.sums = Sums::Float;
  job.batch_size = static_cast<int>(row.number("batch"));
  job.grain = static_cast<int>(row.number("grain"));
  find_option(job_options(job), "precision")->parse(row.text("precision"));
  question.layout =
      parse_layout("zero=0,overlap-p2p=true," + replace_all(row.text("layout"), " ", ","));
  question.layout.microbatches =
      ceil_div(job.batch_size, job.grain * question.layout.dp.value_or(1));
  question.cluster = row.text("cluster");
  question.settings = split(row.text("setting"), ' ');
  question.habits.no_eval = true;
  if (row.text("kernels") == "fused") return question;
  question.framework = Framework::PyTorch;
  question.unfused_attention = true;
  if (row.text("kernels") == "eager-nchw") question.memory_format = MemoryFormat::Nchw;
  return question;
}

struct Run {
  explicit Run(const Row& row)
      : series(row.text("series")),
        measured(row.number("images_per_second")),
        study(question_of(row)) {}

  int gpus() const { return study.plan().mesh().ranks(); }
  /// Series from one source share their software, so they are left out together.
  std::string source() const { return series.substr(0, series.find('-')); }
  double predicted(const Cluster& on, const Assumptions& assumptions) const {
    return simulate(study.plan(), study.work().job, on, assumptions).images_per_second;
  }

  std::string series;
  double measured;
  Study study;
};

/// A run with its series' one-GPU row.
struct Anchored {
  Anchored(const Run& of, const Run& one)
      : run(&of), linear(one.measured * of.gpus()), assumptions(of.study.assumptions()) {
    if (assumptions.eager) assumptions.eager->dispatch_us = 0;
    const ResolvedJob& work = one.study.work();
    assumptions.kernel_factor =
        kernel_factor_for(one.measured, work.network, work.job, work.full_batch(),
                          one.study.cluster(), assumptions.eager);
  }

  double predicted(std::optional<double> jitter = {}) const {
    Cluster cluster = run->study.cluster();
    cluster.device.jitter = jitter.value_or(cluster.device.jitter);
    return run->predicted(cluster, assumptions);
  }

  const Run* run;
  double linear;
  Assumptions assumptions;
};

std::vector<Anchored> anchored_runs(const std::deque<Run>& runs, bool pipelines) {
  std::vector<Anchored> anchored;
  for (const Run& run : runs) {
    const Run& first = *std::ranges::find(runs, run.series, &Run::series);
    if (first.gpus() == 1 && &first != &run && (run.series == "gpipe") == pipelines)
      anchored.emplace_back(run, first);
  }
  return anchored;
}

double fitted_jitter(std::vector<Anchored> runs, const std::string& without) {
  std::erase_if(runs, [&](const Anchored& each) { return each.run->source() == without; });
  double jitter = 0.03;
  fit(
      {{"", &jitter}}, count_of(runs),
      [&](int i) { return runs[i].predicted(jitter) / runs[i].run->measured; }, true);
  return jitter;
}

Errors check_replicas(const std::deque<Run>& all) {
  const std::vector<Anchored> runs = anchored_runs(all, false);
  Table table{{"series", "GPUs", "published", "left out", "error", "linear's error"}};
  Errors left_out, linear;
  std::map<std::string, double> jitters;
  for (const Anchored& each : runs) {
    const Run& run = *each.run;
    if (!jitters.contains(run.source())) jitters[run.source()] = fitted_jitter(runs, run.source());
    const double predicted = each.predicted(jitters[run.source()]);
    table.push_back({run.series, std::to_string(run.gpus()), format_amount(run.measured),
                     format_amount(predicted), left_out.add(predicted, run.measured),
                     linear.add(each.linear, run.measured)});
  }
  fmt::print(
      "== Data parallel, from the one-GPU row\n{}linear: {}\nfitted to all rows: device.jitter = "
      "{:.3f}\n\n",
      format_table(table, "lrrrrr"), linear.summary(), fitted_jitter(runs, ""));
  return left_out;
}

Errors check_pipelines(const std::deque<Run>& all) {
  Table table{{"stages", "published", "predicted", "error"}};
  Errors errors;
  for (const Anchored& each : anchored_runs(all, true)) {
    const Run& run = *each.run;
    table.push_back({std::to_string(run.gpus()), format_amount(run.measured),
                     format_amount(each.predicted()), errors.add(each.predicted(), run.measured)});
  }
  fmt::print("== GPipe, from the row without a pipeline\n{}\n", format_table(table, "rrrr"));
  return errors;
}

Errors check_presets_alone(const std::deque<Run>& all) {
  Table table{{"series", "model", "cluster", "GPUs", "published", "predicted", "error"}};
  Errors errors;
  for (const Run& run : all) {
    if (&run != &*std::ranges::find(all, run.series, &Run::series) && run.series != "plsc")
      continue;
    const Study& study = run.study;
    const double predicted = run.predicted(study.cluster(), study.assumptions());
    table.push_back({run.series, study.work().job.model, study.cluster().name,
                     std::to_string(run.gpus()), format_amount(run.measured),
                     format_amount(predicted), errors.add(predicted, run.measured)});
  }
  fmt::print("== Each series' first row, from the preset alone\n{}\n",
             format_table(table, "lllrrrr"));
  return errors;
}

}  // namespace

void check_scaling(Verdicts& verdicts) {
  std::deque<Run> runs;
  for (const Row& row : published_rows("runs.csv")) runs.emplace_back(row);
  verdicts.add("data parallel, given one GPU's speed", check_replicas(runs), 5);
  verdicts.add("GPipe, given one GPU's speed", check_pipelines(runs), 15);
  verdicts.add("older runs of five frameworks, from a preset alone", check_presets_alone(runs), 40);
}

}  // namespace isotrain
