#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <thread>

namespace isotrain::cpu {

/// Keeps other threads from the page of memory around an address, for a microsecond or so. Integer
/// sums are the same in any order, so threads that add to them need no more than this.
class PageLock {
 public:
  static constexpr std::uintptr_t kPageBytes = 8192;

  static std::int64_t bytes_from(const void* address) {
    return static_cast<std::int64_t>(kPageBytes -
                                     reinterpret_cast<std::uintptr_t>(address) % kPageBytes);
  }

  explicit PageLock(const void* address) : taken_(flag_for(address)) {
    for (int tries = 0; taken_.test() || taken_.test_and_set(std::memory_order_acquire); ++tries) {
      if (tries > kTriesBeforeYield) std::this_thread::yield();
    }
  }
  PageLock(const PageLock&) = delete;
  PageLock& operator=(const PageLock&) = delete;
  ~PageLock() { taken_.clear(std::memory_order_release); }

 private:
  static constexpr int kTriesBeforeYield = 4000;

  static std::atomic_flag& flag_for(const void* address) {
    struct alignas(64) Line {
      std::atomic_flag taken;
    };
    static std::array<Line, 61> lines;
    return lines[reinterpret_cast<std::uintptr_t>(address) / kPageBytes % lines.size()].taken;
  }

  std::atomic_flag& taken_;
};

}  // namespace isotrain::cpu
