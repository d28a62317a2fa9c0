// Prints the images a second that one thread prepares for a job, over one pass of its data.

#include "base/clock.h"
#include "base/errors.h"
#include "config/cli/command_line.h"
#include "train/feed.h"

namespace isotrain {
namespace {

constexpr const char* kProgram = "loader-speed";

int run(int argc, char** argv) {
  Job job;
  const Invocation invocation =
      parse_command_line({kProgram,
                          "Times the loader on one thread.",
                          "Example:\n  loader-speed --recipe deit --data photos --batch-size 8",
                          {{kJobGroup, job_options(job)}}},
                         std::span(argv, argc));
  if (!invocation.reply.empty()) {
    fmt::print("{}", invocation.reply);
    return 0;
  }
  const ResolvedJob work = resolve_job(job);
  const auto samples = static_cast<int>(work.data.train->size());
  const Feed feed = training_feed(work, random_order(samples, {0, Purpose::Augmentation, 0, 0}), 0);
  std::vector<std::byte> image(work.preprocessing.input.bytes());
  const Stopwatch loading;
  for (int position = 0; position < samples; ++position) feed.at(kImagesInput)(position, image);
  fmt::print("{:.1f}\n", samples / loading.seconds());
  return 0;
}

}  // namespace
}  // namespace isotrain

int main(int argc, char** argv) {
  return isotrain::guarded_main(isotrain::kProgram, isotrain::run, argc, argv);
}
