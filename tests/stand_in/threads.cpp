#include "tests/stand_in/threads.h"

#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>

#include <algorithm>
#include <array>
#include <deque>
#include <memory>
#include <vector>

#include "tests/stand_in/rules.h"

namespace isotrain::stand_in {

namespace {

constexpr unsigned kWarpSize = 32;
constexpr unsigned kMostThreads = 1024;

// Not ucontext, which makes a system call at every switch.
using Fiber = boost::context::fiber;

/// Runs a block. A fiber takes one thread after another until one of them must wait.
class Scheduler {
 public:
  void run_block(unsigned threads, const std::function<void()>& kernel) {
    kernel_ = &kernel;
    threads_ = threads;
    started_ = finished_ = 0;
    while (finished_ < threads) {
      Fiber fiber;
      if (!ready_.empty()) {
        fiber = std::move(ready_.front());
        ready_.pop_front();
      } else if (started_ < threads) {
        fiber = fresh_fiber();
      } else {
        broken("some threads of a block wait for others that have ended");
      }
      fiber = std::move(fiber).resume();
      if (fiber) joined_->push_back(std::move(fiber));
    }
  }

  void wait_for_block() { wait(in_block_, threads_); }

  /// Exchanges alternate between two sets of slots, so that one barrier is enough.
  std::uint64_t exchange(std::uint64_t value, int distance) {
    const unsigned thread = position().thread.x;
    Warp& warp = warps_[thread / kWarpSize];
    auto& slots = warp.slots[warp.turn % 2];
    slots[thread % kWarpSize] = value;
    if (warp.waiting.size() + 1 == kWarpSize) ++warp.turn;
    wait(warp.waiting, kWarpSize);
    return slots[(thread % kWarpSize) ^ distance];
  }

  static Scheduler& instance() {
    static Scheduler scheduler;
    return scheduler;
  }

 private:
  struct Warp {
    std::vector<Fiber> waiting;
    std::array<std::array<std::uint64_t, kWarpSize>, 2> slots{};
    unsigned turn = 0;
  };

  Fiber fresh_fiber() {
    return {std::allocator_arg, stacks_, [this](Fiber&& scheduler) {
              scheduler_ = std::move(scheduler);
              for (; started_ < threads_; ++finished_) {
                position().thread = started_++;
                (*kernel_)();
              }
              return std::move(scheduler_);
            }};
  }

  void wait(std::vector<Fiber>& waiting, unsigned expected) {
    if (waiting.size() + 1 == expected) {
      std::ranges::move(waiting, std::back_inserter(ready_));
      waiting.clear();
      return;
    }
    const Extent thread = position().thread;
    joined_ = &waiting;
    scheduler_ = std::move(scheduler_).resume();
    position().thread = thread;
  }

  const std::function<void()>* kernel_ = nullptr;
  unsigned threads_ = 0, started_ = 0, finished_ = 0;
  boost::context::pooled_fixedsize_stack stacks_{64 << 10};
  std::deque<Fiber> ready_;
  std::vector<Fiber> in_block_;
  std::array<Warp, kMostThreads / kWarpSize> warps_;
  std::vector<Fiber>* joined_ = nullptr;  ///< by the fiber that last stopped to wait
  Fiber scheduler_;
};

}  // namespace

Position& position() {
  static Position current;
  return current;
}

void require_valid_grid(Extent blocks, unsigned threads) {
  if (blocks.x == 0 || std::min(blocks.y, blocks.z) == 0 || std::max(blocks.y, blocks.z) > 65535 ||
      threads == 0 || threads > kMostThreads) {
    broken(fmt::format("CUDA refuses {} x {} x {} blocks of {} threads", blocks.x, blocks.y,
                       blocks.z, threads));
  }
}

void run_grid(Extent blocks, unsigned threads, const std::function<void()>& kernel) {
  position().blocks = blocks;
  // Last to first: no kernel may count on an order.
  for (unsigned block = blocks.x * blocks.y * blocks.z; block-- > 0;) {
    position().block = {block % blocks.x, block / blocks.x % blocks.y, block / blocks.x / blocks.y};
    Scheduler::instance().run_block(threads, kernel);
  }
}

void wait_for_block() { Scheduler::instance().wait_for_block(); }

std::uint64_t exchange_in_warp(std::uint64_t value, int distance) {
  return Scheduler::instance().exchange(value, distance);
}

}  // namespace isotrain::stand_in
