#include "compiler/verify.h"

#include <gtest/gtest.h>

#include "tests/harness/expect.h"
#include "tests/harness/local_run.h"

namespace isotrain {
namespace {

/// Each test breaks a sound plan in one way.
class Verifier : public testing::Test {
 protected:
  void SetUp() override { verify(plan_); }

  std::vector<FunctionCall>& calls(int stage) {
    Program& program = plan_.programs[0];
    return program.rank_programs[program.folded.rank({.stage = stage})].calls;
  }

  auto call(int stage, const std::string& function, int microbatch = 0) {
    return std::ranges::find_if(calls(stage), [&](const FunctionCall& each) {
      return plan_.functions[each.function].name == function &&
             (each.microbatch == microbatch || each.microbatch < 0);
    });
  }

  std::vector<Instruction>& instructions(int stage, const std::string& function) {
    return plan_.functions[call(stage, function)->function].instructions;
  }

  Instruction& first(int stage, const std::string& function, Action action) {
    return *std::ranges::find(instructions(stage, function), action,
                              [](const Instruction& each) { return each.route.action; });
  }

  Instruction& first_accumulation() {
    return *std::ranges::find_if(instructions(0, "backward"), [](const Instruction& each) {
      return !each.accumulations.empty();
    });
  }

  testing::AssertionResult rejects(std::initializer_list<std::string_view> parts) const {
    return throws<RunError>([&] { verify(plan_); }, parts);
  }

