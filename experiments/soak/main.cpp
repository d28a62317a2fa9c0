// Do the bits hold over far more jobs, layouts and kills than the tests have time for?

#include <random>

#include "base/clock.h"
#include "base/process.h"
#include "base/subprocess.h"
#include "config/cli/command_line.h"
#include "tests/harness/local_run.h"
#include "tests/harness/random_case.h"
#include "tools/check/compare.h"

namespace isotrain {
namespace {

constexpr int kLayoutsOfAJob = 5;
constexpr int kKillsOfAJob = 10;
/// Every so many jobs run as MPI processes, which take longer to start than to train.
constexpr int kJobsForOneWithMpi = 5;

struct Counts {
  int jobs = 0, count = 0, failures = 0;
  int with_mpi = 0, resumed = 0, diverged = 0;

  void failed(const std::string& account) {
    ++failures;
    fmt::print("FAILED: {}\n", account);
  }

  /// A job that does not train on one rank has nothing to be compared with.
  void set_aside(const std::string& account) {
    ++diverged;
    fmt::print("set aside: {}\n", account);
  }
};

Counts compare_layouts(int pairs, int seed) {
  Counts counts;
  for (; counts.count < pairs; ++seed) {
    const TempFolder folder;
    const RandomCase drawn =
        random_case(seed, std::min(kLayoutsOfAJob, pairs - counts.count), 40, folder);
    testing::AssertionResult result = same_as_one_rank(drawn.flags, drawn.layouts);
    if (!result && !same_as_one_rank(drawn.flags, {})) {
      counts.set_aside(fmt::format("seed {}: {}", seed, result.message()));
      continue;
    }
    if (!result) counts.failed(fmt::format("seed {}: {}", seed, result.message()));
    ++counts.jobs;
    counts.count += count_of(drawn.layouts);
  }
  return counts;
}

/// One job, run unbroken, and again with kills.
class KilledJob {
 public:
  explicit KilledJob(int seed)
      : with_mpi_(seed % kJobsForOneWithMpi == 0),
        // The seed also picks the kind of model, which must not go with the launcher.
        drawn_(random_case(seed / kJobsForOneWithMpi + seed, kKillsOfAJob + 1, with_mpi_ ? 4 : 12,
                           folder_)),
        random_(seed) {
    drawn_.flags += fmt::format(
        " --steps 40 --eval-every 3 --checkpoint-every {} --device cpu --resume", 1 + seed % 4);
  }

  void run(int most_kills, Counts& counts) {
    const Stopwatch unbroken;
    if (const int status = start("unbroken", "dp=1", 0); status != 0) {
      const std::string account = drawn_.flags + '\n' + read_text(folder_ / "output");
      return status == kExitFailed ? counts.set_aside(account) : counts.failed(account);
    }
    // Long enough to get through the start, and short enough for several kills in a run.
    std::uniform_real_distribution<double> delay(0.001, unbroken.seconds() * (with_mpi_ ? 1 : 0.4));
    ++counts.jobs;
    for (int kills = 0;; ++kills) {
      const std::string& layout = drawn_.layouts.at(kills);
      const int status = start("killed", layout, kills < most_kills ? delay(random_) : 0);
      const std::string output = read_text(folder_ / "output");
      if (output.find("resuming after") != std::string::npos) ++counts.resumed;
      if (status == 0) break;
      // Open MPI 4's mpirun sometimes crashes after it has reported the dead rank.
      const bool killed =
          status == kKilled || status == kTimedOut ||
          output.find(fmt::format("Exit code:    {}", kKilled)) != std::string::npos;
      if (kills == most_kills || !killed)
        return counts.failed(
            fmt::format("{} --layout {} ended with {}:\n{}", drawn_.flags, layout, status, output));
      ++counts.count;
      counts.with_mpi += with_mpi_ ? 1 : 0;
    }
    const Log one = read_complete_log(folder_ / "unbroken/log.h5");
    const Log other = read_complete_log(folder_ / "killed/log.h5");
    const Comparison comparison = compare_logs(one, other);
    if (!comparison.identical) return counts.failed(drawn_.flags + ": " + comparison.account);
    if (one.eval.step != other.eval.step ||
        (with_mpi_ && read_text(folder_ / "unbroken/model.safetensors") !=
                          read_text(folder_ / "killed/model.safetensors")))
      counts.failed(drawn_.flags + ": the evaluations or the exports differ");
  }

