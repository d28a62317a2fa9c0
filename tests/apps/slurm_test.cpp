#include "tests/harness/interrupted.h"

namespace isotrain {
namespace {

/// experiments/slurm/train.sbatch, with shell scripts in place of srun and scontrol.
class Slurm : public Interrupted {
 protected:
  /// Runs the job as Slurm would, again for each requeue. `srun` gets iso-train's command line,
  /// SLURM_RESTART_COUNT, and the script's process as BATCH. Ends with a line such as "status 0
  /// after 2 requeues".
  std::string job(const std::string& srun, const std::string& flags = "") const {
    folder_.write("mock/srun",
                  "#!/bin/sh\nwhile [ \"$1\" != iso-train ]; do shift; done\n" + srun + '\n');
    folder_.write("mock/scontrol", "#!/bin/sh\n[ \"$*\" = 'requeue 7' ] && touch requeued\n");
    return shell(fmt::format(R"(
        chmod +x mock/*
        export PATH=$PWD/mock:$PATH SLURM_JOB_ID=7
        for count in $(seq 0 9); do
          SLURM_RESTART_COUNT=$count setsid --wait bash -c 'BATCH=$$ exec bash "$@"' - {} b {}
          status=$?
          rm requeued 2> /dev/null || break
        done
        echo status $status after $count requeues)",
                             fixture("../../experiments/slurm/train.sbatch"), flags));
  }
};

TEST_F(Slurm, AJobThatHitsItsTimeLimitAndLosesANodeEqualsAnUnbrokenOne) {
  const std::string flags = kJob + "--batch-size 4 --steps 300 --checkpoint-every 100";
  ASSERT_TRUE(gives("iso-train" + flags + out("a"), 0, {}));
  EXPECT_TRUE(
      gives(job(R"(
        rm -f b/log.h5
        "$@" &
        until [ -e b/log.h5 ]; do sleep 0.01; done
        case $SLURM_RESTART_COUNT in
          0) kill -USR1 $! ;;
          1) kill -KILL $! ;;
        esac
        wait $!)",
                flags),
            0, {"status 75; requeueing", "status 137; requeueing", "status 0 after 2 requeues"}));
  EXPECT_TRUE(same_logs("a", "b"));
}

TEST_F(Slurm, BadInputIsNotRequeued) {
  EXPECT_TRUE(gives(job(R"(exec "$@")", "--frobnicate"), 0, {"status 2 after 0 requeues"}));
}

TEST_F(Slurm, OnlyFailuresInARowMakeItGiveUp) {
  EXPECT_TRUE(gives(job("[ $SLURM_RESTART_COUNT = 2 ] && exit 75; exit 3"), 0,
                    {"giving up after 3 failures", "status 3 after 5 requeues"}));
}

// Slurm signals the script's process group, or its descendants, and srun would kill its ranks.
TEST_F(Slurm, ACancelledJobWaitsForItsCheckpointAndIsNotRequeued) {
  EXPECT_TRUE(gives(job(R"(
        sleep 0.2
        process=$$
        while [ $process -gt 1 ]; do
          [ $process = $BATCH ] && exit 143
          process=$(sed -n 's/^PPid:\s*//p' /proc/$process/status)
        done
        kill -TERM -$BATCH
        sleep 0.1
        exit 75)"),
                    0, {"status 75 after 0 requeues"}));
}

}  // namespace
}  // namespace isotrain
