#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "backend/backend.h"

namespace isotrain::cuda {

/// Lets work that is added to a stream run side by side. Under capture, that makes parallel
/// branches of the graph.
class Branches {
 public:
  /// Unless they are `parallel`, all run on the stream itself, with the same results.
  explicit Branches(bool parallel) : parallel_(parallel) {}

  bool are_parallel() const { return parallel_; }

  /// Calls `add(branch, its stream)` for each of `count`. All follow what `stream` has so far, and
  /// what it gets later follows them.
  void run(void* stream, int count, const std::function<void(int, void*)>& add);

  /// The same for one parallel branch, whose work `add` may interleave with that of `stream`.
  void run_beside(void* stream, const std::function<void(Stream& side)>& add);

 private:
  struct Side;
  using Sides = std::span<const std::shared_ptr<Side>>;

  void fork_and_join(void* stream, int count, const std::function<void(Sides)>& add);

  bool parallel_;
  /// Each stream has its own, or one that waits for a message would hold up the others.
  std::map<void*, std::vector<std::shared_ptr<Side>>> sides_;
};

}  // namespace isotrain::cuda
