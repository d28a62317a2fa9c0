#include <gtest/gtest.h>

#include <cstdlib>
#include <set>

#include "backend/open_backend.h"
#include "compiler/groups.h"
#include "tests/harness/lazy_device.h"
#include "tests/harness/local_run.h"
#include "tools/check/compare.h"

namespace isotrain {

namespace {

const std::string kDeviceJob =
    "--model resnet8 --data synthetic --image-size 8 --batch-size 8 --grain 2 --steps 16 "
    "--momentum 0.9";

LazyDevice& device_of(LocalRun& run) { return dynamic_cast<LazyDevice&>(*run.backend); }

/// Whether a run still gives the right results after its plan is tampered with.
bool survives(const std::string& layout, const std::function<void(Plan&)>& tamper) {
  LocalRun run(job_from(kDeviceJob), parse_layout(layout), Kernels::Cpu, tamper);
  try {
    return compare_logs(LocalRun(kDeviceJob, "dp=1").finish(), run.finish()).identical;
  } catch (const std::runtime_error&) {
    return false;
  }
}

/// Takes away all waits of one stream for another.
std::function<void(Plan&)> without_waits(StreamId waiter, StreamId awaited) {
  return [=](Plan& plan) {
    for (Function& function : plan.functions) {
      for (Instruction& instruction : function.instructions) {
        if (instruction.route.stream != waiter) continue;
        std::erase_if(instruction.waits,
                      [&](int i) { return function.instructions[i].route.stream == awaited; });
      }
    }
    for (RankProgram& rank_program : plan.programs[0].rank_programs) {
      for (FunctionCall& call : rank_program.calls) {
        std::erase_if(call.waits, [&](const CallWait& wait) {
          return wait.waiter == waiter && wait.stream == awaited;
        });
      }
    }
  };
}

TEST(LazyDevice, ShowsAMissingWait) {
  EXPECT_TRUE(survives("dp=2,tp=2,pp=2,offload=all", [](Plan& /*plan*/) {}));
  EXPECT_FALSE(survives("pp=2", without_waits(StreamId::Compute, StreamId::ActivationsIn)));
  EXPECT_FALSE(survives("pp=2", without_waits(StreamId::GradientsOut, StreamId::Compute)));
  EXPECT_FALSE(survives("tp=2", without_waits(StreamId::Compute, StreamId::Collective)));
  EXPECT_FALSE(survives("dp=2", without_waits(StreamId::Replicas, StreamId::Compute)));
  EXPECT_FALSE(survives("dp=1", without_waits(StreamId::Download, StreamId::Compute)));
  EXPECT_FALSE(survives("offload=optimizer", without_waits(StreamId::Host, StreamId::Download)));
  EXPECT_FALSE(survives("offload=optimizer", without_waits(StreamId::Upload, StreamId::Host)));
}

TEST(LazyDeviceDeathTest, HidesItsMemoryFromTheHost) {
  LocalRun run(kDeviceJob, "dp=1");
  const Rank& rank = run.trainer.executor().ranks()[0];
  EXPECT_DEATH(static_cast<void>(*rank.host<volatile char>(rank.state().clock)), "");
}

TEST(Step, BlocksOnlyAtItsEndAndLaunchesGraphs) {
  LocalRun run(kDeviceJob, "dp=1");
  const int before = device_of(run).synchronizations;
  run.step();
  // Once for each queue: compute, upload and download.
  EXPECT_EQ(device_of(run).synchronizations - before, 3);
  EXPECT_GE(device_of(run).graph_launches, 2 * 4)
      << "a forward and a backward function for each microbatch";
}

TEST(Step, ReadsTheNextBatchWhileTheDeviceWorks) {
  LocalRun run(kDeviceJob, "dp=1");
  const std::vector samples{0, 1, 2, 3, 4, 5, 6, 7};
  const std::vector others{8, 9, 10, 11, 12, 13, 14, 15};
  Executor& executor = run.trainer.executor();
  const auto stage = [&](const std::vector<int>& batch) {
    executor.stage(run.work.training_batch(8), training_feed(run.work, batch, 0));
  };
  stage(samples);
  const double alone = executor.run().totals.loss.value();
  stage(samples);
  const int before = device_of(run).synchronizations;
  const StepResult overlapped = executor.run({}, [&] {
    EXPECT_EQ(device_of(run).synchronizations, before);
    stage(others);
  });
  EXPECT_EQ(overlapped.totals.loss.value(), alone);
  EXPECT_NE(executor.run().totals.loss.value(), alone);
}

TEST(Groups, AreKnownToAllTheirMembers) {
  const Plan plan =
      resolve_job(job_from("--model tied_mlp --data synthetic --batch-size 5 --grain 2"))
          .plan(parse_layout("dp=4,tp=2,pp=3,chunks=2"));
  std::map<Group, std::set<int>> members;
  for (int rank = 0; rank < plan.mesh().ranks(); ++rank) {
    for (const Group& group : groups_of(plan, rank)) members[group].insert(rank);
  }
  for (const auto& [group, ranks] : members)
    EXPECT_EQ(ranks, std::set(group.ranks.begin(), group.ranks.end()));
  EXPECT_TRUE(members.contains({0, {16, 0}})) << "the last stage hands on to the first";
}

TEST(LocalRank, ComesFromMpirunBeforeSlurm) {
  ::setenv("SLURM_LOCALID", "3", 1);
  EXPECT_EQ(local_rank(), 3);
  ::setenv("OMPI_COMM_WORLD_LOCAL_RANK", "5", 1);
  EXPECT_EQ(local_rank(), 5);
  ::unsetenv("SLURM_LOCALID");
  ::unsetenv("OMPI_COMM_WORLD_LOCAL_RANK");
  EXPECT_EQ(local_rank(), 0);
}

TEST(Tracing, ChangesNothingAndFollowsEveryWait) {
  const std::string flags =
      "--model resnet8 --data synthetic --image-size 9 --batch-size 8 --grain 2 --steps 2";
  LocalRun run(flags, "dp=2,tp=2,pp=2,offload=optimizer");
  run.trainer.executor().set_tracing(true);
  run.step();
  for (const Rank& rank : run.trainer.executor().ranks()) {
    const std::vector<Span> spans = rank.spans();
    size_t steps = 0;
    for_each_instruction(run.plan, run.plan.programs[0].rank_program(rank.at()),
                         [&](const IssuedInstruction& issued) {
                           const Span& span = spans.at(steps++);
                           EXPECT_EQ(&span.first.instruction(), &issued.instruction());
                           for (const int index : issued.instruction().waits)
                             EXPECT_GE(span.begin, (&span - issued.index + index)->end);
                         });
    EXPECT_EQ(steps, spans.size());
  }
  EXPECT_EQ(run.finish().train.digest, LocalRun(flags, "dp=1").finish().train.digest);
}

TEST(Tracing, MayStartAndStopBetweenTheStepsOfThreads) {
  const std::string flags =
      "--model resnet8 --data synthetic --image-size 9 --batch-size 8 --grain 2 --steps 4";
  LocalRun run(flags, "threads=2");
  for (const bool is_traced : {false, true, true, false}) {
    run.trainer.executor().set_tracing(is_traced);
    run.step();
    const std::vector<Span> spans = run.trainer.executor().ranks().front().spans();
    EXPECT_EQ(spans.empty(), !is_traced);
    for (const Span& span : spans) EXPECT_GT(span.end, 0);
  }
  EXPECT_EQ(run.finish().train.digest, LocalRun(flags, "dp=1").finish().train.digest);
}

}  // namespace

}  // namespace isotrain
