#include <gtest/gtest.h>

#include <algorithm>

#include "ir/ops/add.h"
#include "ir/ops/conv.h"
#include "sim/costs/message_costs.h"
#include "tests/harness/clusters.h"

namespace isotrain {

namespace {

/// 100 GB/s and 1 us within a node of four; two NICs of 10 GB/s and 10 us between nodes.
Cluster wired() {
  Cluster cluster;
  cluster.node = {.devices = 4, .link_gb_per_s = 100, .link_latency_us = 1};
  cluster.network = {.nics_per_node = 2, .gbit_per_nic = 80, .latency_us = 10};
  return cluster;
}

double seconds(const Cluster& cluster, Action action, double bytes, const Mesh& mesh,
               Axis axis = Axis::Data) {
  const Route route{action, StreamId::Collective, axis, action == Action::Send ? 1 : 0};
  return message_cost(cluster, action, bytes, reach_of(cluster, mesh, 0, route, 4)).seconds();
}

TEST(MessageCosts, AreTheTextbooksWithinANode) {
  EXPECT_DOUBLE_EQ(seconds(wired(), Action::AllReduce, 1e9, {4}), 2 * 3 * (1e-6 + 0.01 / 4));
  EXPECT_DOUBLE_EQ(seconds(wired(), Action::AllGather, 1e9, {3}), 2 * (1e-6 + 0.01 / 3));
  EXPECT_DOUBLE_EQ(seconds(wired(), Action::AllToAll, 1e9, {4}), 1e-6 + 0.01 * 3 / 4);
  EXPECT_DOUBLE_EQ(seconds(wired(), Action::Send, 1e9, {2}), 1e-6 + 0.01);
}

TEST(MessageCosts, UseTheNicsThatTheirRanksReach) {
  EXPECT_DOUBLE_EQ(seconds(wired(), Action::AllGather, 1e9, {8}), 16e-6 + 0.05 * 7 / 8);
  EXPECT_DOUBLE_EQ(seconds(wired(), Action::Send, 1e9, {2, 4}), 10e-6 + 0.1);
}

TEST(MessageCosts, TakeATreeWhereLatencyRules) {
  EXPECT_NEAR(seconds(wired(), Action::AllReduce, 8, {4096}), 2 * (3 + 10 * 10) * 1e-6, 1e-8);
  EXPECT_NEAR(seconds(wired(), Action::AllReduce, 1e12, {4096}), 100, 0.1);
}

TEST(MessageCosts, FeelOversubscriptionBeyondASwitch) {
  Cluster cluster = wired();
  cluster.network.oversubscription = 8;
  cluster.network.nodes_per_switch = 2;
  const auto ratio = [&](Action action, const Mesh& mesh, Axis axis) {
    return seconds(cluster, action, 1e12, mesh, axis) / seconds(wired(), action, 1e12, mesh, axis);
  };
  EXPECT_DOUBLE_EQ(ratio(Action::AllGather, {8}, Axis::Data), 1);
  EXPECT_NEAR(ratio(Action::AllGather, {16}, Axis::Data), 4, 1e-3);  // a ring leaves a switch once
  EXPECT_NEAR(ratio(Action::Send, {8, 1, 2}, Axis::Pipeline), 4,
              1e-3);  // one device fills half of the NICs
}

TEST(MessageCosts, FollowAMeasuredTable) {
  Cluster cluster = wired();
  cluster.calibration = {
      .message_ranks = 2, .message_bytes = {1000, 3000}, .message_us = {{{}, {10, 20}}}};
  EXPECT_DOUBLE_EQ(seconds(cluster, Action::AllReduce, 10, {2}), 10e-6);
  EXPECT_DOUBLE_EQ(seconds(cluster, Action::AllReduce, 2000, {2}), 15e-6);
  EXPECT_DOUBLE_EQ(seconds(cluster, Action::AllReduce, 4000, {4}), 40e-6);
}

TEST(Simulator, SharesANicAmongTheGroupsOfANode) {
  Cluster cluster = ideal_cluster();
  cluster.device.fp32_tflops = 1e9;
  cluster.node.devices = 2;
  cluster.network.gbit_per_nic = 8;
  // Each TP rank reduces all weights with the other node.
  const auto step = [&](const char* layout) {
    return predict("--model vit_small_patch16_224", layout, cluster).step_seconds;
  };
  EXPECT_NEAR(step("dp=2,tp=2,replicate=all"), 2 * 12 * 0.022050664 / 2, 1e-3);
}

Kernel linear_of(int64_t rows) {
  return {make_op<Conv>(ConvParams{}, Conv::Pass::Forward, false),
          {{{rows, 1, 1, 1024}, {1024, 1, 1, 1024}}, {{rows, 1, 1, 1024}}}};
}

Kernel add_of(int64_t elements) {
  return {make_op<Add>(), {{flat(elements), flat(elements)}, {flat(elements)}}};
}

TEST(KernelCosts, ChargeTheLaunchAndEachByteThatIsReadOrWritten) {
  Cluster cluster = ideal_cluster();
  cluster.device.launch_us = 5;
  cluster.device.memory_gb_per_s = 1;
  cluster.device.host_gb_per_s = 0.1;
  const KernelCosts costs(cluster);
  EXPECT_NEAR(costs.of(add_of(1000)).seconds * 1e6, 5 + 12, 1e-9);
  EXPECT_NEAR(costs.of_copy(StreamId::Compute, 1000).seconds * 1e6, 5 + 2, 1e-9);
  EXPECT_NEAR(costs.of_copy(StreamId::Upload, 1000).seconds * 1e6, 5 + 10, 1e-9);
}

TEST(Simulator, SharesALinkAmongTheMessagesThatComeIn) {
  Cluster cluster = ideal_cluster();
  cluster.node.link_gb_per_s = 1e-3;
  const ResolvedJob work = synthetic("--model vit_tiny_patch4_32 --grain 1 --batch-size 16");
  const Plan plan = work.plan(parse_layout("pp=3,schedule=zero-bubble,overlap-p2p=true"),
                              DeviceKind::Cuda, false);
  const StepSimulation simulated = simulate_step(plan, plan.programs[0], cluster, {});
  std::vector<std::pair<double, double>> arrivals;
  double needed = 0;
  for (const Task& task : simulated.tasks[1]) {
    const Instruction& instruction = task.span.first.instruction();
    if (instruction.route.action != Action::Receive) continue;
    arrivals.emplace_back(task.moves_from, task.span.end);
    needed += static_cast<double>(instruction.outputs[0].bytes) / 1e6;
  }
  std::ranges::sort(arrivals);
  double busy = 0;
  double overlapped = 0;
  double until = 0;
  for (const auto& [begin, end] : arrivals) {
    overlapped += std::max(std::min(until, end) - begin, 0.0);
    busy += std::max(end - std::max(begin, until), 0.0);
    until = std::max(until, end);
  }
  EXPECT_GT(overlapped, 0);
  EXPECT_GE(busy, needed * (1 - 1e-9));
}

TEST(KernelCosts, SayWhatIsMeasured) {
  Cluster cluster = ideal_cluster();
  cluster.calibration.kernels = {{add_of(100).describe(), {7, 1200}},
                                 {add_of(10000).describe(), {100, 120000}},
                                 {linear_of(8).describe(), {5, 1}}};
  const auto expect = [&](const Kernel& kernel, Source source, double us) {
    const LocalCost cost = KernelCosts(cluster).of(kernel);
    EXPECT_EQ(cost.source, source);
    EXPECT_NEAR(cost.seconds * 1e6, us, 1e-6);
  };
  expect(add_of(100), Source::Measured, 7);
  expect(add_of(5000), Source::Scaled, 50);
  expect(linear_of(8), Source::Measured, 5);
  expect(linear_of(16), Source::Scaled, 10);  // as two grains
  expect(linear_of(12), Source::Roofline, 24 * 1.048576);
}

}  // namespace

}  // namespace isotrain
