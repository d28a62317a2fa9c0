#include "comm/timeout.h"

#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "tests/harness/interrupted.h"
#include "tests/harness/local_run.h"

namespace isotrain {
namespace {

class Timeout : public Interrupted {
 protected:
  /// A line of the output matches an extended regular expression.
  testing::AssertionResult has_line(const std::string& output, const std::string& pattern) const {
    if (run(shell(fmt::format("grep -E \"{}\" {}", pattern, folder_.write("text", output))))
            .status == 0)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "'" << pattern << "' is not in: " << output;
  }
};

TEST_F(Timeout, EachRankNamesTheInstructionAndThePeerThatItWaitedFor) {
  Ranks ranks = launch(3, "iso-train" + kJob + "--steps 1000000 --pp 3 --timeout 3");
  EXPECT_TRUE(eventually([&] { return mentions(read_text(folder_ / "output"), {"step 1/"}); }));
  ::kill(ranks.pids[1], SIGSTOP);
  const Outcome outcome = ranks.outcome.get();
  EXPECT_EQ(outcome.status, kExitFailed);
  EXPECT_TRUE(all_end(ranks.pids));
  for (const int rank : {0, 2}) {
    EXPECT_TRUE(has_line(
        outcome.output,
        fmt::format(
            "rank {} has waited 3 s for (rank 1, at '(send|receive) pp.1|ranks (0, 1|1, 2), "
            "at 'all_[a-z]+ over [a-z]+)' .call [0-9]+ of .*instruction [0-9]+. of step [0-9]+;",
            rank)));
  }
}

// As mpirun does when it cannot reach a host.
TEST_F(Timeout, EndsALauncherThatOutlivesItsStalledRanks) {
  const std::string launcher = folder_.write("launcher",
                                             "#!/bin/sh\necho 'iso-train: error: rank 0 has waited "
                                             "0.1 s for rank 1' >&2\nexec sleep 600\n");
  std::filesystem::permissions(launcher, std::filesystem::perms::owner_all);
  EXPECT_TRUE(gives("iso-train" + kJob + "--dp 2 --launcher " + launcher + out("a"), kExitFailed,
                    {"rank 0 has waited"}));
}

TEST_F(Timeout, ASignalReachesTheRanksThatIsoTrainHasStarted) {
  EXPECT_TRUE(gives(
      meanwhile("iso-train" + kJob + "--steps 1000000 --ranks 2" + out("a"), "a", "kill -TERM $!"),
      kExitStopped, {"on 2 ranks"}));
  EXPECT_TRUE(is_file(folder_ / "a/checkpoint.h5"));
}

TEST_F(Timeout, CoversTheDiskAndWaitsOutsideTheSteps) {
  // The root hangs in a write, as on a file server that is gone.
  const Outcome outcome =
      launch(2, "iso-train" + kJob + "--timeout 3" + out("a"), [&](const std::vector<pid_t>& pids) {
        std::filesystem::create_directory(folder_ / "a");
        const std::string temporary = folder_ / fmt::format("a/log.h5.{}.tmp", pids[0]);
        ::mkfifo(temporary.c_str(), 0600);
      }).outcome.get();
  EXPECT_EQ(outcome.status, kExitFailed);
  EXPECT_TRUE(
      mentions(outcome.output, {"rank 0 has waited 3 s for the disk, at " + folder_ / "a/log.h5",
                                "rank 1 has waited 3 s for all other ranks, outside the steps"}));
}

TEST(TimeoutDeathTest, CoversSamplesThatNeverArrive) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto step_without_samples = [] {
    LocalRun run("--model tied_mlp --data synthetic --batch-size 4 --steps 1", "dp=1");
    enforce_timeout(*run.transport, "test", 0.1);
    const InputWriter never = [](int /*position*/, std::span<std::byte> /*memory*/) { ::pause(); };
    run.trainer.executor().stage(run.work.full_batch(),
                                 {{kImagesInput, never}, {kLabelsInput, never}});
    run.trainer.executor().run();
  };
  EXPECT_EXIT(step_without_samples(), testing::ExitedWithCode(kExitFailed),
              "the run has waited 0.1 s for its samples of step 1");
}

TEST(Watchdog, TellsOfTheInnermostWaitThatHasNotEnded) {
  std::promise<std::string> told;
  Watchdog watchdog;
  const Watchdog::Wait outer(watchdog, [] { return "outer"; });
  const Watchdog::Wait inner(watchdog, [] { return "inner"; });
  {
    const Watchdog::Wait ended(watchdog, [] { return "ended"; });
  }
  watchdog.arm(0.01, [&](const std::string& account) { told.set_value(account); });
  EXPECT_EQ(told.get_future().get(), "inner");
}

}  // namespace
}  // namespace isotrain
