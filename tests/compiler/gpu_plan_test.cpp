#include <fmt/format.h>
#include <gtest/gtest.h>

#include "compiler/launches.h"
#include "compiler/verify.h"
#include "tests/harness/clusters.h"
#include "tests/harness/random_case.h"

namespace isotrain {
namespace {

const std::string kResNet = "--model resnet50 --precision bf16 --batch-size ";

int microbatches(const Plan& plan) { return plan.programs[0].schedule.microbatches; }

TEST(GpuPlan, TakesAsManyGrainsAsFit) {
  const ResolvedJob work = synthetic(kResNet + "4096");
  constexpr int64_t kRoom = int64_t{30} << 30;
  const auto bytes = [&](int count) {
    return work.plan(parse_layout(fmt::format("microbatches={}", count)), DeviceKind::Cuda, false)
        .memory({})
        .device();
  };
  const Plan capped = work.plan(parse_layout("mem-cap=30G"), DeviceKind::Cuda, false);
  EXPECT_LE(capped.memory({}).device(), kRoom);
  EXPECT_GT(bytes(microbatches(capped) - 2), kRoom);
  const Plan on_card = work.plan({}, {DeviceKind::Cuda, kRoom}, false);
  EXPECT_LT(on_card.memory({}).device(), kRoom);
  EXPECT_LE(microbatches(on_card), microbatches(capped) + 2);
  // Where nothing fits, it is the smallest plan that is refused later.
  EXPECT_EQ(microbatches(work.plan({}, {DeviceKind::Cuda, 1}, false)), 128);
  EXPECT_EQ(microbatches(work.plan({}, DeviceKind::Cuda, false)), 1);
  EXPECT_EQ(microbatches(work.plan(parse_layout("pp=2"), DeviceKind::Cuda, false)), 16);
}

TEST(GpuPlan, OverlapsLessWhereMemoryIsShort) {
  const ResolvedJob work = synthetic(kResNet + "256");
  const Plan roomy = work.plan({}, DeviceKind::Cuda, false);
  const int64_t cap = roomy.memory({}).device() - 1;
  const Plan tight =
      work.plan(parse_layout(fmt::format("mem-cap={}", cap)), DeviceKind::Cuda, false);
  verify(tight);
  EXPECT_LE(tight.memory({}).device(), cap);
  EXPECT_EQ(microbatches(tight), 1);
  const auto chain = [](const Plan& plan) {
    return step_work(plan, plan.programs[0].rank_program({})).chain;
  };
  EXPECT_GT(chain(tight), chain(roomy));
}

TEST(GpuPlan, KeepsTheDefaultFlagsWithinTheirBudgets) {
  const auto work_of = [](const std::string& flags) {
    const Plan plan = synthetic(flags).plan({}, DeviceKind::Cuda, false);
    return step_work(plan, plan.programs[0].rank_program({}));
  };
  const GpuWork resnet = work_of(kResNet + "256");
  EXPECT_LE(resnet.launches, 3200);
  EXPECT_LE(resnet.chain, 900);
  EXPECT_LE(resnet.bytes, 116e9);
  const GpuWork vit = work_of("--model vit_base_patch16_224 --precision bf16 --batch-size 128");
  EXPECT_LE(vit.launches, 2000);
  EXPECT_LE(vit.chain, 600);
  EXPECT_LE(vit.bytes, 63e9);
}

// Far more layouts than the stand-in has time to run.
TEST(GpuPlan, PassesTheVerifierInRandomLayouts) {
  for (int seed = 400; seed < 500; ++seed) {
    const TempFolder folder;
    const RandomCase drawn = random_case(seed, 3, 40, folder);
    const ResolvedJob work = resolve_job(job_from(drawn.flags));
    for (const std::string& layout : drawn.layouts)
      EXPECT_NO_THROW(verify(work.plan(parse_layout(layout), DeviceKind::Cuda)))
          << seed << ' ' << layout;
  }
}

}  // namespace
}  // namespace isotrain
