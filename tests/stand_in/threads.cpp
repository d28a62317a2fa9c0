#include "tests/stand_in/threads.h"

#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "tests/stand_in/rules.h"

namespace isotrain::stand_in {

namespace {

constexpr unsigned kWarpSize = 32;
constexpr unsigned kMostThreads = 1024;
constexpr size_t kMostSharedBytes = 48 << 10;  // without asking for more

// Not ucontext, which makes a system call at every switch.
using Fiber = boost::context::fiber;

/// Runs a block. A fiber takes one thread after another until one of them must wait, and then
/// switches straight to the next fiber. Fibers are kept for later blocks.
class Scheduler {
 public:
  void run_block(unsigned threads, const std::function<void()>& kernel) {
    kernel_ = &kernel;
    threads_ = threads;
    started_ = finished_ = 0;
    switch_away(host_);
    if (std::exchange(exchanged_, false)) require_whole_warps();
  }

  void wait_for_block() { wait(in_block_, threads_); }

  void wait_for_warp() { wait(in_warp_[position().thread.x / kWarpSize], kWarpSize); }

  /// Only the first of a pair waits, which halves the switches.
  std::uint64_t exchange(std::uint64_t value, int distance) {
    const unsigned thread = position().thread.x;
    Lane& own = lanes_[thread];
    Lane& other = lanes_[thread ^ distance];
    ++own.exchanges;
    exchanged_ = true;
    if (other.waiting.empty() || other.exchanges != own.exchanges) {
      own.value = value;
      own.distance = distance;
      suspend(own.waiting);
      return own.value;
    }
    if (other.distance != distance) broken("the threads of a warp make different exchanges");
    wake(other.waiting);
    return std::exchange(other.value, value);
  }

  static Scheduler& instance() {
    static auto* const kScheduler = new Scheduler;  // its fibers never end
    return *kScheduler;
  }

 private:
  struct Lane {
    std::vector<Fiber> waiting;  ///< itself, or none
    std::uint64_t value = 0;
    int distance = 0;
    unsigned exchanges = 0;
  };

  void require_whole_warps() {
    for (unsigned first = 0; first < threads_; first += kWarpSize) {
      const unsigned exchanges = lanes_[first].exchanges;
      for (Lane& lane : std::span(lanes_).subspan(first, kWarpSize)) {
        if (std::exchange(lane.exchanges, 0) != exchanges)
          broken("only some threads of a warp take part in an exchange");
      }
    }
  }

  static Fiber take_last(std::vector<Fiber>& fibers) {
    Fiber last = std::move(fibers.back());
    fibers.pop_back();
    return last;
  }

  Fiber next_fiber() {
    if (resumed_ != woken_) return std::move(ready_[resumed_++ % kMostThreads]);
    if (finished_ == threads_) return take_last(host_);
    if (started_ == threads_) broken("some threads of a block wait for others that have ended");
    if (!idle_.empty()) return take_last(idle_);
    return {std::allocator_arg, stacks_, [this](Fiber&& last) -> Fiber {
              joined_->push_back(std::move(last));
              while (true) {
                for (; started_ < threads_; ++finished_) {
                  position().thread.x = started_++;
                  (*kernel_)();
                }
                switch_away(idle_);
              }
            }};
  }

  /// Leaves the running fiber in `place`. Only the next one can put it there.
  void switch_away(std::vector<Fiber>& place) {
    joined_ = &place;
    Fiber last = next_fiber().resume();
    joined_->push_back(std::move(last));
  }

  void suspend(std::vector<Fiber>& place) {
    const unsigned thread = position().thread.x;
    switch_away(place);
    position().thread.x = thread;
  }

  void wake(std::vector<Fiber>& waiting) {
    for (Fiber& fiber : waiting) ready_[woken_++ % kMostThreads] = std::move(fiber);
    waiting.clear();
  }

  void wait(std::vector<Fiber>& waiting, unsigned expected) {
    if (waiting.size() + 1 == expected) {
      wake(waiting);
    } else {
      suspend(waiting);
    }
  }

  const std::function<void()>* kernel_ = nullptr;
  unsigned threads_ = 0, started_ = 0, finished_ = 0;
  /// With a power of two, the tops of all stacks would contend for the same sets of the caches.
  boost::context::pooled_fixedsize_stack stacks_{(64 << 10) + 1280};
  std::vector<Fiber> host_, idle_, in_block_;
  std::array<std::vector<Fiber>, kMostThreads / kWarpSize> in_warp_;
  std::array<Lane, kMostThreads> lanes_;
  bool exchanged_ = false;
  std::array<Fiber, kMostThreads> ready_;  ///< a ring
  unsigned woken_ = 0, resumed_ = 0;
  std::vector<Fiber>* joined_ = nullptr;  ///< by the fiber that has last stopped
};

using SharedWord = std::array<std::uint32_t, 4>;

/// A grid has the end of it, where ASan watches.
std::vector<SharedWord> shared_words(kMostSharedBytes / sizeof(SharedWord));
size_t first_shared_word = 0;

}  // namespace

void require_valid(const Grid& grid) {
  const auto& [blocks, threads, shared_bytes] = grid;
  if (blocks.x == 0 || std::min(blocks.y, blocks.z) == 0 || std::max(blocks.y, blocks.z) > 65535 ||
      threads == 0 || threads > kMostThreads || shared_bytes > kMostSharedBytes) {
    broken(fmt::format("CUDA refuses {} x {} x {} blocks of {} threads and {} shared bytes",
                       blocks.x, blocks.y, blocks.z, threads, shared_bytes));
  }
}

void* dynamic_shared_memory() { return &shared_words.at(first_shared_word); }

void run_grid(const Grid& grid, const std::function<void()>& kernel) {
  const auto& [blocks, threads, shared_bytes] = grid;
  first_shared_word = (kMostSharedBytes - shared_bytes) / sizeof(SharedWord);
  position().blocks = blocks;
  // Last to first: no kernel may count on an order.
  for (unsigned block = blocks.x * blocks.y * blocks.z; block-- > 0;) {
    position().block = {block % blocks.x, block / blocks.x % blocks.y, block / blocks.x / blocks.y};
    Scheduler::instance().run_block(threads, kernel);
  }
}

// After a switch of fibers, the processor mispredicts each return. So these are flat.

[[gnu::flatten]] void wait_for_block() { Scheduler::instance().wait_for_block(); }

[[gnu::flatten]] void wait_for_warp() { Scheduler::instance().wait_for_warp(); }

[[gnu::flatten]] std::uint64_t exchange_in_warp(std::uint64_t value, int distance) {
  return Scheduler::instance().exchange(value, distance);
}

}  // namespace isotrain::stand_in
