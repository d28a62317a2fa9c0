#include "tools/audit/audit.h"

#include <gtest/gtest.h>

#include <bit>

#include "tests/harness/expect.h"
#include "tests/harness/files.h"
#include "tests/harness/local_run.h"
#include "train/checkpoint.h"

namespace isotrain {
namespace {

/// The fault that an audit is for: memory that loses a bit while a run goes on.
TEST(AuditOfARun, NamesTheStepInWhichOneBitOfOneWeightFlipped) {
  const TempFolder folder;
  LocalRun run(
      "--model resnet8 --data fashion-mnist-sample --image-size 12 --batch-size 8 --steps 6",
      "dp=2");
  for (int i = 0; i < 2; ++i) run.step();
  write_checkpoint(folder / kCheckpointFile, run.trainer);
  run.step();
  std::vector<std::vector<float>> tensors(run.work.network->parameters.size());
  for (int i = 0; i < count_of(tensors); ++i) tensors[i] = run.tensor(i);
  float& weight = tensors[run.parameter_index("fc.weight")][3];
  weight = std::bit_cast<float>(std::bit_cast<uint32_t>(weight) ^ 1U);
  load_parameters(run.trainer.executor(), [&](int index) { return tensors[index]; });
  write_log(folder / kLogFile, run.finish());

  AuditRequest request{folder / "", 1, {}, {}, {}};
  request.settings.device = DeviceChoice::Cpu;
  EXPECT_TRUE(audit(request).comparison.identical);
  request.steps.reset();
  const Audit found = audit(request);
  EXPECT_EQ(found.first_step, 3);
  EXPECT_EQ(found.last_step, 4);
  EXPECT_TRUE(mentions(found.text(), {"DIFFERENT", "diverge at step 4"}));
}

}  // namespace
}  // namespace isotrain
