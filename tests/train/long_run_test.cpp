#include <malloc.h>

#include "comm/local_transport.h"
#include "tests/harness/files.h"
#include "tests/harness/local_run.h"
#include "train/checkpoint.h"
#include "train/log_pace.h"

namespace isotrain {
namespace {

constexpr int64_t kMillion = 1'000'000;
constexpr int64_t kEntryBytes = 11 * 8;

TEST(LongRun, LogsABoundedAmountForEachOfAMillionSteps) {
  for (const double step_seconds : {0.001, 1.0, 100.0}) {
    SCOPED_TRACE(step_seconds);
    LogPace pace;
    int64_t entries_written = 0;
    int64_t steps_on_disk = 0;
    for (int64_t steps = 1; steps <= kMillion; ++steps) {
      const double now = step_seconds * static_cast<double>(steps);
      if (pace.due(steps, now)) {
        pace.wrote(steps, now, now);  // a disk that takes no time slows it least
        entries_written += steps;
        steps_on_disk = steps;
      }
      ASSERT_LE(entries_written, LogPace::kEntriesPerStep * steps);
      const int64_t behind = steps - steps_on_disk;
      ASSERT_TRUE(step_seconds * static_cast<double>(behind) <= 10.01 || behind <= steps / 250)
          << steps;
    }
  }
}

TEST(LongRun, HasALogThatGrowsOnlyByItsEntries) {
  const TempFolder folder;
  Log log;
  Log::Train::for_each_result(
      [&](const char* /*name*/, auto member) { (log.train.*member).resize(kMillion, 1); });
  log.train.step_seconds.resize(kMillion, 1);
  log.train.digest.back() = 7;
  write_log(folder / "log.h5", log);
  EXPECT_LT(std::filesystem::file_size(folder / "log.h5"), kEntryBytes * kMillion + 200'000);
  EXPECT_TRUE(read_log(folder / "log.h5").train.digest == log.train.digest);
}

int64_t heap_bytes_in_use() {
#if __GLIBC_PREREQ(2, 33)
  const auto heap = ::mallinfo2();
#else
  const auto heap = ::mallinfo();
#endif
  return static_cast<int64_t>(heap.uordblks) + static_cast<int64_t>(heap.hblkhd);
}

TEST(LongRun, KeepsItsMemoryFlatOverTenThousandSteps) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer has a heap of its own";
#endif
  const TempFolder folder;
  const auto backend = open_kernels(Kernels::Cpu);
  const ResolvedJob work = resolve_job(
      job_from("--model tied_mlp --data synthetic --image-size 2 --batch-size 1 --lr 0.001 "
               "--train-samples 100 --eval-samples 4 --steps 10000"));
  const Plan plan = work.plan(parse_layout("pp=2"), backend->kind());
  const auto transport = open_local_transport(2);
  const DeviceContext context(plan, *backend, *transport);
  Trainer trainer(work, plan, context);
  Progress silent(nullptr, 0, 0);

  // Only the log may grow.
  const auto others_after = [&](int64_t steps) {
    while (trainer.log().steps() < steps) {
      trainer.step(silent);
      if (trainer.log().steps() % 500 != 0) continue;
      trainer.evaluate();
      write_log(folder / "log.h5", trainer.log());
      write_checkpoint(folder / "checkpoint.h5", trainer);
    }
    return heap_bytes_in_use() -
           kEntryBytes * static_cast<int64_t>(trainer.log().train.loss.capacity());
  };
  const int64_t early = others_after(1000);
  // The smallest block that could leak in each step has 32 bytes.
  EXPECT_LT(others_after(10'000) - early, 16 * 9000);
}

}  // namespace
}  // namespace isotrain
