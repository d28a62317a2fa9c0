// Holds the planner's pick against a grid of layouts and random ones. README.md has the result.

#include "base/clock.h"
#include "config/cli/command_line.h"
#include "experiments/search/rivals.h"
#include "sim/planner/search.h"
#include "workload/resolved_job.h"

namespace isotrain {
namespace {

constexpr const char* kProgram = "search-quality";
constexpr double kMostGain = 1.02;

int run(int argc, char** argv) {
  Job job;
  job.data = "synthetic";
  std::string cluster = "dgx-h100";
  std::vector<std::string> settings;
  int ranks = 8;
  int draws = 2000;
  const Invocation invocation = parse_command_line(
      {kProgram,
       "Fails if a layout from a grid, or a random one, beats the search's by more than 2%.",
       "Example:\n  search-quality --model resnet50 --batch-size 2048 --ranks 32",
       {{kJobGroup, job_options(job)},
        {"The case",
         {option("cluster", cluster, words("NAME|FILE"), "(dgx-h100)"),
          repeated_option("set", settings, "KEY=VALUE", "change a key of the cluster"),
          option("ranks", ranks, integer(1, kMostRanks), "(8)"),
          option("draws", draws, integer(1, 1 << 20), "random layouts (2000)")}}}},
      std::span(argv, argc));
  if (!invocation.reply.empty()) {
    fmt::print("{}", invocation.reply);
    return 0;
  }
  const ResolvedJob work = resolve_job(job);
  const Problem problem{work.job, work.network, work.full_batch(), load_cluster(cluster, settings),
                        {},       ranks};
  const Stopwatch searching;
  const std::vector<Trial> trials = search(problem);
  fmt::print("{} on {} of {}: {} layouts in {}\n", job.model, ranks, cluster, trials.size(),
             format_seconds(searching.seconds()));
  const double found = winner_of(trials).prediction.step_seconds;
  bool holds = true;
  const auto show = [&](const char* name, const Trial& trial) {
    if (!trial.fits()) return fmt::print("  {:<8} none fits\n", name);
    const double seconds = trial.prediction.step_seconds;
    fmt::print("  {:<8} {:>9} {:>8}  {}\n", name, format_seconds(seconds),
               percent_error(seconds, found), to_string(trial.layout));
    holds = holds && found <= kMostGain * seconds;
  };
  show("search", trials[0]);
  show("default", best_of(problem, {fit_to_ranks({}, ranks)}));
  show("grid", best_of(problem, grid_of_layouts(problem)));
  show("random", best_of(problem, random_layouts(problem, draws)));
  return holds ? 0 : kExitDifferent;
}

}  // namespace
}  // namespace isotrain

int main(int argc, char** argv) {
  return isotrain::guarded_main(isotrain::kProgram, isotrain::run, argc, argv);
}
