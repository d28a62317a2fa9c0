#include "backend/cpu/thread_pool.h"

#include <cfenv>
#include <limits>
#include <utility>

namespace isotrain::cpu {

namespace {

constexpr int kAll = std::numeric_limits<int>::max();

/// A few microseconds, in which most waits end. A call of the system would take one.
constexpr int kLooksBeforeYield = 10000;

/// The next run mostly comes sooner than a sleeping thread would wake.
constexpr int kYieldsBeforeSleep = 2000;

}  // namespace

void prepare_thread() { std::fesetenv(FE_DFL_ENV); }

ThreadPool::~ThreadPool() {
  for (Member& member : members_) {
    member.round = -1;
    member.round.notify_one();
    if (member.thread.joinable()) member.thread.join();
  }
}

void ThreadPool::run(const std::vector<ThreadedCall>& calls) {
  const int threads = std::ranges::max_element(calls, {}, &ThreadedCall::thread)->thread + 1;
  while (count_of(members_) < threads) {
    Member& member = members_.emplace_back();
    if (members_.size() > 1)
      member.thread =
          std::thread(&ThreadPool::serve, this, count_of(members_) - 1, std::ref(member));
  }
  calls_ = &calls;
  for (int number = 0; number < threads; ++number) members_[number].passed = 0;
  for (int number = 1; number < threads; ++number) {
    ++members_[number].round;
    members_[number].round.notify_one();
  }
  work(0);
  for (int number = 1; number < threads; ++number) await(number, kAll);
  for (Member& member : members_) {
    if (member.failure) std::rethrow_exception(std::exchange(member.failure, nullptr));
  }
}

void ThreadPool::serve(int number, Member& own) {
  prepare_thread();
  for (int round = 0;;) {
    for (int i = 0; i < kYieldsBeforeSleep && own.round == round; ++i) std::this_thread::yield();
    own.round.wait(round);
    round = own.round;
    if (round < 0) return;
    work(number);
  }
}

void ThreadPool::work(int number) {
  const std::vector<ThreadedCall>& calls = *calls_;
  Member& own = members_[number];
  try {
    for (int i = 0; i < count_of(calls); ++i) {
      if (calls[i].thread != number) continue;
      for (const int earlier : calls[i].follows) await(calls[earlier].thread, earlier + 1);
      calls[i].call();
      own.passed = i + 1;
    }
  } catch (...) {
    own.failure = std::current_exception();
  }
  own.passed = kAll;
}

void ThreadPool::await(int number, int passed) const {
  for (int looks = 0; members_[number].passed < passed;) {
    if (looks == kLooksBeforeYield) {
      std::this_thread::yield();
    } else {
      ++looks;
    }
  }
}

}  // namespace isotrain::cpu
