#include <gtest/gtest.h>

#include "compiler/instruction_cursor.h"
#include "config/cli/option.h"
#include "config/recorded_job.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"
#include "tests/harness/local_run.h"

namespace isotrain {
namespace {

const std::string kData = " --data synthetic --batch-size 8 --grain 2 --steps 3 --eval-samples 4 ";
const std::string kGroupedResNet = "--model resnet8 --image-size 12" + kData;

std::string vit() { return "--model " + fixture("pytorch/vit/config.json") + kData; }

ResolvedJob resolved(const std::string& flags) { return resolve_job(job_from(flags)); }

ParameterGroup group_of(const ResolvedJob& work, const std::string& name) {
  const std::vector<Parameter>& all = work.network->parameters;
  return all.at(std::ranges::find(all, name, &Parameter::name) - all.begin()).group;
}

TEST(Groups, GlobsAreOverExportedNames) {
  const ResolvedJob work =
      resolved(vit() + "--freeze *.layer.0.*,vit.embeddings.cls_token --no-decay *position*");
  EXPECT_TRUE(group_of(work, "blocks.0.attn.qkv.weight").frozen);
  EXPECT_TRUE(group_of(work, "cls_token").frozen);
  EXPECT_FALSE(group_of(work, "blocks.1.attn.qkv.weight").frozen);
  EXPECT_FALSE(group_of(work, "pos_embed").decays);
  EXPECT_TRUE(group_of(work, "head.weight").decays);
}

TEST(Groups, ACommaInBracketsStaysInItsGlobAlsoInALog) {
  const Job job = job_from(kGroupedResNet, {"--freeze", "[bc]*, layer[1,2].0.conv[12]*,"});
  EXPECT_EQ(job.freeze, (std::vector<std::string>{"[bc]*", "layer[1,2].0.conv[12]*"}));
  const ResolvedJob work = resolve_job(job);
  EXPECT_TRUE(group_of(work, "layer2.0.conv1.weight").frozen);
  EXPECT_FALSE(group_of(work, "layer3.0.conv1.weight").frozen);
  EXPECT_EQ(recorded_job(work.json).freeze, job.freeze);
}

TEST(Groups, AGlobThatDoesNotDoWhatItSaysIsRefused) {
  const auto refused = [](const std::string& flags, std::initializer_list<std::string_view> parts) {
    return throws([&] { resolved(flags); }, parts);
  };
  EXPECT_TRUE(refused(kGroupedResNet + "--freeze conv1.*,layer1",
                      {"'layer1' matches no weight", "'layer1.*'"}));
  EXPECT_TRUE(refused(kGroupedResNet + "--no-decay bias", {"--no-decay", "'*.bias'"}));
  EXPECT_TRUE(refused(vit() + "--no-decay pos_embed", {"matches no weight", "classifier.bias"}));
  EXPECT_TRUE(refused(kGroupedResNet + "--freeze *running*", {"only running statistics"}));
  EXPECT_TRUE(refused(vit() + "--freeze *query*", {"only some of", "key.weight"}));
  EXPECT_TRUE(refused(kGroupedResNet + "--freeze *", {"every weight"}));
  EXPECT_TRUE(refused(kGroupedResNet + "--freeze layer[1", {"expected a ]"}));
  EXPECT_TRUE(refused(kGroupedResNet + "--freeze " + std::string(20000, '*'), {"at most 16384"}));
}

TEST(Groups, LayersAreThoseOfTimm) {
  const ResolvedJob transformer = resolved(vit() + "--layer-decay 0.5");
  const std::map<std::string, double> factors{
      {"pos_embed", 0.125},         {"blocks.0.norm1.bias", 0.25}, {"blocks.0.mlp.fc2.bias", 0.25},
      {"blocks.1.norm1.bias", 0.5}, {"norm.weight", 0.5},          {"head.bias", 1}};
  for (const auto& [name, factor] : factors)
    EXPECT_EQ(group_of(transformer, name).rate_factor, factor) << name;
  const ResolvedJob resnet = resolved(kGroupedResNet + "--layer-decay 0.5");
  EXPECT_EQ(group_of(resnet, "bn1.bias").rate_factor, 0.0625);
  EXPECT_EQ(group_of(resnet, "layer3.0.conv1.weight").rate_factor, 0.5);
}

TEST(Freeze, WeightsAndTheirStatisticsKeepEveryBit) {
  LocalRun run(kGroupedResNet +
                   "--freeze layer2.*,bn1.weight --precision bf16 --opt adamw --weight-decay 0.1",
               "dp=2,tp=2,pp=2,zero=3");
  const std::vector<Parameter>& parameters = run.work.network->parameters;
  run.finish();
  for (int i = 0; i < count_of(parameters); ++i) {
    const std::string& name = parameters[i].name;
    EXPECT_EQ(run.tensor(i) == initial_value(parameters[i], i, run.work.job.seed),
              name.starts_with("layer2.") || name == "bn1.weight")
        << name;
  }
}

TEST(Freeze, ALinearProbeHasStateMessagesAndABackwardPassForTheHeadAlone) {
  const ResolvedJob work = resolved(kGroupedResNet + "--freeze [bcl]* --opt adam");
  const std::vector<Block>& blocks = work.network->training.blocks;
  for (const Block& block : blocks)
    EXPECT_EQ(block.backward.size(), &block == &blocks.back() ? 2U : 0U) << block.name;

  const Plan plan = work.plan(parse_layout("dp=2,pp=2,zero=3"));
  const RankState& first = plan.state({});
  EXPECT_EQ(first.weights.pages() + first.statistics.pages(), 0);
  EXPECT_EQ(plan.state({.stage = 1}).weights.slots.size(), 2U);
  for_each_instruction(plan, plan.programs[0].rank_program({}),
                       [](const IssuedInstruction& issued) {
                         const Route& route = issued.instruction().route;
                         EXPECT_NE(route.stream, StreamId::GradientsIn);
                         EXPECT_FALSE(route.communicates() && route.axis == Axis::Data);
                       });
  EXPECT_EQ(state_tensors(plan).size(), work.network->parameters.size() + 2 * 2);
}

}  // namespace
}  // namespace isotrain
