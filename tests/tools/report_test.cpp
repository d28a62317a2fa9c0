#include <cmath>

#include "io/hdf5_file.h"
#include "sim/output/record.h"
#include "tests/harness/binaries.h"
#include "workload/logged_run.h"

namespace isotrain {
namespace {

int occurrences(std::string_view text, std::string_view part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

std::string between(const std::string& text, const std::string& start, const std::string& end) {
  const size_t begin = text.find(start);
  return begin == std::string::npos ? "" : text.substr(begin, text.find(end, begin) - begin);
}

std::string section(const std::string& page, const std::string& id) {
  return between(page, "<section id=\"" + id, "</section>");
}

class Report : public Binaries {
 protected:
  /// `inputs` are in the test's folder.
  std::string page_of(const std::vector<std::string>& inputs, const std::string& flags = "") const {
    std::string line = "iso-report --overwrite" + out("page.html") + flags;
    for (const std::string& input : inputs) line += ' ' + folder_ / input;
    EXPECT_TRUE(gives(line, 0, {"wrote"}));
    const std::string page = read_text(folder_ / "page.html");
    for (const char* outside : {"<script", "<link", "<img", "href=", "url(", "://"})
      EXPECT_EQ(occurrences(page, outside), 0) << outside;
    for (const char* no_number : {"nan ", "nan\"", "nanL", "inf ", "inf\"", "infL"})
      EXPECT_EQ(occurrences(section(page, "curves"), no_number), 0) << no_number;
    return page;
  }

  Log trained() const {
    EXPECT_TRUE(gives("iso-train" + kJob + out("a"), 0, {}));
    return read_log(folder_ / "a/log.h5");
  }
};

TEST_F(Report, ShowsEveryPartOfACheck) {
  ASSERT_TRUE(gives("iso-check" + kJob +
                        "--virtual --trace --device cpu --cluster cpu --layout dp=2 --layout pp=2" +
                        out("c"),
                    0, {}));
  const std::string page = page_of({"c"});
  const Log log = read_log(folder_ / "c/pp2/log.h5");
  EXPECT_TRUE(
      mentions(page, {"All 3 runs are identical, bit for bit", "3 steps and 1 evaluation"}));
  EXPECT_TRUE(mentions(between(section(page, "layouts"), "<td", "</tr>"), {">dp=1<", "reference"}));
  EXPECT_TRUE(mentions(between(section(page, "layouts"), ">pp=2<", "</tr>"),
                       {format_digest(log.train.digest.back()), ">identical<",
                        format_bytes(std::ranges::max(log.memory.measured_peak_bytes))}));
  for (const char* chart : {"Loss", "Accuracy"}) {
    const std::string figure = between(page, std::string("<figcaption>") + chart, "</figure>");
    EXPECT_EQ(occurrences(figure, "class=\"line"), 3);
    EXPECT_EQ(occurrences(figure, "stroke-dasharray"), 2) << "equal curves must all be visible";
    EXPECT_EQ(occurrences(figure, "<circle"), 3);
  }

  const Hdf5File prediction = Hdf5File::open(folder_ / "c/pp2/prediction.h5");
  std::vector<double> seconds;
  std::vector<int64_t> activations;
  prediction.read("/step/step_seconds", seconds);
  prediction.read("/stages/activation_bytes", activations);
  const double measured = (log.train.step_seconds[1] + log.train.step_seconds[2]) / 2;
  EXPECT_TRUE(mentions(between(section(page, "predictions"), ">pp=2<", "</tr>"),
                       {format_seconds(seconds[0]), format_seconds(measured),
                        fmt::format("{:+.1f}%", 100 * (seconds[0] / measured - 1))}));
  EXPECT_TRUE(mentions(section(page, "memory"), {"activations: " + format_bytes(activations[0]),
                                                 "activations: " + format_bytes(activations[1])}));
  const std::string pipeline = between(section(page, "timeline"), ">pp=2<", "</details>");
  EXPECT_TRUE(mentions(between(pipeline, "Measured", "</svg>"), {"stage 1", "task "}));
  const std::string predicted = between(pipeline, "Predicted", "</svg>");
  for (const char* turn : {"forward 0:", "forward 3:", "backward 0:", "backward 3:"})
    EXPECT_EQ(occurrences(predicted, turn), 2) << turn;
}

TEST_F(Report, PlansAgainFromALogAlone) {
  Log log = trained();
  log.job = replace_all(log.job, "fashion-mnist-sample", "/data/that/has/gone");
  write_log(folder_ / "moved.h5", log);
  const std::string page = page_of({"moved.h5"});
  EXPECT_TRUE(mentions(page, {"One run", "Memory by kind", "simulated on the preset"}));
  EXPECT_EQ(section(page, "predictions"), "") << "a preset that nobody chose predicts nothing";
  EXPECT_NE(section(page_of({"moved.h5"}, "--cluster cpu"), "predictions"), "");

  log.job = replace_all(log.job, R"("resnet8")", R"("gone/config.json")");
  write_log(folder_ / "moved.h5", log);
  EXPECT_TRUE(mentions(page_of({"moved.h5"}), {"cannot be simulated", "id=\"curves"}));
}

TEST_F(Report, NeverCallsOtherRunsIdentical) {
  const Log log = trained();
  const auto verdict_with = [&](const std::function<void(Log&)>& change, const char* flags = "") {
    Log other = log;
    change(other);
    write_log(folder_ / "b.h5", other);
    const std::string verdict = between(page_of({"a", "b.h5"}, flags), "class=\"verdict", "</div>");
    EXPECT_EQ(occurrences(verdict, "identical"), 0) << verdict;
    return verdict;
  };
  const auto nudge = [](Log& other) { other.train.grad_norm[1] *= 1 + 1e-6; };
  EXPECT_TRUE(
      mentions(verdict_with(nudge), {"1 of 2 runs differs", "step 2", "gradients diverged"}));
  EXPECT_TRUE(mentions(read_text(folder_ / "page.html"), {"Difference in gradient norm"}));
  EXPECT_TRUE(mentions(verdict_with(nudge, "--rtol 1e-5"), {"agree within --rtol"}));
  EXPECT_TRUE(mentions(verdict_with([](Log& other) {
                         other.job = replace_all(other.job, "\"seed\":0", "\"seed\":1");
                       }),
                       {"different jobs", "seed (0 against 1)"}));
  EXPECT_TRUE(mentions(verdict_with([](Log& other) { other.finished = 0; }), {"not finished"}));
  EXPECT_TRUE(mentions(verdict_with([](Log& other) { other = {}; }), {"not finished"}));

  folder_.write("dp2/output.txt", "iso-train: error: it broke\n");
  std::filesystem::copy(folder_ / "a", folder_ / "c");
  EXPECT_TRUE(mentions(page_of({"."}), {"1 of 3 runs failed", "it broke"}));
}

TEST_F(Report, ARunThatBrokeOffWithAnErrorHasFailed) {
  Log log = trained();
  log.finished = 0;
  write_log(folder_ / "a/log.h5", log);
  folder_.write("a/output.txt", "iso-train: error: the loss is not finite\n");
  EXPECT_TRUE(mentions(page_of({"a"}), {"1 of 1 run failed", "the loss is not finite"}));
  folder_.write("lost/output.txt", "");
  EXPECT_TRUE(mentions(page_of({"lost/"}), {"<b>lost</b>"}));
}

TEST_F(Report, LeavesOutATraceThatIsNotTheRuns) {
  const std::string trace = "--trace " + folder_ / "a/trace.json";
  ASSERT_TRUE(gives("iso-sim" + kJob + "--replay --pp 2 " + trace + out("a"), 0, {}));
  EXPECT_TRUE(mentions(page_of({"a"}), {"Measured"}));
  ASSERT_TRUE(gives("iso-train --overwrite" + kJob + out("a"), 0, {}));
  const std::string page = page_of({"a"});
  EXPECT_TRUE(mentions(page, {"is of the layout pp=2", "id=\"curves"}));
  EXPECT_EQ(occurrences(page, "Measured"), 0);

  folder_.write("a/trace.json", "{\"traceEvents\":[");
  EXPECT_TRUE(mentions(page_of({"a"}), {"is not a whole trace", "id=\"curves"}));
  EXPECT_TRUE(gives("iso-report --overwrite " + folder_ / "a" + out("a/trace.json"), kExitBadInput,
                    {"one of the inputs"}));
}

TEST_F(Report, UsersTextStaysText) {
  const std::string text = "</title></style><q/onclick='x'>&lt;{}\xff";
  const std::string in_json = R"(</title><q/onclick='x'>\"&lt;{})";
  Log log = trained();
  log.job = fmt::format(R"({{"model":"{0}","data":"{0}","{0}":["{0}"]}})", in_json);
  log.layout = fmt::format(R"({{"layout":"{}"}})", in_json);
  log.environment = fmt::format(R"({{"processor":"{}"}})", in_json);
  write_log(folder_ / "<q>\".h5", log);
  ASSERT_TRUE(gives(
      "iso-sim --model resnet8 --search --ranks 2 --cluster dgx-a100 --set name=<q>" + out("s"), 0,
      {}));
  const std::string page = page_of({"a", "<q>\".h5", "s"}, "--title " + text);
  for (const char* live : {"<q", "onclick='", "&lt;", "\".h5"})
    EXPECT_EQ(occurrences(page, live), 0) << live;
  EXPECT_EQ(occurrences(page, "</style>"), 1);
  EXPECT_TRUE(mentions(page, {"<h1>&#60;/title&#62;", "&#38;lt;{}", "on &#60;q&#62;"}));
}

TEST_F(Report, AMillionStepsMakeASmallPageThatKeepsASpike) {
  constexpr int64_t kSteps = 1'000'000;
  Log log = trained();
  Log::Train::for_each_result([&](const char* /*name*/, auto member) {
    (log.train.*member).resize(kSteps, (log.train.*member).back());
  });
  log.train.step_seconds.resize(kSteps, 1);
  Log::Eval::for_each_result([&](const char* /*name*/, auto member) {
    (log.eval.*member).resize(kSteps / 10, (log.eval.*member).back());
  });
  log.eval.seconds.resize(kSteps / 10);
  log.eval.step.clear();
  for (int64_t i = 0; i < kSteps; ++i) {
    log.train.loss[i] = 2 + std::sin(i);
    if (i % 10 == 9) log.eval.step.push_back(i + 1);
  }
  log.train.loss[777'777] = 20;
  log.train.loss[5] = NAN;
  log.train.grad_norm[6] = INFINITY;
  log.planned_steps = kSteps;
  log.planned_evaluations = kSteps / 10;
  write_log(folder_ / "long.h5", log);
  const std::string page = page_of({"long.h5", "long.h5"});
  EXPECT_LT(page.size(), 300'000U);
  EXPECT_TRUE(mentions(page, {"1000000 steps and 100000 evaluations"}));
  EXPECT_TRUE(mentions(between(page, "<figcaption>Loss", "</figure>"), {">20</text>", "\"range"}));
}

TEST_F(Report, ALongPipelineMakesASmallPage) {
  ASSERT_TRUE(gives(
      "iso-sim --model resnet110 --batch-size 512 --grain 2 --pp 40 --cluster dgx-a100" + out("s"),
      0, {}));
  const std::string page = page_of({"s/prediction.h5"});
  EXPECT_LT(page.size(), 400'000U);
  EXPECT_TRUE(mentions(section(page, "timeline"), {"stage 39", "task forward", "task backward"}));
}

TEST_F(Report, ShowsASearch) {
  const Outcome search =
      run("iso-sim --model resnet8 --cluster dgx-a100 --ranks 4 --search --json" + out("s"));
  ASSERT_EQ(search.status, 0);
  const std::string best =
      field_of(read_forecast(folder_ / "s/prediction.h5").prediction, "layout");
  const std::string found = section(page_of({"s"}), "search");
  EXPECT_TRUE(mentions(between(found, "<td", "</tr>"), {">1<", '>' + best + '<'}));
  EXPECT_TRUE(
      mentions(found, {fmt::format("{} layouts tried", occurrences(search.output, "why_it_lost")),
                       "pp=2", "tp=2", "<circle"}));
}

TEST_F(Report, ReadsAReleasedLog) {
  std::filesystem::copy(fixture("format1/log.h5"), folder_ / "old.h5");
  EXPECT_TRUE(mentions(page_of({"old.h5"}), {"id=\"layouts", "id=\"curves"}));
}

TEST_F(Report, RefusesBadInputAndReplacesNothingUnasked) {
  const int64_t steps = trained().steps();
  const std::string report = "iso-report" + out("page.html");
  EXPECT_TRUE(gives(report, kExitBadInput, {"nothing to report"}));
  EXPECT_TRUE(gives(report + folder_ / "nowhere", kExitBadInput, {"nowhere"}));
  EXPECT_TRUE(gives(report + folder_.write("junk.h5", "junk"), kExitBadInput, {"junk.h5"}));
  for (const std::string& trace : {std::string("{\"traceEvents\":[{"), std::string(100'000, '[')})
    EXPECT_TRUE(
        gives(report + folder_.write("t.json", trace), kExitBadInput, {"t.json", "--trace"}));
  folder_.write("empty/file", "");
  EXPECT_TRUE(gives(report + folder_ / "empty", kExitBadInput, {"has no log.h5"}));
  EXPECT_FALSE(is_file(folder_ / "page.html"));

  folder_.write("page.html", "precious");
  EXPECT_TRUE(gives(report + folder_ / "a", kExitBadInput, {"--overwrite"}));
  EXPECT_EQ(read_text(folder_ / "page.html"), "precious");
  EXPECT_TRUE(gives("iso-report --overwrite " + folder_ / "a" + out("a/log.h5"), kExitBadInput,
                    {"one of the inputs"}));
  EXPECT_EQ(read_log(folder_ / "a/log.h5").steps(), steps);
}

}  // namespace
}  // namespace isotrain
