#include <fmt/format.h>
#include <gtest/gtest.h>

#include <random>

#include "compiler/emit/packing.h"
#include "compiler/print.h"
#include "compiler/schedule.h"
#include "compiler/verify.h"
#include "tests/harness/expect.h"
#include "tests/harness/local_run.h"

namespace isotrain {
namespace {

double flops_of(const Plan& plan, const Coordinates& at) {
  double flops = 0;
  for_each_instruction(plan, plan.programs[0].rank_program(at),
                       [&](const IssuedInstruction& issued) {
                         if (issued.instruction().kernel < 0) return;
                         const Kernel& kernel = plan.kernels[issued.instruction().kernel];
                         flops += kernel.op->flops(kernel.tiles);
                       });
  return flops;
}

TEST(Grains, DifferByAtMostOneInTraining) {
  EXPECT_EQ(Batch::for_training(100, 32).grains, (std::vector{25, 25, 25, 25}));
  EXPECT_EQ(Batch::for_training(10, 4).grains, (std::vector{4, 3, 3}));
  EXPECT_EQ(Batch::for_training(3, 32).grains, std::vector{3});
  EXPECT_EQ(Batch::for_evaluation(10, 4).grains, (std::vector{4, 4, 2}));
}

TEST(Cuts, MinimizeTheCostliestStage) {
  EXPECT_EQ(balanced_cuts({9, 1, 1, 1, 1, 5}, 2), (std::vector{0, 1, 6}));
  EXPECT_EQ(balanced_cuts({1, 2, 3, 4, 5, 6, 7, 8, 9}, 3), (std::vector{0, 5, 7, 9}));
  EXPECT_EQ(balanced_cuts({0, 0, 9}, 3), (std::vector{0, 1, 2, 3}));
}

TEST(Cuts, BalanceTheWorkOfRealModels) {
  for (const char* model : {"--model resnet50", "--model vit_base_patch16_224"}) {
    const Plan plan = plan_of(model, "pp=2");
    EXPECT_NEAR(flops_of(plan, {.stage = 0}) / flops_of(plan, {.stage = 1}), 1, 0.25) << model;
  }
}

TEST(Placement, RefusesWhatCannotBe) {
  const auto make = [](const char* layout) {
    return [layout] { plan_of("--model resnet8", layout); };
  };
  EXPECT_TRUE(throws(make("tp=4"), {"--tp 4", "--max-tp 4"}));
  EXPECT_TRUE(throws(make("pp=6"), {"--pp 6", "--pp 5 or less"}));
  EXPECT_TRUE(throws(make("pp=3,cuts=2"), {"--cuts 2", "2 cuts"}));
  EXPECT_TRUE(throws(make("pp=3,cuts=3,3"), {"--cuts 3,3", "rising"}));
  EXPECT_TRUE(throws(make("pp=2,cuts=5"), {"--cuts 5", "1 to 4"}));
}

TEST(TensorParallelism, DividesWeightsAndWork) {
  for (const char* model : {"resnet20", "resnet18", "resnet50", "vit_base_patch16_224"}) {
    const std::string flags = std::string("--num-classes 10 --model ") + model;
    const Plan one = plan_of(flags, "dp=1");
    const Plan two = plan_of(flags, "tp=2");
    for (const int tp_rank : {0, 1}) {
      EXPECT_LT(flops_of(two, {.tp_rank = tp_rank}), 0.53 * flops_of(one, {})) << model;
      EXPECT_LT(two.memory({.tp_rank = tp_rank}).weights, one.memory({}).weights * 53 / 100)
          << model;
    }
  }
}

TEST(Zero, StageOneShardsTheOptimizer) {
  const std::string flags = "--model vit_tiny_patch4_32 --opt adam";
  const MemoryUse whole = plan_of(flags, "dp=3,zero=0").memory({});
  EXPECT_GE(whole.optimizer, 2 * whole.weights);
  EXPECT_LT(plan_of(flags, "dp=3").memory({}).optimizer, whole.optimizer * 34 / 100);
}

TEST(Memory, GrowsWithMicrobatchesUnderGPipeOnly) {
  const auto activations = [](int microbatches, const char* schedule) {
    const Plan plan =
        plan_of(fmt::format("--model resnet20 --grain 8 --batch-size {}", 8 * microbatches),
                fmt::format("pp=3,schedule={}", schedule));
    return plan.memory({.stage = 1}).activations;
  };
  EXPECT_EQ(activations(64, "1f1b"), activations(8, "1f1b"));
  EXPECT_GT(activations(64, "gpipe"), 7 * activations(8, "gpipe"));
}

TEST(Packing, ReusesMemoryWithoutOverlap) {
  std::mt19937 random(1);
  std::vector<Lifetime> items(300);
  for (Lifetime& item : items) {
    item.bytes = 1 + static_cast<int>(random() % 1000);
    item.first = static_cast<int>(random() % 200);
    item.last = item.first + static_cast<int>(random() % 20);
  }
  const int64_t total = pack(items);
  int64_t most_alive = 0;
  for (const Lifetime& a : items) {
    int64_t alive = 0;
    for (const Lifetime& b : items) {
      if (b.first > a.first || a.first > b.last) continue;
      alive += b.bytes;
      EXPECT_TRUE(&a == &b || a.offset + a.bytes <= b.offset || b.offset + b.bytes <= a.offset);
    }
    most_alive = std::max(most_alive, alive);
  }
  EXPECT_GE(total, most_alive);
  EXPECT_LT(total, most_alive * 5 / 4);
}

TEST(Folding, KeepsAPlanForManyRanksSmall) {
  const std::string flags = "--model vit_base_patch16_224 --max-tp 4 --grain 4 --batch-size ";
  const Plan few = plan_of(flags + "64", "dp=2,tp=4,pp=4");
  const Plan many = plan_of(flags + "32768", "dp=1024,tp=4,pp=4");
  EXPECT_EQ(many.mesh().ranks(), 16384);
  EXPECT_EQ(many.programs[0].rank_programs.size(), 16U);
  EXPECT_EQ(many.functions.size(), few.functions.size());
  verify(many);
}

TEST(Folding, GivesAMicrobatchTheSameBuffersForAnyNumberOfGrains) {
  const auto buffers = [](const char* samples) {
    return plan_of(std::string("--model resnet20 --batch-size ") + samples, "microbatches=1")
        .buffers.size();
  };
  EXPECT_EQ(buffers("4096"), buffers("64"));
}

TEST(Plan, NeverHasATransportAddFloats) {
  const Plan plan = plan_of("--model resnet50", "dp=2,tp=2,pp=2");
  int reductions = 0;
  for (const Function& function : plan.functions) {
    for (const Instruction& instruction : function.instructions) {
      if (!instruction.route.reduces()) continue;
      EXPECT_EQ(instruction.type, DType::I64);
      ++reductions;
    }
  }
  EXPECT_GT(reductions, 0);
}

TEST(Plan, Prints) {
  const Plan plan = plan_of("--model resnet8 --batch-size 128", "dp=2,tp=2,pp=2");
  EXPECT_TRUE(
      mentions(print_plan(plan), {"all_to_all over tp", "send pp+1", "reduce_scatter over dp",
                                  "deposit", "shared by 2 replicas"}));
  EXPECT_EQ(print_schedule(plan), "0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n");
  EXPECT_TRUE(mentions(print_model(plan), {"stem", "layer3.0", "head"}));
}

}  // namespace
}  // namespace isotrain
