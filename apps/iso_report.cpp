#include "config/cli/command_line.h"
#include "tools/check/launch.h"
#include "tools/report/page.h"
#include "tools/report/replan.h"

namespace isotrain {
namespace {

constexpr const char* kProgram = "iso-report";

int write_report(int argc, char** argv) {
  std::string out = "report.html";
  std::string title;
  std::string cluster;
  std::optional<double> rtol;
  bool overwrite = false;
  const Invocation invocation = parse_command_line(
      {kProgram,
       "Turns logs, predictions, searches, sweeps and traces into one self-contained HTML page.",
       "Examples:\n"
       "  iso-report runs/one/log.h5 runs/eight/log.h5 --out report.html\n"
       "  iso-report runs/check runs/search --out report.html",
       {{"The page",
         {option("out", out, words("FILE.html"), "(report.html)"),
          option("overwrite", overwrite, on_off(), "replace it"),
          option("title", title, words("TEXT"), "(the model's name)")}},
        {"Comparing",
         {option("cluster", cluster, words("NAME|FILE"),
                 "predict each run for this cluster (the prediction.h5 beside its log)"),
          option("rtol", rtol, real(kBelowOne), "as in iso-check (bit for bit)")}}},
       "logs, predictions, traces, or the --out of iso-train, iso-check or iso-sim"},
      std::span(argv, argc));
  if (!invocation.reply.empty()) {
    fmt::print("{}", invocation.reply);
    return 0;
  }
  if (invocation.operands.empty())
    refuse("there is nothing to report on; give logs, or the --out folders of runs");

  std::vector<Entry> entries = read_entries(invocation.operands);
  for (const Entry& entry : entries) {
    const Path folder = entry.source.parent_path();
    for (const Path& input : {entry.source, folder / kPredictionFile, folder / kTraceFile,
                              folder / kCheckpointFile, Path(cluster)}) {
      if (is_same_file(input, out))
        refuse("--out {} is one of the inputs; give a new file, such as report.html", out);
    }
  }
  const Path file = std::filesystem::absolute(out);
  require_new_file(file, overwrite);
  compare_entries(entries, rtol);
  std::vector<std::string> notices = predict_entries(entries, cluster);
  for (const Entry& entry : entries) {
    if (!entry.notice.empty()) notices.push_back(entry.notice);
  }
  for (const std::string& notice : notices) fmt::print(stderr, "warning: {}\n", notice);
  const std::string page = report_page(std::move(entries), title, notices);
  replace_file(file, page);
  fmt::print("wrote {} ({})\n", out, format_bytes(std::ssize(page)));
  return 0;
}

}  // namespace
}  // namespace isotrain

int main(int argc, char** argv) {
  return isotrain::guarded_main(isotrain::kProgram, isotrain::write_report, argc, argv);
}
