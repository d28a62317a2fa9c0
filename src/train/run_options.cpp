#include "base/process.h"
#include "config/engines_file.h"
#include "train/run.h"

namespace isotrain {

int loader_threads(const RunSettings& settings) {
  return settings.loader_threads.value_or(std::min(usable_processors(), kUsualLoaderThreads));
}

Option trace_option(RunSettings& settings) {
  return option("trace", settings.trace_file, words("FILE.json"),
                "write one step's instructions there, for Perfetto");
}

Option timeout_option(double& seconds) {
  return option("timeout", seconds, real({0, 1e9}),
                "seconds that a single wait of a rank may last before the run ends; 0 means no "
                "limit (1800)")
      .with(kOnlyWhenRun);
}

Options run_options(RunSettings& settings) {
  return {
      option("out", settings.out, words("DIR"), "the folder for the log"),
      option("overwrite", settings.overwrite, on_off(), "replace the results of an earlier run"),
      device_option(settings.device),
      kernels_option(settings.kernels),
      engines_option(settings.engines_file),
      transport_option(settings.transport),
      option("eval-every", settings.eval_every, integer(1, 1 << 20),
             "evaluate every N epochs (only at the end)"),
      option("no-eval", settings.no_eval, on_off(), "do not evaluate"),
      option("loader-threads", settings.loader_threads, integer(1, 256),
             "threads that read and decode a rank's samples (its processors, up to 8)"),
      timeout_option(settings.timeout_seconds),
  };
}

Options checkpoint_options(RunSettings& settings) {
  constexpr int64_t kMost = int64_t{1} << 40;
  return {
      option("resume", settings.resume, on_off(),
             "go on from the checkpoint in --out, in any layout; without one, start")
          .with(kOnlyWhenRun),
      option("repaired", settings.repaired, on_off(),
             "let --resume accept data in which damaged images were replaced")
          .with(kOnlyWhenRun),
      option("extend", settings.extend, on_off(),
             "let --resume take more steps even if the earlier ones would have had other learning "
             "rates")
          .with(kOnlyWhenRun),
      option(
          "checkpoint-every", settings.checkpoint_every, long_integer(1, kMost),
          "save a checkpoint every N steps (every ten minutes); the end of a run always has one"),
      option("stop-after", settings.stop_after, long_integer(0, kMost),
             "save a checkpoint after this step, and stop")
          .with(kOnlyWhenRun),
      option("no-checkpoint", settings.no_checkpoint, on_off(), "write only the log"),
  };
}

}  // namespace isotrain
