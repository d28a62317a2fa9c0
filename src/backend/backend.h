#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "config/engines_file.h"
#include "ir/device_kind.h"
#include "ir/op.h"

namespace isotrain {

struct TileGrid;

/// Where one call's operands lie, in the order of the kernel's signature.
struct Addresses {
  std::span<std::byte* const> inputs;
  std::span<std::byte* const> outputs;
  std::byte* workspace = nullptr;
  void* stream = nullptr;  ///< the `Stream::handle` that it runs on
  /// Within the CUDA backend: the other tiles of the launch, if those above are only the first.
  const TileGrid* grid = nullptr;
  KernelPart part = {};
  bool shares_sums = true;  ///< whether other kernels may be adding to its fixed-point sums
};

/// A kernel that is ready to run. Equal operands give equal bits, wherever they lie. One thread at
/// a time may use it.
using Launch = std::function<void(const Addresses&)>;

/// A launch with its operands. A stream may keep a copy, so the launch must outlive the stream's
/// work.
struct KernelCall {
  const Launch* launch = nullptr;
  std::vector<std::byte*> inputs;
  std::vector<std::byte*> outputs;
  std::byte* workspace = nullptr;
  KernelPart part = {};
  bool shares_sums = true;

  void operator()(void* native = nullptr) const {
    (*launch)({inputs, outputs, workspace, native, nullptr, part, shares_sums});
  }
};

/// One of several calls that threads, or a graph's branches, share. Each thread keeps its order,
/// and a call also waits for the earlier ones that it `follows`.
struct ThreadedCall {
  KernelCall call;
  int thread = 0;
  std::vector<int> follows;
};

using Allocation = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

/// A point in the work of a stream: a CUDA event.
using Event = std::shared_ptr<void>;

/// Tells when a stream reached a point, by the host's steady clock. Ask only once it has drained.
using TimingEvent = std::function<double()>;

/// Adds captured pieces of work to their stream. Returns a timing event before each and one after
/// the last, which hold until its next call.
using TimedGraph = std::function<std::vector<TimingEvent>()>;

/// Work that is done in order, at some time after it is added: a CUDA stream. Only `drain` blocks.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual void run(const KernelCall& call) = 0;
  virtual void run_together(const std::vector<ThreadedCall>& calls) {
    for (const ThreadedCall& each : calls) run(each.call);
  }

  /// A kernel of the CPU's, on host memory.
  virtual void run_on_host(const KernelCall& call) = 0;
  /// Host memory must be from `Backend::allocate_host`.
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;

  virtual Event record_event() = 0;
  /// Later work waits until another stream has reached its event.
  virtual void wait(const Event& event) = 0;

  virtual TimingEvent record_timing_event() = 0;

  virtual bool drained() = 0;
  virtual void drain() = 0;

  /// Runs nothing, and returns a function that adds all of `calls` to this stream at the cost of
  /// one: a CUDA graph, with a branch for each thread. Empty where that would gain nothing.
  virtual std::function<void()> capture(const std::vector<ThreadedCall>& calls) = 0;

  /// The same with timing events inside, which so time the device and not the host's launches.
  /// `add(piece)` adds kernels or a copy to this stream.
  virtual TimedGraph capture_timed(int /*pieces*/, const std::function<void(int)>& /*add*/) {
    return {};
  }

  virtual void* handle() = 0;
};

/// What a device's libraries have chosen for a kernel. Other engines may give other bits.
struct EngineChoice {
  std::string engines;
  std::string fallback;  ///< why cuDNN has none, where it usually has
  std::string wrong;     ///< the first engine that was passed over for a wrong result

  void add(const std::string& engine) { engines += (engines.empty() ? "" : " + ") + engine; }
  void fall_back(std::string reason) {
    engines.clear();
    fallback = std::move(reason);
  }
};

/// A device. Its memory is reached only through kernels and copies.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual DeviceKind kind() const = 0;
  /// "the CPU", "NVIDIA H100".
  virtual std::string name() const = 0;
  /// All that may steer the bits of a result, as a JSON object.
  virtual std::string environment() const = 0;
  /// Tells the devices of a run apart. Empty if the device's memory is the host's.
  virtual std::string identity() const = 0;

  /// Both are aligned to 256 bytes or more, and not initialized. The host's memory is pinned.
  virtual Allocation allocate_device(int64_t bytes) = 0;
  virtual Allocation allocate_host(int64_t bytes) = 0;
  virtual int64_t memory_bytes() = 0;

  /// The most device memory that has been in use, as the operating system or the driver counts it.
  virtual int64_t measured_peak_bytes() = 0;

  /// Must come before a thread's other calls, unless that thread has opened the backend.
  virtual void enter_thread() {}

  /// Refuses a device on which several ranks of one process would spoil each other's results.
  virtual void require_shareable() const {}

  /// Chooses the algorithm from the kernel alone, never by timing, unless `use_engines` names it.
  /// To try that out, it may hold as much device memory as a call takes, until it returns.
  virtual Launch compile(const Kernel& kernel) = 0;
  /// The engines of a compiled kernel, if a library's heuristic chose them.
  virtual std::optional<EngineChoice> engine_choice(const Kernel& /*kernel*/) const { return {}; }

  /// The engines that could run a tile's kernel with repeatable bits, from the heuristic's choice
  /// on.
  virtual std::vector<std::string> engines_for(const Kernel& /*tile*/) { return {}; }
  /// Makes later compilations use these engines, in place of any earlier table.
  virtual void use_engines(const EngineTable& /*table*/) {}

  virtual std::unique_ptr<Stream> open_stream() = 0;

  /// A blocking copy for use between steps. The host memory need not be pinned.
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;

  /// Called when nothing can go on until some stream has drained.
  virtual void idle() = 0;
};

}  // namespace isotrain
