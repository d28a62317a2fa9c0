#include <gtest/gtest.h>

#include "compiler/instruction_cursor.h"
#include "compiler/print.h"
#include "compiler/verify.h"
#include "tests/harness/expect.h"
#include "tests/harness/local_run.h"

namespace isotrain {

namespace {

const std::string kVitBase = "--model vit_base_patch16_224 --opt adamw --batch-size 4 --grain 1";

TEST(Threads, WithAGrainEachNeverWaitForEachOthersMemory) {
  const Plan plan = plan_of("--model resnet20 --batch-size 64", "threads=2");
  int kernels = 0;
  for (const Function& function : plan.functions) {
    if (function.name.find("backward") == std::string::npos) continue;
    for (const Instruction& instruction : function.instructions) {
      // They share the classifier's gradient.
      const std::string name = name_of(plan, instruction);
      if (!name.starts_with("conv") && !name.starts_with("batch_norm")) continue;
      kernels += instruction.thread;
      EXPECT_TRUE(instruction.follows.empty()) << name;
    }
  }
  EXPECT_GT(kernels, 50);
}

TEST(Zero, EachStageShardsOneMoreKind) {
  const MemoryUse none = plan_of(kVitBase, "dp=4,zero=0").memory({});
  const MemoryUse two = plan_of(kVitBase, "dp=4,zero=2").memory({});
  const MemoryUse three = plan_of(kVitBase, "dp=4,zero=3").memory({});
  EXPECT_GE(two.weights, none.weights);
  EXPECT_LT(two.gradients, none.gradients * 26 / 100);
  EXPECT_LT(three.weights, none.weights * 26 / 100);
  EXPECT_LT(three.device(), none.device() * 45 / 100);
}

TEST(Zero, ShardsOnlyWithinAGroup) {
  const MemoryUse of_two = plan_of(kVitBase, "dp=2,zero=3").memory({});
  const Plan grouped = plan_of(kVitBase, "dp=4,zero=3,shard-group=2");
  EXPECT_EQ(grouped.memory({}).weights, of_two.weights);
  EXPECT_EQ(grouped.memory({}).optimizer, of_two.optimizer);
  // Each sum crosses between the groups once in a step, however many microbatches there are.
  const Plan plan = plan_of("--model vit_base_patch16_224 --batch-size 8 --grain 1",
                            "dp=4,zero=3,shard-group=2,microbatches=2");
  int64_t across = 0;
  for_each_instruction(plan, plan.programs[0].rank_program({}),
                       [&](const IssuedInstruction& issued) {
                         const Route& route = issued.instruction().route;
                         EXPECT_FALSE(route.communicates() && route.axis == Axis::Data);
                         if (route.axis == Axis::AcrossGroups)
                           across += issued.instruction().inputs[0].bytes;
                       });
  EXPECT_EQ(across, plan.memory({}).gradients);
  EXPECT_TRUE(
      throws([] { plan_of(kVitBase, "dp=4,shard-group=3"); }, {"--shard-group 3", "4 replicas"}));
}

TEST(TensorParallelism, DividesAllOfAVitsActivations) {
  const ResolvedJob work = resolve_job(job_from(
      "--data synthetic --model vit_base_patch16_224 --precision bf16 --batch-size 32 --max-tp 4"));
  for (const DeviceKind device : {DeviceKind::Cpu, DeviceKind::Cuda}) {
    const auto kept = [&](const char* layout) {
      return static_cast<double>(
          work.plan(parse_layout(layout), device, false).largest_memory(0).activations);
    };
    EXPECT_GT(kept("tp=1") / kept("tp=2"), 2.2);
    EXPECT_GT(kept("tp=1") / kept("tp=4"), 4.2);
    EXPECT_LT(kept("tp=1") / kept("tp=4,shard-activations=false"), 2.3);
  }
}

TEST(Offload, LeavesOnlyWhatItSaysOnTheDevice) {
  const MemoryUse none = plan_of(kVitBase, "dp=1").memory({});
  const MemoryUse optimizer = plan_of(kVitBase, "offload=optimizer").memory({});
  const MemoryUse all = plan_of(kVitBase, "offload=all").memory({});
  EXPECT_LT(optimizer.optimizer, none.optimizer / 100);
  EXPECT_GT(optimizer.host, 3 * none.weights);
  EXPECT_EQ(all.weights + all.gradients, 0);
  EXPECT_LT(all.device(), none.device() / 6);
}

TEST(Recompute, CutsActivationsAtLeastThreefold) {
  const auto needed = [](const char* layout) {
    const MemoryUse use = plan_of("--model vit_base_patch16_224", layout).memory({});
    return use.activations + use.workspace;
  };
  EXPECT_LT(3 * needed("recompute=all"), needed("dp=1"));
  EXPECT_GT(needed("recompute=1-12"), needed("recompute=all"));
  EXPECT_LT(needed("recompute=1-12"), needed("dp=1"));
  EXPECT_TRUE(throws([&] { needed("recompute=26"); }, {"block 26", "0 to 25"}));
}

TEST(MemoryCap, RefusesWithABreakdownAndFlagsThatReallyFit) {
  std::string message;
  try {
    plan_of(kVitBase, "dp=4,mem-cap=600M");
  } catch (const InputError& error) {
    message = error.what();
  }
  ASSERT_TRUE(mentions(message, {"600.0 MiB", "weights", "gradients", "optimizer", "activations",
                                 "workspace", "would fit with --offload all"}));
  EXPECT_LE(plan_of(kVitBase, "dp=4,mem-cap=600M,offload=all").memory({}).device(), 600 << 20);
  EXPECT_TRUE(throws([] { plan_of("--model resnet20", "mem-cap=1M"); }, {"No mix", "--grain"}));
}

TEST(Buckets, AreCutAtTheGivenWeightsAndReducedDuringTheBackwardPass) {
  const Plan plan = plan_of("--model resnet50", "dp=2,bucket-splits=107,160");
  const ParamStore& store = plan.state({}).weights;
  ASSERT_EQ(store.buckets.size(), 3U);
  const auto last = std::ranges::find(store.slots, store.buckets[2].first_page, &Slot::first_page);
  EXPECT_EQ(plan.network->parameters[last->parameter].name, "fc.bias");

  std::vector<int> accumulations_before;
  int accumulation = 0;
  for_each_instruction(plan, plan.programs[0].rank_program({}),
                       [&](const IssuedInstruction& issued) {
                         accumulation += count_of(issued.instruction().accumulations);
                         if (issued.instruction().route.action == Action::ReduceScatter)
                           accumulations_before.push_back(accumulation);
                       });
  EXPECT_LT(accumulations_before.at(0), accumulations_before.at(1));
  EXPECT_LT(accumulations_before.at(1), accumulation);
  EXPECT_EQ(plan_of("--model resnet50", "dp=2,bucket-mb=50").state({}).weights.buckets.size(), 4U);
  EXPECT_TRUE(
      throws([] { plan_of("--model resnet50", "bucket-splits=161"); }, {"161", "1 to 160"}));
}

TEST(Precision, HalvesTheWeightsOnTheWire) {
  const auto gathered = [](const char* precision) {
    const Plan plan = plan_of(kVitBase + " --precision " + precision, "dp=4");
    int64_t bytes = 0;
    for_each_instruction(plan, plan.programs[0].rank_program({}),
                         [&](const IssuedInstruction& issued) {
                           if (issued.instruction().route.action == Action::AllGather)
                             bytes += issued.instruction().outputs[0].bytes;
                         });
    return bytes;
  };
  EXPECT_EQ(2 * gathered("bf16"), gathered("fp32"));
}

}  // namespace

}  // namespace isotrain