 private:
  static constexpr int kKilled = 137;
  static constexpr int kTimedOut = 124;

  /// One process gets SIGKILL after so many seconds, unless those are 0.
  int start(const std::string& name, const std::string& layout, double seconds) {
    const int ranks = parse_layout(layout).ranks();
    std::vector<std::string> words;
    if (with_mpi_)
      words = {"mpirun", "--oversubscribe", "--bind-to", "none", "-np", std::to_string(ranks)};
    words.insert(
        words.end(),
        {"sh", "-c",
         fmt::format(
             R"([ "${{OMPI_COMM_WORLD_RANK:-{0}}}" != {0} ] || set -- timeout --foreground -s KILL {1:.4f} "$@"; exec "$@")",
             random_() % ranks, seconds),
         "sh", program_folder() / (with_mpi_ ? "iso-train" : "iso-sim")});
    if (!with_mpi_) words.emplace_back("--replay");
    for (const std::string& word : split(drawn_.flags, ' ')) words.push_back(word);
    words.insert(words.end(), {"--layout", layout, "--out", folder_ / name});
    if (with_mpi_) words.insert(words.end(), {"--export", folder_ / name});
    return run_program(
        words, folder_ / "output",
        {"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
         "OMPI_MCA_odls_base_sigkill_timeout=0", "OMPI_MCA_orte_tmpdir_base=" + folder_ / "mpi"});
  }

  TempFolder folder_;
  bool with_mpi_;
  RandomCase drawn_;
  std::mt19937 random_;
};

int soak(int argc, char** argv) {
  int pairs = 10'000;
  int kills = 1'000;
  int seed = 1'000;
  const Invocation invocation = parse_command_line(
      {"iso-soak",
       "Compares random layouts with one rank, and killed runs with unbroken ones.",
       "",
       {{"Amounts",
         {option("pairs", pairs, integer(0, 1 << 24), "of a job and a layout (10000)"),
          option("kills", kills, integer(0, 1 << 24),
                 "each at a random moment, and resumed in another layout (1000)"),
          option("seed", seed, integer(0, 1 << 29), "of the first job (1000)")}}}},
      std::span(argv, argc));
  if (!invocation.reply.empty()) {
    fmt::print("{}", invocation.reply);
    return 0;
  }

  const Stopwatch stopwatch;
  const Counts layouts = compare_layouts(pairs, seed);
  fmt::print("{} pairs, of {} jobs: {} failed. {} more jobs did not train on one rank\n",
             layouts.count, layouts.jobs, layouts.failures, layouts.diverged);
  std::fflush(stdout);
  Counts killed;
  while (killed.count < kills && killed.failures + killed.diverged <= killed.jobs + kKillsOfAJob)
    KilledJob(seed++).run(std::min(kKillsOfAJob, kills - killed.count), killed);
  fmt::print(
      "{} kills, {} of them of an MPI rank, in {} jobs that resumed from a checkpoint {} times: {} "
      "failed. {} more jobs did not train on one rank\nin {}\n",
      killed.count, killed.with_mpi, killed.jobs, killed.resumed, killed.failures, killed.diverged,
      format_seconds(stopwatch.seconds()));
  return layouts.failures + killed.failures > 0 || killed.count < kills ? kExitDifferent : 0;
}

}  // namespace
}  // namespace isotrain

int main(int argc, char** argv) {
  return isotrain::guarded_main("iso-soak", isotrain::soak, argc, argv);
}
