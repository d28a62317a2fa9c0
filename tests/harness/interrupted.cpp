#include "tests/harness/interrupted.h"

#include <fstream>
#include <thread>

#include "base/clock.h"
#include "base/process.h"
#include "tools/check/compare.h"

namespace isotrain {

bool eventually(const std::function<bool()>& condition) {
  for (const Stopwatch stopwatch; stopwatch.seconds() < 60;) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return false;
}

testing::AssertionResult Interrupted::same_logs(const std::string& first,
                                                const std::string& second) const {
  const Log one = read_complete_log(folder_ / (first + "/log.h5"));
  const Log other = read_complete_log(folder_ / (second + "/log.h5"));
  const Comparison comparison = compare_logs(one, other);
  if (comparison.identical && one.eval.step == other.eval.step) return testing::AssertionSuccess();
  return testing::AssertionFailure() << comparison.account;
}

std::string Interrupted::shell(const std::string& lines) const {
  return "sh " + folder_.write("script.sh", fmt::format("export PATH={}:$PATH\ncd {}\n{}\n",
                                                        program_folder().string(),
                                                        folder_.path().string(), lines));
}

std::string Interrupted::meanwhile(const std::string& command, const std::string& folder,
                                   const std::string& then) const {
  return shell(fmt::format("{} &\nuntil [ -e {}/log.h5 ]; do sleep 0.02; done\n{}\nwait $!",
                           command, folder, then));
}

Interrupted::Ranks Interrupted::launch(
    int ranks, const std::string& command,
    const std::function<void(const std::vector<pid_t>&)>& prepare) const {
  std::filesystem::remove_all(folder_ / "ranks");
  std::filesystem::create_directory(folder_ / "ranks");
  // mpirun would give the survivors of a failure a second to end by themselves.
  const std::string line = "env OMPI_MCA_odls_base_sigkill_timeout=0 " + mpirun(ranks) +
                           shell(
                               "echo $$ > ranks/$OMPI_COMM_WORLD_RANK\n"
                               "until [ -e ranks/go ]; do sleep 0.01; done\nexec " +
                               command);
  Ranks started{std::vector<pid_t>(ranks),
                std::async(std::launch::async, [this, line] { return run(line); })};
  for (int rank = 0; rank < ranks; ++rank) {
    const std::string file = folder_ / fmt::format("ranks/{}", rank);
    if (!eventually([&] { return !(std::ifstream(file) >> started.pids[rank]).fail(); }))
      fail("rank {} did not start: {}", rank, read_text(folder_ / "output"));
  }
  if (prepare) prepare(started.pids);
  folder_.write("ranks/go", "");
  return started;
}

bool Interrupted::all_end(const std::vector<pid_t>& pids) {
  // Unlike kill(pid, 0), this counts a zombie as ended.
  const auto ended = [](pid_t pid) { return !is_file(fmt::format("/proc/{}/exe", pid)); };
  return eventually([&] { return std::ranges::all_of(pids, ended); });
}

}  // namespace isotrain