  Plan plan_ = resolve_job(job_from("--model resnet8 --data synthetic --batch-size 32 --grain 4"))
                   .plan(parse_layout("dp=2,tp=2,pp=2"));
};

TEST_F(Verifier, RejectsAShardThatMissesTheOtherGroups) {
  plan_ = resolve_job(job_from("--model resnet8 --data synthetic --batch-size 32 --grain 4"))
              .plan(parse_layout("dp=4,shard-group=2"));
  verify(plan_);
  for (Function& function : plan_.functions) {
    for (Instruction& each : function.instructions) {
      if (each.route.axis == Axis::AcrossGroups) each.route.axis = Axis::World;
    }
  }
  EXPECT_TRUE(rejects({"summed over the groups 0 times"}));
}

TEST_F(Verifier, RejectsASendThatNobodyReceives) {
  calls(0).push_back(*call(0, "depart"));
  EXPECT_TRUE(rejects({"deadlock", "stage 0 waits for 'send pp+1'"}));
}

TEST_F(Verifier, RejectsACycleOfWaits) {
  // The first stage now needs a gradient before it has sent the activations for it.
  std::iter_swap(call(0, "depart"), call(0, "gradient_arrive", 1));
  EXPECT_TRUE(rejects({"deadlock", "stage 0 waits for 'receive pp+1'", "stage 1 waits for"}));
}

TEST_F(Verifier, RejectsMessagesOfDifferentLengths) {
  first(0, "depart", Action::Send).inputs[0].bytes -= 256;
  EXPECT_TRUE(rejects({"'send pp+1'", "does not match", "'receive pp-1'"}));
}

TEST_F(Verifier, RejectsMessagesOutOfOrder) {
  std::swap(call(1, "arrive", 0)->microbatch, call(1, "arrive", 1)->microbatch);
  EXPECT_TRUE(rejects({"does not match"}));
}

TEST_F(Verifier, RejectsRanksInDifferentCollectives) {
  first(0, "forward", Action::AllToAll).route.action = Action::AllReduce;
  EXPECT_TRUE(rejects({"all_reduce over tp", "does not match", "all_to_all over tp"}));
}

TEST_F(Verifier, RejectsAReadBeforeTheReceiveEnds) {
  call(1, "forward")->waits.clear();
  EXPECT_TRUE(rejects({"stage 1", "without waiting"}));
}

TEST_F(Verifier, RejectsACollectiveThatDoesNotWaitForItsInput) {
  first(0, "forward", Action::AllToAll).waits.clear();
  EXPECT_TRUE(rejects({"all_to_all", "without waiting"}));
}

TEST_F(Verifier, RejectsOverwritingASendInFlight) {
  for (const char* function : {"backward", "gradient_depart"}) {
    call(1, function, 1)->base[Segment::GradientDeparture] =
        call(1, function, 0)->base[Segment::GradientDeparture];
  }
  EXPECT_TRUE(rejects({"stage 1", "still in use"}));
}

TEST_F(Verifier, RejectsTwoMicrobatchesInOneFrame) {
  call(0, "forward", 1)->base[Segment::Stash] = call(0, "forward", 0)->base[Segment::Stash];
  EXPECT_TRUE(rejects({"has been overwritten"}));
}

TEST_F(Verifier, RejectsSumsThatWereNotCleared) {
  first(0, "start", Action::Kernel) = instructions(0, "start").back();
  EXPECT_TRUE(rejects({"weights_sums", "never written"}));
}

TEST_F(Verifier, RejectsAnOperandOutsideItsBuffer) {
  first(0, "forward", Action::Kernel).outputs[0].offset += 256;
  EXPECT_TRUE(rejects({"reaches outside"}));
}

TEST_F(Verifier, RejectsAMisalignedTile) {
  call(0, "forward")->base[Segment::Stash] += 64;
  EXPECT_TRUE(rejects({"not aligned"}));
}

TEST_F(Verifier, RejectsAMissingAccumulation) {
  Instruction& accumulate = first_accumulation();
  accumulate.accumulations.clear();
  EXPECT_TRUE(rejects({"accumulated 0 times"}));
}

TEST_F(Verifier, RejectsADoubledAccumulation) {
  call(0, "backward", 1)->first_grain = 0;
  EXPECT_TRUE(rejects({"grain 0", "accumulated 2 times"}));
}

TEST_F(Verifier, RejectsADepositIntoAnotherWeight) {
  first_accumulation().outputs[0].offset = 0;
  EXPECT_TRUE(rejects({"wrong sum"}));
}

TEST_F(Verifier, RejectsAnUpdateFromUnreducedSums) {
  Instruction& reduction = *std::ranges::find(
      plan_.functions[call(0, "backward", 3)->function].instructions, Action::ReduceScatter,
      [](const Instruction& each) { return each.route.action; });
  reduction.route.action = Action::Copy;
  reduction.inputs = reduction.outputs;
  EXPECT_TRUE(rejects({"reduced 0 times"}));
}

TEST_F(Verifier, RejectsGrainsOfOneTpRankThatNeverReachTheOther) {
  plan_ = resolve_job(job_from("--model resnet8 --data synthetic --batch-size 8 --grain 4"))
              .plan(parse_layout("tp=2,split-grains=all"));
  verify(plan_);
  for (Function& function : plan_.functions) {
    for (Instruction& each : function.instructions) {
      if (each.route.reduces() && each.route.axis == Axis::Tensor) each.route.axis = Axis::Pipeline;
    }
  }
  EXPECT_TRUE(rejects({"summed over the TP ranks 0 times"}));
}

TEST_F(Verifier, RejectsAKernelThatLacksAPartOrStartsTooSoon) {
  const Plan whole = plan_of("--model resnet8 --batch-size 8", "threads=2");
  const auto second_part = [&]() -> Instruction& {
    plan_ = whole;
    return *std::ranges::find_if(instructions(0, "forward"), [](const Instruction& each) {
      return each.part.number == 1 && !each.follows.empty();
    });
  };
  verify(whole);
  second_part().part = {};
  EXPECT_TRUE(rejects({"lacks another"}));
  second_part().follows.clear();
  EXPECT_TRUE(rejects({"another thread"}));
}

TEST_F(Verifier, RejectsPartsWithOneWorkspace) {
  // The stem is a chunk, in whose backward pass only one kernel has a workspace.
  plan_ = plan_of("--model resnet8 --image-size 8 --batch-size 8 --freeze conv1.*",
                  "threads=2,chunks=2,cuts=1");
  verify(plan_);
  std::vector<Instruction>& all = instructions(0, "forward");
  const auto second = std::ranges::find_if(all, [](const Instruction& each) {
    return each.part.number == 1 && each.part.rounds == 1 && each.workspace;
  });
  ASSERT_NE(second, all.end());
  second->workspace = std::prev(second)->workspace;
  EXPECT_TRUE(rejects({"workspace of another part"}));
}

TEST_F(Verifier, RejectsASecondRoundThatIsMissingOrEarly) {
  const Plan whole = plan_of("--model resnet8 --batch-size 8", "threads=2");
  const auto second_round = [&]() -> Instruction& {
    plan_ = whole;
    return *std::ranges::find_if(instructions(0, "forward"),
                                 [](const Instruction& each) { return each.part.round == 1; });
  };
  second_round().part.round = 0;
  EXPECT_TRUE(rejects({"lacks another"}));
  second_round().follows.clear();
  EXPECT_TRUE(rejects({"another thread"}));
  std::optional<Operand>& workspace = second_round().workspace;
  if (workspace) workspace->bytes /= 2;
  EXPECT_TRUE(rejects({"too short"}));
}

TEST_F(Verifier, RejectsAKernelAsideThatDoesNotWaitForItsInput) {
  plan_ = resolve_job(job_from("--model resnet8 --data synthetic --batch-size 8 --grain 4"))
              .plan({}, DeviceKind::Cuda);
  verify(plan_);
  std::vector<Instruction>& all = instructions(0, "backward");
  for (Instruction& each : all) {
    if (each.is_aside) each.follows.clear();
  }
  EXPECT_TRUE(rejects({"another thread"}));
}

TEST_F(Verifier, RejectsThreadsThatAddFloatsAtOnce) {
  plan_ = resolve_job(
              job_from("--sums float --model resnet8 --data synthetic --batch-size 8 --grain 4"))
              .plan(parse_layout("threads=2"));
  verify(plan_);
  std::ranges::find_if(instructions(0, "backward"), [](const Instruction& each) {
    return !each.accumulations.empty() && each.thread == 1;
  })->follows.clear();
  EXPECT_TRUE(rejects({"deposit", "another thread"}));
}

}  // namespace
}  // namespace isotrain
