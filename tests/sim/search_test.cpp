#include "sim/planner/search.h"

#include <gtest/gtest.h>

#include <random>

#include "compiler/strategy.h"
#include "experiments/search/rivals.h"
#include "sim/planner/block_choices.h"
#include "sim/planner/other_jobs.h"
#include "tests/harness/clusters.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"

namespace isotrain {

namespace {

Problem problem_of(const std::string& flags, const Cluster& cluster, int ranks,
                   const std::string& given = "") {
  const ResolvedJob work = synthetic(flags);
  Problem problem{work.job, work.network, work.full_batch(), cluster, {}, ranks};
  if (given.empty()) return problem;
  problem.given = parse_layout(given);
  problem.named = named_fields({"--layout=" + given});
  return problem;
}

const std::string kSearchedVit = "--model vit_tiny_patch16_64 --batch-size 64 --grain 4 --opt adam";

TEST(Search, IsNoWorseThanAGridOfLayouts) {
  for (const char* link : {"node.link_gb_per_s=300", "node.link_gb_per_s=0.5"}) {
    const Problem problem = problem_of(kSearchedVit, load_cluster("dgx-a100", {link}), 4);
    const std::vector<Trial> found = search(problem);
    EXPECT_TRUE(std::ranges::is_sorted(found, {}, &Trial::standing));
    for (const char* mesh : {"dp=4", "dp=2,tp=2", "dp=2,pp=2", "tp=2,pp=2", "pp=4"}) {
      for (const char* rest : {"", ",zero=0", ",zero=3", ",schedule=zero-bubble",
                               ",schedule=interleaved", ",split-grains=all"}) {
        EXPECT_LE(
            found[0].prediction.step_seconds,
            1.005 * predict(kSearchedVit, std::string(mesh) + rest, problem.cluster).step_seconds)
            << mesh << rest;
      }
    }
  }
}

TEST(Search, IsWithinTwoPercentOfAGridAndOfRandomLayouts) {
  const std::string resnet = "--model resnet20 --batch-size 512 --precision bf16";
  for (const Problem& problem :
       {problem_of(kSearchedVit, load_cluster("l40s", {"node.devices=2"}), 4),
        problem_of(resnet, load_cluster("dgx-a100"), 16),
        problem_of(resnet, load_cluster("cpu"), 4)}) {
    const Trial found = search(problem)[0];
    for (const auto& layouts : {grid_of_layouts(problem), random_layouts(problem, 200)}) {
      const Trial rival = best_of(problem, layouts);
      ASSERT_TRUE(rival.fits());
      EXPECT_LE(found.prediction.step_seconds, 1.02 * rival.prediction.step_seconds)
          << to_string(found.layout) << " against " << to_string(rival.layout);
    }
  }
}

TEST(Search, LeavesASlowLinkToThePipelineAndSaysWhy) {
  const std::vector<Trial> found =
      search(problem_of(kSearchedVit, load_cluster("dgx-a100", {"node.link_gb_per_s=0.1"}), 2));
  EXPECT_EQ(found[0].layout.pp, 2);
  const Trial& replicas =
      *std::ranges::find(found, 2, [](const Trial& trial) { return trial.layout.dp; });
  EXPECT_TRUE(why_it_lost(replicas, found[0]).starts_with("communication +"));
}

TEST(Search, RecomputesOnlyAsMuchAsTheCapNeeds) {
  const std::string flags = "--model vit_small_patch16_224 --batch-size 64 --grain 64";
  const Cluster cluster = load_cluster("dgx-a100");
  const int64_t cap = predict(flags, "dp=1", cluster).stages[0].memory.device() * 3 / 4;
  const std::vector<Trial> found =
      search(problem_of(flags, cluster, 1, "mem-cap=" + std::to_string(cap)));
  const Trial& best = winner_of(found);
  EXPECT_LE(best.prediction.stages[0].memory.device(), cap);
  EXPECT_FALSE(best.layout.recompute.blocks.empty());
  EXPECT_LT(best.layout.recompute.blocks.size(), 13U);
  EXPECT_TRUE(mentions(why_it_lost(found.back(), best), {"too large"}));
  EXPECT_TRUE(throws([&] { winner_of(search(problem_of(flags, cluster, 1, "mem-cap=1M"))); },
                     {"no layout fits", "--grain"}));
}

TEST(Search, OffloadsWhatFitsInNoOtherWay) {
  const Problem problem = problem_of("--model vit_base_patch16_32 --batch-size 2 --opt adam",
                                     load_cluster("dgx-a100"), 1, "mem-cap=400M");
  EXPECT_EQ(winner_of(search(problem)).layout.offload, Offload::All);
}

TEST(Search, KeepsWhatIsGiven) {
  for (const Trial& trial : search(
           problem_of(kSearchedVit, load_cluster("dgx-a100"), 8, "pp=2,zero=1,schedule=gpipe"))) {
    EXPECT_EQ(trial.layout.ranks(), 8);
    EXPECT_TRUE(trial.layout.pp == 2 && trial.layout.zero == 1 &&
                trial.layout.schedule.kind == PipelineSchedule::Kind::GPipe)
        << to_string(trial.layout);
  }
  EXPECT_TRUE(throws([] { search(problem_of(kSearchedVit, load_cluster("dgx-a100"), 8, "pp=3")); },
                     {"fills 8 ranks"}));
}

TEST(Search, SplitsGrainsWhereActivationsAreLargeAndSlicesWhereWeightsAre) {
  const Problem problem = problem_of("--model resnet50 --image-size 64 --batch-size 32 --grain 8",
                                     load_cluster("cpu"), 2, "tp=2");
  const std::vector<Trial> found = search(problem);
  EXPECT_EQ(found[0].placement.modes[1], TpMode::Grains);
  EXPECT_EQ(found[0].placement.modes[16], TpMode::Slices);
}

TEST(Search, NamesAFasterJobApart) {
  const std::string flags = "--model vit_small_patch16_224 --batch-size 256 --grain 4";
  const Problem problem = problem_of(flags, load_cluster("dgx-h100"), 2);
  const ResolvedJob work = synthetic(flags);
  const std::vector<OtherJob> jobs = faster_jobs(
      problem, search(problem)[0], [&](const Job& job) { return recut_network(work, job); });
  ASSERT_FALSE(jobs.empty());
  EXPECT_EQ(std::pair(jobs[0].grain, jobs[0].max_tp), std::pair(16, 1));
}

TEST(TpModes, AreTheCheapestOfAll) {
  constexpr int kBlocks = 6;
  std::mt19937 random(1);
  for (int round = 0; round < 20; ++round) {
    std::array<std::vector<BlockProfile>, 3> profiles;
    for (std::vector<BlockProfile>& profile : profiles) {
      for (int i = 0; i < kBlocks; ++i)
        profile.push_back(
            {.seconds = 1.0 * (random() % 100), .handover_seconds = 1.0 * (random() % 60)});
    }
    const auto cost = [&](const std::vector<TpMode>& uses) {
      double sum = 0;
      for (int i = 0; i < kBlocks; ++i) {
        sum += profiles.at(static_cast<size_t>(uses[i]))[i].seconds;
        if (i > 0 && (uses[i] == TpMode::Grains) != (uses[i - 1] == TpMode::Grains))
          sum += profiles[0][i - 1].handover_seconds;
      }
      return sum;
    };
    double least = 1e9;
    for (int code = 0; code < 729; ++code) {
      std::vector<TpMode> uses;
      for (int rest = code; uses.size() < kBlocks; rest /= 3) uses.push_back(kTpModes.at(rest % 3));
      least = std::min(least, cost(uses));
    }
    EXPECT_EQ(cost(cheapest_tp_modes(profiles, std::vector<bool>(kBlocks), {})), least);
  }
}

TEST(Strategy, ReadsWhatItWritesAndYieldsToFlags) {
  const ResolvedJob work = synthetic("--model resnet8");
  const std::string text = "dp=2,tp=2,zero=3,recompute=1-2,split-grains=0-1,replicate=4";
  const TempFolder folder;
  const std::string file = folder.write("s.toml", to_strategy(work.plan(parse_layout(text))));
  for (const std::string& each : {file, std::string(fixture("format1/strategy.toml"))})
    EXPECT_EQ(to_string(read_strategy(each, *work.network)), text);
  const Layout changed =
      read_strategy(file, *work.network, parse_layout("dp=3"), {"dp", "zero", "recompute"});
  EXPECT_EQ(to_string(changed), "dp=3,tp=2,split-grains=0-1,replicate=4");
}

TEST(Strategy, NamesMistakes) {
  const ResolvedJob work = synthetic("--model resnet8");
  const TempFolder folder;
  const auto reading = [&](const char* text) {
    return [&, text] { read_strategy(folder.write("s.toml", text), *work.network); };
  };
  EXPECT_TRUE(throws(reading("[blocks]\n\"layer9.0\" = \"grains\""), {"s.toml:2", "not a block"}));
  EXPECT_TRUE(throws(reading("[blocks]\nstem = \"grains, slices\""), {"blocks.stem", "one of"}));
  EXPECT_TRUE(throws(reading("format_version = 2"), {"format_version"}));
  EXPECT_TRUE(throws(reading(""), {"no strategy"}));
  EXPECT_TRUE(throws([&] { work.plan(parse_layout("tp=2,split-grains=all,replicate=3")); },
                     {"both name block 3"}));
  EXPECT_TRUE(
      throws([&] { work.plan(parse_layout("tp=2,replicate=5")); }, {"--replicate names block 5"}));
  EXPECT_TRUE(
      throws([] { synthetic("--model tied_mlp").plan(parse_layout("tp=2,split-grains=1")); },
             {"share", "both or neither"}));
}

}  // namespace

}  // namespace isotrain
