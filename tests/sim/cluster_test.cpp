#include <gtest/gtest.h>

#include "base/process.h"
#include "base/text.h"
#include "ir/ops/fused_conv.h"
#include "sim/costs/kernel_costs.h"
#include "tests/harness/clusters.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"

namespace isotrain {

namespace {

TEST(ClusterFile, EveryPresetPredictsAndGivesItsSources) {
  for (const char* name : {"dgx1-v100", "dgx2-v100", "dgx-a100", "dgx-h100", "dgx-h200", "rtx3090",
                           "dgx-b200", "gb200-nvl72", "l40s"})
    EXPECT_EQ(std::ranges::count(cluster_presets(), name), 1) << name;
  for (const std::string& name : cluster_presets()) {
    EXPECT_GT(predict("--model resnet8", "tp=2,pp=2,offload=all", load_cluster(name)).step_seconds,
              0);
    if (name == "cpu") continue;
    for (const std::string& line :
         split(read_text(shared_data_folder() / "clusters" / (name + ".toml")), '\n')) {
      const bool is_figure = line.find(" = ") != std::string::npos && !line.starts_with("name") &&
                             !line.starts_with("format") && !line.starts_with("devices");
      EXPECT_TRUE(!is_figure || line.find(" # ") != std::string::npos) << name << ": " << line;
    }
  }
}

TEST(ClusterFile, TakesSettingsAndNamesMistakes) {
  EXPECT_EQ(load_cluster("dgx-h100", {"network.nics_per_node=2"}).network.nics_per_node, 2);
  EXPECT_EQ(load_cluster("dgx-h100", {"node.speeds=[1, 0.5]"}).speed_of(1), 0.5);
  EXPECT_TRUE(
      throws([] { load_cluster("dgx-h100", {"network.nics=2"}); }, {"network.nics_per_node"}));
  EXPECT_TRUE(throws([] { load_cluster("dgx-z"); }, {"dgx-z", "dgx-h100"}));
  const TempFolder folder;
  const auto loading = [&](const char* text) {
    return [&, text] { load_cluster(folder.write("c.toml", text)); };
  };
  EXPECT_TRUE(throws(loading("[device]\nmemory_gib = -1"), {"c.toml:2: device.memory_gib"}));
  EXPECT_TRUE(throws(loading("[node]\nspeeds = [1, 0]"), {"node.speeds"}));
  EXPECT_TRUE(throws(loading("[kernels]\nadd = 3"), {"c.toml:2", "[microseconds, bytes]"}));
  EXPECT_TRUE(throws(loading("[messages]\nranks = 2\nbytes = [1, 2]\nsend_us = [1]"),
                     {"messages.send_us"}));
}

TEST(ClusterFile, ReadsWhatItWrites) {
  const TempFolder folder;
  for (const std::string& name :
       {std::string("dgx1-v100"), std::string(fixture("format1/machine.toml"))}) {
    const Cluster cluster = load_cluster(name);
    const Cluster again = load_cluster(folder.write("c.toml", to_toml(cluster)));
    EXPECT_EQ(predict("--model resnet8", "dp=2,tp=2", again).step_seconds,
              predict("--model resnet8", "dp=2,tp=2", cluster).step_seconds);
  }
}

TEST(ClusterFile, ACalibrationOfRelease03CoversJoinedSlices) {
  const Cluster cluster = load_cluster(fixture("release_0_3/machine.toml"));
  const auto microseconds = [&](Conv::Pass pass, FusedConv::Epilogue epilogue,
                                const Signature& tiles) {
    FusedConv op({{}, pass, false}, CutAxis::Rows, epilogue);
    op.has_whole_y = true;
    return 1e6 * KernelCosts(cluster).of({make_op<FusedConv>(op), tiles}, false).seconds;
  };
  const Shape x{4, 1, 7, 16}, y{4, 1, 7, 48}, weight{24, 1, 1, 16};
  const Shape sums{24, 1, 1, 16, DType::I64};
  // The file has these times for the kernels that take the slices apart.
  EXPECT_NEAR(microseconds(Conv::Pass::InputGradient, FusedConv::Epilogue::None,
                           {{y, weight, weight}, {x}}),
              1.681, 1e-9);
  EXPECT_NEAR(microseconds(Conv::Pass::WeightGradient, FusedConv::Epilogue::Deposit,
                           {{y, x, flat(6, DType::I64)}, {sums, sums, flat(2, DType::I64)}}),
              2 * 1.3197, 1e-9);
}

TEST(ClusterFile, ACalibrationOfFormat1StillKnowsItsKernels) {
  const Prediction prediction =
      predict("--model resnet8", "dp=2", load_cluster(fixture("format1/machine.toml")));
  // A fused convolution is scaled from the plain one that the file has.
  EXPECT_GT(prediction.simulation.work_by_source[0] + prediction.simulation.work_by_source[1],
            0.9 * prediction.seconds[Part::Compute] * 2);
  EXPECT_EQ(prediction.simulation.work_by_source[2], 0);
}

}  // namespace

}  // namespace isotrain
