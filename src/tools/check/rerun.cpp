#include "tools/check/rerun.h"

#include <set>

#include "base/errors.h"
#include "base/process.h"
#include "base/text.h"
#include "tools/check/dump_file.h"
#include "workload/logged_run.h"

namespace isotrain {
namespace {

class Reruns {
 public:
  Reruns(const Launcher& launcher, Path folder, bool overwrite)
      : launcher_(launcher), folder_(std::move(folder)), overwrite_(overwrite) {}

  /// The file with the tensors of a step. `number` tells the runs apart.
  Path dump(const CheckedRun& run, const Log& log, size_t number, int64_t step) {
    Path file = folder_ / fmt::format("run{}-step{}.h5", number, step);
    if (made_.contains(file)) return file;
    const int ranks = logged_run(log).layout.ranks();
    require_new_file(file, overwrite_);
    std::filesystem::remove(file);  // an old one must not stand in for this
    std::vector<std::string> words{(program_folder() / "iso-dump").string()};
    if (!launcher_.in_one_process) words = launcher_.start_of("iso-dump", ranks);
    for (const std::string& flag :
         launcher_.flags_like({"--engines=", "--transport=", "--timeout="}))
      words.push_back(flag);
    words.insert(words.end(), {std::filesystem::absolute(run.log_path).string(),
                               fmt::format("--step={}", step), "--out=" + file.string()});
    fmt::print(stderr, "rerunning {} up to step {}\n", run.name, step);
    const Path output = Path(file).replace_extension(".txt");
    const int status = launch(words, output);
    if (status != 0 || !is_file(file)) {
      fail("the rerun of {} ended with status {}{}; see {}", run.name, status, error_line(output),
           output.string());
    }
    made_.insert(file);
    return file;
  }

 private:
  const Launcher& launcher_;
  Path folder_;
  bool overwrite_;
  std::set<Path> made_;
};

}  // namespace

void name_tensors(std::vector<CheckedRun>& runs, const Launcher& launcher, const Path& folder,
                  bool overwrite) {
  const std::optional<Log>& reference = runs.at(0).log;
  Reruns reruns(launcher, folder, overwrite);
  for (size_t i = 1; i < runs.size(); ++i) {
    CheckedRun& run = runs[i];
    const std::optional<Parting>& parting = run.comparison.parting;
    if (!reference || !run.log || !parting || run.log->is_recorded()) continue;
    if (!lies_in_a_tensor(parting->phase)) {
      run.tensors = {"nothing was rerun, since the cause is not in a gradient or a weight"};
      continue;
    }
    try {
      const Path first = reruns.dump(runs[0], *reference, 1, parting->step);
      const Path second = reruns.dump(run, *run.log, i + 1, parting->step);
      run.tensors = compare_dumps(first, second);
      run.tensors.push_back(fmt::format("all are in {} and {}", first.string(), second.string()));
    } catch (const std::runtime_error& error) {
      run.tensors = {fmt::format("no tensor is named: {}", error.what())};
    }
  }
}

}  // namespace isotrain
