#include "sim/events.h"

#include <gtest/gtest.h>

#include "sim/costs/crowding.h"

namespace isotrain {

namespace {

TEST(Events, ShareALinkAndSpeedUpWhenOneLeaves) {
  Events events;
  const int brief = events.add({0, 1, {{0, 1}}});
  const int long_one = events.add({0, 3, {{0, 3}}});
  const int elsewhere = events.add({0, 1, {{1, 1}}});
  const int after = events.add({0.5, 1, {{1, 1}}});
  events.order(brief, after);
  ASSERT_TRUE(events.run(2));
  EXPECT_DOUBLE_EQ(events[brief].end, 2);
  EXPECT_DOUBLE_EQ(events[long_one].end, 4);
  EXPECT_DOUBLE_EQ(events[elsewhere].end, 1);
  EXPECT_DOUBLE_EQ(events[after].end, 3.5);
}

TEST(Events, SlowNothingThatFitsAndGoByTheFullestResource) {
  Events events;
  const int both = events.add({0, 2, {{0, 1}, {1, 2}}});
  const int light = events.add({0, 2, {{0, 1}}});
  events.add({0, 2, {{1, 1}}});
  ASSERT_TRUE(events.run(2));
  EXPECT_DOUBLE_EQ(events[light].end, 2);
  EXPECT_DOUBLE_EQ(events[both].end, 3);
}

TEST(Events, SpendWhatABucketHasSavedWhileItWasIdle) {
  Events events;
  events.save_up(0, 2);
  const int first = events.add({0, 5, {{0, 5}}});
  const int at_once = events.add({0, 5, {{0, 5}}});
  const int after_a_pause = events.add({1, 5, {{0, 5}}});
  const int held_by_its_core = events.add({9, 5, {{0, 5}, {1, 4.5}}});
  events.order(first, at_once);
  events.order(at_once, after_a_pause);
  events.order(after_a_pause, held_by_its_core);
  ASSERT_TRUE(events.run(2));
  EXPECT_DOUBLE_EQ(events[first].end, 3);
  EXPECT_DOUBLE_EQ(events[at_once].end, 8);
  EXPECT_DOUBLE_EQ(events[after_a_pause].end, 13);
  EXPECT_DOUBLE_EQ(events[held_by_its_core].end, 26.5);
}

TEST(Events, CrowdedCoresAreSharedByChance) {
  // Two of four ranks lie on one of two cores in a third of the cases.
  EXPECT_DOUBLE_EQ(crowded_slowdown(1, 4, 2), 1);
  EXPECT_DOUBLE_EQ(crowded_slowdown(2, 4, 2), 2 / (2 - 1.0 / 3));
  EXPECT_DOUBLE_EQ(crowded_slowdown(4, 4, 2), 2);
  Events events;
  events.slow_by(0, [](double load) { return crowded_slowdown(2 * load, 4, 2); });
  events.add({0, 1, {{0, 0.5}}});
  const int second = events.add({0, 1, {{0, 0.5}}});
  ASSERT_TRUE(events.run(1));
  EXPECT_DOUBLE_EQ(events[second].end, 1.2);
}

TEST(Events, NoticeACycle) {
  Events events;
  const int first = events.add({});
  const int second = events.add({});
  events.order(first, second);
  events.order(second, first);
  EXPECT_FALSE(events.run(0));
}

}  // namespace

}  // namespace isotrain
