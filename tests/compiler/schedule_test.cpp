#include "compiler/schedule.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "base/text.h"
#include "compiler/timeline.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"

namespace isotrain {

namespace {

using Kind = PipelineSchedule::Kind;

Schedule built_in(const std::string& layout_text, int microbatches) {
  const Layout layout = parse_layout(layout_text);
  return built_in_schedule(layout.schedule.kind, stages_of_chunks(layout), microbatches);
}

std::string row(const std::string& layout, int stage, int microbatches) {
  return split(to_csv(built_in(layout, microbatches)), '\n')[stage];
}

Schedule from_text(const std::string& text, const std::string& layout = "pp=2") {
  const TempFolder folder;
  return read_schedule(parse_layout(layout + ",schedule=" + folder.write("order.csv", text)));
}

TEST(Schedules, HaveTheirTextbookOrders) {
  EXPECT_EQ(row("pp=3,schedule=gpipe", 2, 3), "2F0,2F1,2F2,2B0,2B1,2B2");
  EXPECT_EQ(row("pp=3", 0, 4), "0F0,0F1,0F2,0B0,0F3,0B1,0B2,0B3");
  EXPECT_EQ(row("pp=3", 2, 2), "2F0,2B0,2F1,2B1");
  EXPECT_EQ(row("pp=3", 0, 1), "0F0,0B0");
  EXPECT_EQ(row("pp=2,schedule=interleaved", 1, 4),
            "1F0,1F1,3F0,3B0,3F1,3B1,1F2,1B0,1F3,1B1,3F2,3B2,3F3,3B3,1B2,1B3");
  EXPECT_EQ(row("pp=2,schedule=zero-bubble", 1, 3), "1F0,1I0,1F1,1I1,1W0,1F2,1I2,1W1,1W2");
}

TEST(Schedules, AreReadBackAsTheyArePrintedAndNeverGetStuck) {
  for (const char* name : {"gpipe", "interleaved", "zero-bubble"}) {
    for (int size = 0; size < 6 * 3 * 14; ++size) {
      const std::string stages = fmt::format("pp={}", 1 + size % 6);
      const Schedule schedule = built_in(
          fmt::format("{},chunks={},schedule={}", stages, 1 + size / 6 % 3, name), 1 + size / 18);
      ASSERT_EQ(from_text(to_csv(schedule), stages).orders, schedule.orders);
    }
  }
}

TEST(Schedules, VShapedOnesGoDownAndUpAndKeepTwoMicrobatchesForEachStage) {
  EXPECT_EQ(row("pp=2,schedule=zbv", 0, 4),
            "0F0,0F1,0F2,3F0,3I0,3W0,3F1,3I1,3W1,0F3,0I0,0W0,3F2,3I2,3W2,0I1,0W1,3F3,3I3,3W3,0I2,"
            "0W2,0I3,0W3");
  EXPECT_EQ(row("pp=2,schedule=dualpipev", 1, 4),
            "1F0,2F0,1F1,2F1,1F2,2B0,2F2,1B0,1F3,2B1,2F3,1B1,2B2,1B2,2I3,1I3,2W3,1W3");
  for (const char* name : {"zbv", "dualpipev"}) {
    for (int size = 0; size < 7 * 20; ++size) {
      const int stages = 1 + size % 7;
      const Schedule schedule =
          built_in(fmt::format("pp={},schedule={}", stages, name), 1 + size / 7);
      ASSERT_EQ(from_text(to_csv(schedule), fmt::format("pp={}", stages)).orders, schedule.orders);
      for (const std::vector<PipelineAction>& order : schedule.orders) {
        int kept = 0;
        for (const PipelineAction& action : order) {
          if (action.pass != PipelineAction::Pass::InputGradient)
            kept += action.pass == PipelineAction::Pass::Forward ? 1 : -1;
          ASSERT_LE(kept, 2 * stages + 1) << name << ' ' << size;
        }
      }
    }
  }
  EXPECT_TRUE(
      throws([] { built_in("pp=2,schedule=zbv,chunks=3", 4); }, {"two chunks", "--chunks"}));
}

TEST(ScheduleFile, TakesWhatSpreadsheetsAndPyTorchWrite) {
  const std::string clean = "0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n";
  EXPECT_EQ(to_csv(from_text("\xEF\xBB\xBF"
                             "0f0, \"0F1\",,,0B0,0B1\r\n\r\n,1F0,1b0,1F1,1B1,")),
            clean);
  EXPECT_EQ(to_csv(from_text("0F0;0F1;0B0;0B1\n;;;\n1F0\t1B0\t1F1\t1B1")), clean);
  EXPECT_EQ(to_csv(from_text("0UNSHARD,0F0,0SEND_F0,0F1,0RECV_B0,0B0,0B1,0REDUCE_GRAD\n1RECV_F0,"
                             "1F0,1B0,1F1,1B1,1RESHARD")),
            clean);
}

TEST(ScheduleFile, NamesTheRankAndTheAction) {
  const auto refused = [](const char* text, std::initializer_list<std::string_view> parts,
                          const char* layout = "pp=2") {
    return throws([&] { from_text(text, layout); }, parts);
  };
  EXPECT_TRUE(refused("0F0,0B0,0F1,0B1\n1F1,1B1,1F0,1B0",
                      {"order.csv", "rank 0 would be stuck at 0B0, waiting for 1B0",
                       "rank 1 would be stuck at 1F1, waiting for 0F1"}));
  EXPECT_TRUE(refused("0F0,0B0\n1B0,1F0", {"rank 1 would be stuck at 1B0, waiting for 1F0"}));
  EXPECT_TRUE(refused("0F0,0W0,0I0\n1F0,1B0", {"rank 0 would be stuck at 0W0, waiting for 0I0"}));
  EXPECT_TRUE(refused("0F0,0B0\n2F0,2B0", {"rank 1 would be stuck at 2F0, waiting for 1F0"}));
  EXPECT_TRUE(refused("0F0,0I0\n1F0,1B0", {"rank 0 lacks 0W0"}));
  EXPECT_TRUE(refused("0F1,0B1\n1F1,1B1", {"rank 0 lacks 0F0"}));
  EXPECT_TRUE(refused("0F0,0B0,0W0\n1F0,1B0", {"rank 0 would compute twice at 0W0"}));
  EXPECT_TRUE(refused("0F0,1B0\n1F0,0B0", {"rank 1 has 1F0", "on rank 0"}));
  EXPECT_TRUE(refused("0F0,0X0\n1F0,1B0", {"rank 0 has '0X0'"}));
  EXPECT_TRUE(refused("0F0,0B0", {"1 row", "--pp is 2"}));
  EXPECT_TRUE(refused("", {"0 rows"}));
  EXPECT_TRUE(refused("0F0,0B0\n1F0,1B0", {"1 microbatch"}, "pp=2,microbatches=4"));
}

}  // namespace

}  // namespace isotrain
