#pragma once

#include <map>
#include <random>
#include <set>

#include "tests/harness/wrapped_backend.h"

namespace isotrain {

/// Makes a backend of the host behave like a device at its worst. Work on a stream runs only when
/// something waits for it. In each step a few streams hurry ahead of the rest instead, since a
/// missing wait shows when the one that should wait is early and the other is late. The host gets
/// addresses that it cannot read, so touching device memory is a crash. All memory starts as NaN.
class LazyDevice final : public WrappedBackend {
 public:
  using WrappedBackend::WrappedBackend;

  std::string identity() const override { return "lazy"; }
  Allocation allocate_device(int64_t bytes) override;
  Allocation allocate_host(int64_t bytes) override;
  std::unique_ptr<Stream> open_stream() override;
  void copy(void* to, const void* from, int64_t bytes) override;
  void idle() override;

  /// How often the host has blocked on a stream, and how many graphs it has launched.
  int synchronizations = 0;
  int graph_launches = 0;

 private:
  class LazyStream;

  struct Region {
    int64_t bytes;
    std::byte* real;
    bool on_device;
  };

  /// Where an address really is. Throws unless it is in device memory, or in pinned memory, as
  /// asked.
  std::byte* resolve(const void* address, bool device, bool pinned) const;
  const std::pair<const std::byte* const, Region>* find(const void* address) const;

  std::map<const std::byte*, Region> regions_;
  std::vector<Stream*> polled_;
  std::mt19937 random_{1};
};

}  // namespace isotrain
