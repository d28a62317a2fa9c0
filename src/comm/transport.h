#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "backend/payload.h"
#include "comm/watchdog.h"

namespace isotrain {

/// Connects the ranks of a run. A process hosts one of them, or all.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual int ranks() const = 0;
  virtual Range local_ranks() const = 0;
  bool is_root() const { return local_ranks().begin == 0; }

  /// Forms the groups of a mesh. All processes call it, once, before the first message.
  virtual void connect(const Mesh& mesh) = 0;

  /// Whether such a message may lie in a GPU's memory.
  virtual bool reaches_device(const Route& /*route*/) const { return false; }

  /// Starts a message without blocking. A stream has at most one in flight.
  virtual void start(int rank, const Payload& message) = 0;
  virtual bool finished(int rank, StreamId stream) = 0;

  /// Called when no local rank can go on.
  virtual void idle() = 0;

  /// Outside the steps, processes exchange bytes with these. Both block until all have called.
  /// `gather` returns nothing except on the root.
  virtual std::vector<std::string> all_gather(const std::string& own) = 0;
  virtual std::vector<std::string> gather(const std::string& own) = 0;

  /// After a failure that the other processes do not know of: ends them all. It returns only if
  /// there are none.
  virtual void abort(int exit_status) = 0;

  /// Whatever may wait without end, for another rank or not, tells this.
  Watchdog& watchdog() { return watchdog_; }

 private:
  Watchdog watchdog_;
};

}  // namespace isotrain
