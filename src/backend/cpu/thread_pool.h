#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <thread>

#include "backend/backend.h"

namespace isotrain::cpu {

/// Makes the calling thread round to nearest and keep denormals, as every kernel expects.
void prepare_thread();

/// The threads that help the calling one with a run of kernels. They are started when first needed.
class ThreadPool {
 public:
  ThreadPool() = default;
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// Returns when all have run. Throws what a kernel threw.
  void run(const std::vector<ThreadedCall>& calls);

 private:
  struct alignas(64) Member {
    std::atomic<int> passed = 0;  ///< its calls before this one have run
    std::atomic<int> round = 0;   ///< that it is asked to join; -1 to end
    std::exception_ptr failure;
    std::thread thread;
  };

  void serve(int number, Member& own);
  void work(int number);
  void await(int number, int passed) const;

  std::deque<Member> members_;
  const std::vector<ThreadedCall>* calls_ = nullptr;
};

}  // namespace isotrain::cpu
