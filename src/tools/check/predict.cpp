#include "tools/check/predict.h"

#include <fmt/format.h>

#include "base/process.h"
#include "sim/output/report.h"

namespace isotrain {

std::optional<std::string> calibrate_here(const Launcher& launcher, int most_ranks,
                                          DeviceKind device, const Path& file) {
  // Two ranks at least, for the link. More than there are cores would only stand by.
  const int ranks = device == DeviceKind::Cpu && launcher.command.empty()
                        ? std::min(most_ranks, std::max(usable_processors(), 2))
                        : most_ranks;
  std::vector<std::string> words = launcher.start_of("iso-calibrate", ranks);
  words.insert(words.end(), launcher.job_flags.begin(), launcher.job_flags.end());
  for (const std::string& flag : launcher.flags_like({"--timeout="})) words.push_back(flag);
  words.insert(words.end(),
               {"--seconds=2", "--tune-engines=false", "--overwrite", "--out=" + file.string()});
  const Path output = Path(file).replace_extension(".txt");
  std::filesystem::remove(file);  // an old one must not stand in for this
  const int status = launch(words, output);
  if (status == 0 && is_file(file)) return std::nullopt;
  return fmt::format("iso-calibrate ended with status {} and no file; see {}", status,
                     output.string());
}

Expectation expectation_for(const ResolvedJob& work, const Layout& layout, const Cluster& cluster,
                            bool evaluates, const Path& file) {
  const Plan plan = work.plan(layout, cluster.target(), evaluates);
  const Prediction prediction = simulate(plan, work.job, cluster);
  write_forecast(file, {plan, cluster, prediction, work.data.train->size(), work.job}, work.json);
  return {prediction.step_seconds, prediction.peak_bytes};
}

}  // namespace isotrain
