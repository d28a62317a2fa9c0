#include "sim/simulate.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <numeric>

#include "tests/harness/clusters.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"
#include "tests/harness/local_run.h"

namespace isotrain {
namespace {

TEST(Simulator, CountsTheKnownWorkOfResNet50) {
  // 4.089 G multiply-adds forward and twice that backward, less the stem's input gradient.
  const double flops = 2 * (3 * 4.089184256e9 - 64.0 * 3 * 49 * 112 * 112);
  const Prediction one = predict("--model resnet50", "dp=1");
  EXPECT_NEAR(one.step_seconds, 128 * flops / 1e12, 1e-6);
  EXPECT_NEAR(one.images_per_second, 1e12 / flops, 1e-4);
  EXPECT_NEAR(predict("--model resnet50", "dp=4").step_seconds, one.step_seconds / 4, 1e-6);
}

TEST(Simulator, GivesTheTextbookBubble) {
  // Each stage has three layers; the embedding and the head are a thousandth of that.
  const std::string flags = "--model vit_base_patch4_32 --num-classes 2 --grain 1 --batch-size 8";
  const double serial = predict(flags, "dp=1").step_seconds;
  for (const char* layout : {"pp=4,schedule=gpipe", "pp=4,schedule=1f1b"}) {
    const double step = predict(flags, layout).step_seconds;
    EXPECT_NEAR(step / (serial / 4), (8 + 3) / 8.0, 0.003) << layout;
  }
}

TEST(Simulator, GivesTheTextbookRingTime) {
  const auto seconds_at_one_gb_per_s = [](const char* layout, int devices) {
    Cluster cluster = ideal_cluster();
    cluster.device.fp32_tflops = 1e9;
    cluster.node.devices = devices;
    if (devices == 4) cluster.node.link_gb_per_s = 1;
    cluster.network.gbit_per_nic = 8;
    return predict("--model vit_small_patch16_224", layout, cluster).step_seconds;
  };
  const double gigaweights = 0.022050664;
  // Eight bytes out, and four or eight back, of which each rank sends three quarters.
  EXPECT_NEAR(seconds_at_one_gb_per_s("dp=4", 4), 12 * gigaweights * 3 / 4, 1e-3);
  EXPECT_NEAR(seconds_at_one_gb_per_s("dp=4,zero=0", 4), 16 * gigaweights * 3 / 4, 1e-3);
  EXPECT_NEAR(seconds_at_one_gb_per_s("dp=4", 2), 12 * gigaweights * 3 / 4, 1e-3);
}

TEST(Simulator, ShrinksTheBubbleAsTheSchedulesPromise) {
  const std::string flags = "--model vit_base_patch4_32 --num-classes 2 --grain 1 --batch-size 8";
  const double busy = predict(flags, "dp=1").step_seconds / 4;
  const auto bubble = [&](const char* layout) {
    return predict(flags, layout).step_seconds / busy - 1;
  };
  // Narayanan et al.: (stages - 1) / (chunks x microbatches). ZB-H1: a third of 1F1B's, if a
  // forward pass and the two halves of a backward pass take equally long, as they nearly do.
  EXPECT_NEAR(bubble("pp=4,schedule=interleaved,chunks=3"), 3 / 24.0, 0.005);
  EXPECT_NEAR(bubble("pp=4,schedule=zero-bubble"), 1 / 8.0, 0.02);
  // ZB-V has half of that, and what its 8 chunks of 26 blocks leave uneven.
  EXPECT_LT(bubble("pp=4,schedule=zbv"), 1 / 8.0);
  EXPECT_LT(bubble("pp=4,schedule=dualpipev"), 3 / 16.0);
}

TEST(Simulator, FindsNoReceiveSpinningBesideAGpusKernels) {
  const ResolvedJob work =
      synthetic("--model vit_base_patch4_32 --num-classes 2 --grain 1 --batch-size 8");
  // The share of the kernels' time in which a receive of their rank waits for its peer.
  const auto beside_a_receive = [&](const std::string& layout) {
    const Plan plan = work.plan(parse_layout(layout), DeviceKind::Cuda, false);
    double all = 0;
    double beside = 0;
    const StepSimulation simulated = simulate_step(plan, plan.programs[0], ideal_cluster(), {});
    for (const std::vector<Task>& tasks : simulated.tasks) {
      for (const Task& run : tasks) {
        if (run.span.first.instruction().route.stream != StreamId::Compute) continue;
        double longest = 0;
        for (const Task& other : tasks) {
          if (other.span.first.instruction().route.action != Action::Receive) continue;
          longest = std::max(longest, std::min(run.span.end, other.moves_from) -
                                          std::max(run.span.begin, other.span.begin));
        }
        all += run.span.end - run.span.begin;
        beside += longest;
      }
    }
    return beside / all;
  };
  for (const char* layout : {"pp=4,schedule=1f1b", "pp=4,schedule=gpipe",
                             "pp=4,schedule=interleaved,chunks=3", "pp=4,schedule=zero-bubble"}) {
    EXPECT_GT(beside_a_receive(layout + std::string(",overlap-p2p=true")), 0.5) << layout;
    EXPECT_LT(beside_a_receive(layout), 0.01) << layout;
  }
}

TEST(Simulator, HidesReductionsBehindTheBackwardPass) {
  Cluster cluster = ideal_cluster();
  cluster.node.link_gb_per_s = 1;
  const auto seconds = [&](const char* layout) {
    return predict("--model vit_small_patch16_224", layout, cluster).step_seconds;
  };
  const double reduction = 8 * 0.022050664 * 3 / 4;
  EXPECT_NEAR(seconds("dp=4,bucket-mb=1000") - seconds("dp=4,bucket-mb=4"), reduction,
              reduction / 10);
}

TEST(Simulator, RefusesAPrecisionOrAnOffloadThatTheClusterLacks) {
  Cluster cluster = ideal_cluster();
  EXPECT_TRUE(throws([&] { predict("--model resnet8 --precision bf16", "dp=1", cluster); },
                     {"device.bf16_tflops"}));
  EXPECT_TRUE(throws([&] { predict("--model resnet8", "offload=all", cluster); },
                     {"host.memory_gb_per_s"}));
}

TEST(Simulator, SaysWhetherThePlanFits) {
  Cluster cluster = load_cluster("dgx-h100");
  const Plan plan = synthetic("--model resnet50").plan(parse_layout("pp=2"), DeviceKind::Cuda);
  EXPECT_EQ(predict_memory(plan, cluster).peak_bytes,
            plan.memory({}).device() + (int64_t{1} << 30));
  EXPECT_TRUE(predict_memory(plan, cluster).fits());
  cluster.device.memory_gib = 2;
  EXPECT_FALSE(predict_memory(plan, cluster).fits());
}

TEST(Simulator, AddsTheBuffersOfTheLongestReduction) {
  Cluster cluster = ideal_cluster();
  const Plan plan =
      synthetic("--model resnet50").plan(parse_layout("dp=2,bucket-mb=8"), DeviceKind::Cuda);
  const int64_t without = predict_memory(plan, cluster).peak_bytes;
  cluster.device.reduction_buffers = 1.5;
  EXPECT_EQ(predict_memory(plan, cluster).peak_bytes - without, 12 << 20);
}

TEST(Simulator, AveragesThorsStepsWithAndWithoutARefresh) {
  const ResolvedJob work = synthetic("--model resnet8 --opt thor --thor-frequency 4");
  const Plan plan = work.plan({}, DeviceKind::Cuda, false);
  const auto seconds = [&](bool refresh) {
    const Program& program = plan.program({true, plan.programs[0].batch.grains, refresh});
    return simulate_step(plan, program, ideal_cluster(), {}).seconds;
  };
  EXPECT_GT(seconds(true), 1.1 * seconds(false));
  EXPECT_DOUBLE_EQ(simulate(plan, work.job, ideal_cluster()).step_seconds,
                   0.75 * seconds(false) + 0.25 * seconds(true));
}

TEST(Simulator, RefusesWhatItDoesNotKnow) {
  Cluster cluster = ideal_cluster();
  cluster.network.gbit_per_nic = 0;
  const auto eight = [&] { predict("--model resnet8", "dp=8", cluster); };
  EXPECT_TRUE(throws(eight, {"network.gbit_per_nic"}));
  cluster.nodes = 1;
  EXPECT_TRUE(throws(eight, {"8 ranks", "--nodes 2"}));
  cluster.host.sample_us = 1;
  EXPECT_TRUE(throws([&] { predict("--model resnet8", "dp=1", cluster); }, {"host.cores"}));
}

TEST(Simulator, SplitsTheStepIntoPartsThatAddUp) {
  for (const char* name : {"dgx-a100", "cpu"}) {
    for (const char* layout :
         {"dp=1", "dp=3,tp=2,pp=2", "dp=2,zero=3,offload=all", "pp=3,offload=optimizer"}) {
      const Prediction prediction =
          predict("--model resnet20 --grain 16 --opt thor --thor-frequency 3", layout,
                  load_cluster(name, {"host.sample_us=900", "host.cores=2"}));
      for (const TimeSplit& parts : {prediction.seconds, prediction.stages.back().seconds}) {
        EXPECT_NEAR(std::reduce(parts.begin(), parts.end()) / prediction.step_seconds, 1, 1e-9)
            << name << layout;
      }
    }
  }
}

TEST(Simulator, BlamesTheBubbleAndTheLinkApart) {
  const std::string flags = "--model vit_base_patch4_32 --num-classes 2 --grain 1 --batch-size 8";
  const Prediction piped = predict(flags, "pp=4");
  EXPECT_NEAR(piped.seconds[Part::Bubble] / piped.step_seconds, 3 / 11.0, 0.003);
  EXPECT_NEAR(piped.peak_share, 8 / 11.0, 0.003);
  Cluster cluster = ideal_cluster();
  cluster.node.link_gb_per_s = 1;
  const Prediction split = predict(flags, "tp=2", cluster);
  EXPECT_NEAR(split.seconds[Part::Communication],
              split.step_seconds - predict(flags, "tp=2").step_seconds, 1e-6);
}

TEST(Simulator, CountsNoRecomputationTowardThePeak) {
  EXPECT_NEAR(predict("--model resnet20", "dp=1").peak_share, 1, 1e-6);
  EXPECT_NEAR(predict("--model resnet20", "recompute=all").peak_share, 0.75, 0.01);
}

TEST(Simulator, WaitsForAStraggler) {
  Cluster cluster = ideal_cluster();
  const double even = predict("--model resnet20 --grain 8", "dp=16", cluster).step_seconds;
  cluster.node.speeds = {1, 1, 0.5};
  const Prediction slowed = predict("--model resnet20 --grain 8", "dp=16", cluster);
  EXPECT_NEAR(slowed.step_seconds / even, 2, 1e-6);
  EXPECT_NEAR(slowed.seconds[Part::Bubble] / slowed.step_seconds, 3 / 8.0, 1e-6);
}

TEST(Simulator, WaitsForTheSlowestOfManyDevices) {
  EXPECT_NEAR(expected_maximum(2), 1 / std::sqrt(std::numbers::pi), 1e-5);
  Cluster cluster = ideal_cluster();
  cluster.device.jitter = 0.1;
  EXPECT_NEAR(predict("--model resnet20", "dp=1", cluster).peak_share, 1, 1e-6);
  EXPECT_NEAR(predict("--model resnet20", "dp=3", cluster).step_seconds /
                  predict("--model resnet20", "dp=3").step_seconds,
              1 + 0.15 / std::sqrt(std::numbers::pi), 1e-5);
}

TEST(Simulator, WaitsForLoadersThatShareTheHost) {
  Cluster cluster = ideal_cluster();
  cluster.host = {.sample_us = 1e5, .cores = 2};
  EXPECT_NEAR(predict("--model resnet8", "dp=4", cluster).step_seconds, 128 * 0.1 / 2, 1e-6);
}

TEST(Simulator, HidesNothingOnACpuAndSharesItsCores) {
  Cluster cluster = ideal_cluster();
  cluster.device.host_gb_per_s = 0;
  cluster.node = {.devices = 2, .shared = true, .link_gb_per_s = 1e12};
  const auto seconds = [&](const char* layout) {
    return predict("--model vit_small_patch16_224", layout, cluster).step_seconds;
  };
  const double free = seconds("dp=2");
  EXPECT_NEAR(seconds("dp=4"), free, 1e-6);
  cluster.node.link_gb_per_s = 1;
  EXPECT_NEAR(seconds("dp=2") - free, 12 * 0.022050664 / 2, 1e-3);
}

TEST(Simulator, StandsInForAnotherFramework) {
  const Cluster cluster = load_cluster("dgx1-v100");
  const ResolvedJob work = synthetic("--model resnet50");
  const double factor = kernel_factor_for(123, work.network, work.job, work.full_batch(), cluster);
  EXPECT_NEAR(predict("--model resnet50", "dp=1", cluster, {factor}).images_per_second, 123, 0.01);

  Cluster wire = ideal_cluster();
  wire.device.fp32_tflops = 1e9;
  wire.node.link_gb_per_s = 1;
  const auto seconds = [&](int bytes) {
    return predict("--model vit_small_patch16_224", "dp=4,zero=0", wire, {.gradient_bytes = bytes})
        .step_seconds;
  };
  EXPECT_NEAR(seconds(2) / seconds(0), 0.25, 1e-3);
}

TEST(Simulator, CountsThorsRefreshes) {
  const auto seconds = [](int period) {
    return predict("--model resnet8 --opt thor --thor-frequency " + std::to_string(period), "dp=1")
        .step_seconds;
  };
  EXPECT_GT(seconds(1), 1.5 * seconds(1000));
  EXPECT_NEAR(seconds(2), (seconds(1) + seconds(1000000)) / 2, 1e-6);
}

TEST(Folding, ChangesNoTime) {
  const std::string flags = "--model resnet20 --batch-size 203 --grain 4 --max-tp 4";
  const std::vector<std::vector<std::string>> clusters{
      {"network.nics_per_node=1", "network.gbit_per_nic=2", "host.sample_us=3000", "host.cores=16"},
      {"node.speeds=1,0.7,1,1.2", "node.devices=4", "network.gbit_per_nic=1"},
      {"node.devices=3", "network.gbit_per_nic=1", "network.oversubscription=4",
       "network.nodes_per_switch=2"}};
  for (const std::vector<std::string>& settings : clusters) {
    const Cluster cluster = load_cluster("dgx-a100", settings);
    for (const char* layout : {"dp=32", "dp=16,pp=2,zero=3", "dp=8,tp=2,pp=4,schedule=interleaved",
                               "dp=6,tp=4,pp=2,split-grains=2-5", "dp=11,pp=3,offload=optimizer",
                               "dp=7,tp=2,pp=2,schedule=zero-bubble"}) {
      const Prediction folded = predict(flags, layout, cluster);
      const Prediction unfolded = predict(flags, layout, cluster, {.folds = false});
      EXPECT_NEAR(folded.step_seconds / unfolded.step_seconds, 1, 1e-9)
          << layout << ' ' << settings[0];
      for (size_t part = 0; part < kPartNames.size(); ++part) {
        EXPECT_NEAR(folded.seconds.at(part), unfolded.seconds.at(part), 1e-9 * folded.step_seconds)
            << layout << ' ' << settings[0];
      }
    }
  }
}

TEST(Folding, KeepsOneReplicaOfManyAndAStragglerApart) {
  const auto replicas = [](const std::vector<std::string>& settings) {
    return predict("--model resnet20 --batch-size 4096 --grain 1", "dp=2048,tp=2,pp=4",
                   load_cluster("dgx-h100", settings))
        .simulation.folding.mesh.dp;
  };
  EXPECT_EQ(replicas({}), 1);
  EXPECT_EQ(replicas({"node.speeds=0.9"}), 2);
}

TEST(StepSimulation, TakesAsLongInstructionByInstruction) {
  for (const char* name : {"dgx-a100", "cpu"}) {
    const auto seconds = [&](bool each) {
      return predict("--model resnet20 --grain 8", "dp=2,tp=2,pp=2,zero=3", load_cluster(name),
                     {.each_instruction = each})
          .step_seconds;
    };
    EXPECT_NEAR(seconds(true) / seconds(false), 1, 1e-9) << name;
  }
}

TEST(Simulator, SharesTilesAmongThreads) {
  Cluster cluster = ideal_cluster();
  cluster.device.host_gb_per_s = 0;
  const auto seconds = [&](const char* layout) {
    return predict("--model vit_tiny_patch16_224 --max-tp 1", layout, cluster).step_seconds;
  };
  EXPECT_NEAR(seconds("dp=1") / seconds("threads=2"), 2, 0.01);
  EXPECT_NEAR(seconds("dp=1") / seconds("threads=2,microbatches=4"), 2, 0.01);
}

}  // namespace
}  // namespace isotrain
