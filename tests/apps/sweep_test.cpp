#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "base/process.h"
#include "base/text.h"
#include "config/cli/json_text.h"
#include "tests/harness/binaries.h"

namespace isotrain {
namespace {

using Json = nlohmann::json;

const std::string kSim = "iso-sim --model resnet18 --batch-size 512 --cluster dgx-a100 ";

TEST_F(Binaries, ASweepHasEachCombinationsOwnPrediction) {
  const std::string sweep = kSim + "--search --sweep nodes=1,2 --sweep node.link_gb_per_s=5,300 ";
  const Json rows = json_of(run(sweep + "--json --csv " + folder_ / "s.csv" + out("s")).output);
  ASSERT_EQ(rows.size(), 4U);
  EXPECT_EQ(rows[2]["sweep"], Json({{"nodes", 2}, {"node.link_gb_per_s", 5}}));
  const Json alone =
      json_of(run(kSim + "--search --json --nodes 2 --set node.link_gb_per_s=5").output);
  for (const char* key :
       {"layout", "step_seconds", "run_seconds", "device_hours", "cost", "goodput",
        "best_checkpoint_seconds", "step_seconds_low", "step_seconds_high"})
    EXPECT_EQ(rows[2].at(key), alone.at(key)) << key;
  const std::vector<std::string> lines = split(trim(read_text(folder_ / "s.csv")), '\n');
  ASSERT_EQ(lines.size(), 5U);
  EXPECT_TRUE(lines[0].starts_with("nodes,node.link_gb_per_s,layout,devices,fits,step_seconds"));
  EXPECT_NE(lines[3].find(json_text(alone["step_seconds"])), std::string::npos);
  EXPECT_TRUE(gives(sweep + "--csv " + folder_ / "s.csv", kExitBadInput, {"--overwrite"}));

  ASSERT_TRUE(gives("iso-report " + folder_ / "s" + " --out " + folder_ / "r.html", 0, {}));
  for (const char* part : {"Scaling", "Cost of the run", "node.link_gb_per_s=300", "<svg"})
    EXPECT_NE(read_text(folder_ / "r.html").find(part), std::string::npos) << part;
  EXPECT_TRUE(gives("iso-report " + folder_ / "s.csv", kExitBadInput, {"--out of iso-sim"}));
}

TEST_F(Binaries, ASweepKeepsARefusedPointAndNamesMistakes) {
  EXPECT_TRUE(gives(kSim + "--ranks 8 --sweep pp=2,3", 0, {"dp=4,pp=2", "multiple of 3"}));
  EXPECT_TRUE(gives(kSim + "--sweep lr=0.1,0.2", 0, {"--sweep lr changes nothing"}));
  for (const auto& [flags, message] : {std::pair("--sweep nodes", "KEY=A,B"),
                                       {"--sweep nodes=1,x", "--sweep nodes"},
                                       {"--sweep node=1,2", "nodes"},
                                       {"--sweep network.nics=1,2", "network.nics_per_node"},
                                       {"--sweep tp=1 --sweep tp=2", "twice"},
                                       {"--steps 3 --sweep epochs=1,2", "exclude"},
                                       {"--sweep cluster=l40s,dgx-z", "dgx-z"},
                                       {"--csv s.csv", "--sweep"}})
    EXPECT_TRUE(gives(kSim + flags, kExitBadInput, {message})) << flags;
}

TEST_F(Binaries, SimSaysWhatItAssumesAndWhatItIgnores) {
  EXPECT_TRUE(gives(kSim + "--nodes 1 --tp 2 --lr 0.1 --timeout 5 --loader-threads 2", 0,
                    {"fp32, batch 512, grain 32", "buckets of up to 32.0 MiB", "range",
                     "exact sums between TP ranks", "depends on: --lr",
                     "only --replay reads: --timeout", "--loader-threads limits"}));
}

TEST_F(Binaries, ThePresetsAreWithinTheirBoundsOfPublishedMeasurements) {
  EXPECT_TRUE(
      gives(program_folder() / "validate-simulator", 0, {"GEMMs", "of which no step was fitted"}));
}

}  // namespace
}  // namespace isotrain
