#include "backend/cuda/stream.h"

#include <algorithm>
#include <cfenv>

#include "backend/cuda/branches.h"
#include "backend/cuda/check.h"
#include "backend/cuda/owned.h"
#include "backend/cuda/small_memsets.h"
#include "base/clock.h"

namespace isotrain::cuda {

namespace {

class CudaStream final : public Stream {
 public:
  explicit CudaStream(bool overlaps) : branches_(overlaps) {
    cudaStream_t made = nullptr;
    check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    native_ = {made, cudaStreamDestroy};
  }
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;

  void run(const KernelCall& call) override { call(native_.get()); }

  /// The driver calls it on a thread of its own.
  void run_on_host(const KernelCall& call) override {
    const auto run_and_free = [](void* data) {
      const std::unique_ptr<const KernelCall> own(static_cast<const KernelCall*>(data));
      std::fesetenv(FE_DFL_ENV);
      (*own)();
    };
    check(cudaLaunchHostFunc(native_.get(), run_and_free,
                             std::make_unique<KernelCall>(call).release()),
          "cudaLaunchHostFunc");
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, native_.get()), "cudaMemcpyAsync");
  }

  /// A wait refers to the graph that was the event's last when it was issued. So an event can
  /// be used again as soon as nobody holds its event.
  Event record_event() override {
    for (size_t tried = 0; tried < events_.size(); ++tried) {
      next_event_ = (next_event_ + 1) % events_.size();
      if (events_[next_event_].use_count() == 1) return recorded(events_[next_event_]);
    }
    cudaEvent_t made = nullptr;
    check(cudaEventCreateWithFlags(&made, cudaEventDisableTiming), "cudaEventCreateWithFlags");
    return recorded(events_.emplace_back(made, cudaEventDestroy));
  }

  void wait(const Event& event) override {
    check(cudaStreamWaitEvent(native_.get(), static_cast<cudaEvent_t>(event.get()), 0),
          "cudaStreamWaitEvent");
  }

  TimingEvent record_timing_event() override { return timing_event_of(timed_event(native_.get())); }

  bool drained() override {
    const cudaError_t status = cudaStreamQuery(native_.get());
    if (status == cudaErrorNotReady) {
      cudaGetLastError();  // or the next launch could take it for its own
      return false;
    }
    check(status, "the work of a stream");
    return true;
  }

  void drain() override { check(cudaStreamSynchronize(native_.get()), "the work of a stream"); }

  std::function<void()> capture(const std::vector<ThreadedCall>& calls) override {
    const bool forks =
        branches_.are_parallel() && std::ranges::any_of(calls, &ThreadedCall::thread);
    return capture([&] { forks ? run_on_two_branches(calls) : run_together(calls); });
  }

  TimedGraph capture_timed(int pieces, const std::function<void(int)>& add) override {
    std::vector<Owned<cudaEvent_t>> events;
    const std::function<void()> launch_graph = capture([&] {
      // Without the flag, a captured event only orders nodes and keeps no time.
      events.push_back(timed_event(native_.get(), cudaEventRecordExternal));
      for (int piece = 0; piece < pieces; ++piece) {
        add(piece);
        events.push_back(timed_event(native_.get(), cudaEventRecordExternal));
      }
    });
    return [this, launch_graph, events] {
      launch_graph();
      std::vector<TimingEvent> timing_events;
      timing_events.reserve(events.size());
      for (const Owned<cudaEvent_t>& event : events)
        timing_events.push_back(timing_event_of(event));
      return timing_events;
    };
  }

  void* handle() override { return native_.get(); }

 private:
  struct Anchor {
    Owned<cudaEvent_t> event;
    double seconds = 0;
  };

  static Owned<cudaEvent_t> timed_event(cudaStream_t native,
                                        unsigned flags = cudaEventRecordDefault) {
    cudaEvent_t made = nullptr;
    check(cudaEventCreateWithFlags(&made, cudaEventDefault), "cudaEventCreateWithFlags");
    Owned<cudaEvent_t> event(made, cudaEventDestroy);
    check(cudaEventRecordWithFlags(made, native, flags), "cudaEventRecordWithFlags");
    return event;
  }

  /// Events give only differences, so the first timing event that is read ties one more to the
  /// host's clock.
  TimingEvent timing_event_of(Owned<cudaEvent_t> timed) {
    if (!anchor_ || anchor_->event) anchor_ = std::make_shared<Anchor>();
    return [event = std::move(timed), anchor = anchor_, native = native_] {
      if (!anchor->event) {
        anchor->event = timed_event(native.get());
        check(cudaEventSynchronize(anchor->event.get()), "cudaEventSynchronize");
        anchor->seconds = steady_seconds();
      }
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, event.get(), anchor->event.get()),
            "cudaEventElapsedTime");
      return anchor->seconds - milliseconds / 1e3;
    };
  }

  void run_on_two_branches(const std::vector<ThreadedCall>& calls) {
    std::vector<bool> is_awaited(calls.size());
    for (const ThreadedCall& each : calls) {
      for (const int earlier : each.follows) is_awaited[earlier] = true;
    }
    std::vector<Event> ends(calls.size());
    branches_.run_beside(handle(), [&](Stream& aside) {
      for (size_t i = 0; i < calls.size(); ++i) {
        Stream& branch = calls[i].thread == 0 ? *this : aside;
        for (const int earlier : calls[i].follows) branch.wait(ends[earlier]);
        branch.run(calls[i].call);
        if (is_awaited[i]) ends[i] = branch.record_event();
      }
    });
  }

  /// Returns what launches the graph of all that `add` adds.
  std::function<void()> capture(const std::function<void()>& add) {
    check(cudaStreamBeginCapture(native_.get(), cudaStreamCaptureModeRelaxed),
          "cudaStreamBeginCapture");
    cudaGraph_t captured = nullptr;
    try {
      add();
    } catch (...) {
      if (cudaStreamEndCapture(native_.get(), &captured) == cudaSuccess) cudaGraphDestroy(captured);
      throw;
    }
    check(cudaStreamEndCapture(native_.get(), &captured), "cudaStreamEndCapture");
    const Owned<cudaGraph_t> graph(captured, cudaGraphDestroy);
    replace_small_memsets(captured);

    cudaGraphExec_t made = nullptr;
    check(cudaGraphInstantiateWithFlags(&made, captured, 0), "cudaGraphInstantiateWithFlags");
    const Owned<cudaGraphExec_t> ready(made, cudaGraphExecDestroy);
    check(cudaGraphUpload(made, native_.get()), "cudaGraphUpload");  // now, and not within a step
    return [ready, native = native_] {
      check(cudaGraphLaunch(ready.get(), native.get()), "cudaGraphLaunch");
    };
  }

  Event recorded(const Owned<cudaEvent_t>& event) {
    check(cudaEventRecord(event.get(), native_.get()), "cudaEventRecord");
    return event;
  }

  Branches branches_;
  Owned<cudaStream_t> native_;
  std::vector<Owned<cudaEvent_t>> events_;
  size_t next_event_ = 0;
  std::shared_ptr<Anchor> anchor_;
};

}  // namespace

std::unique_ptr<Stream> open_stream(bool overlaps) {
  return std::make_unique<CudaStream>(overlaps);
}

}  // namespace isotrain::cuda
