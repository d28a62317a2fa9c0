#include "backend/cuda/stream.h"

#include <cfenv>

#include "backend/cuda/check.h"
#include "backend/cuda/owned.h"
#include "base/clock.h"

namespace isotrain::cuda {

namespace {

class CudaStream final : public Queue {
 public:
  CudaStream() {
    cudaStream_t made = nullptr;
    check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    stream_ = {made, cudaStreamDestroy};
  }
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;

  void run(const KernelCall& call) override { call(stream_.get()); }

  /// The driver calls it on a thread of its own.
  void run_on_host(const KernelCall& call) override {
    const auto run_and_free = [](void* data) {
      const std::unique_ptr<const KernelCall> own(static_cast<const KernelCall*>(data));
      std::fesetenv(FE_DFL_ENV);
      (*own)();
    };
    check(cudaLaunchHostFunc(stream_.get(), run_and_free,
                             std::make_unique<KernelCall>(call).release()),
          "cudaLaunchHostFunc");
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_.get()), "cudaMemcpyAsync");
  }

  /// A wait refers to the recording that was the event's last when it was issued. So an event can
  /// be used again as soon as nobody holds its mark.
  Mark mark() override {
    for (size_t tried = 0; tried < events_.size(); ++tried) {
      next_event_ = (next_event_ + 1) % events_.size();
      if (events_[next_event_].use_count() == 1) return recorded(events_[next_event_]);
    }
    cudaEvent_t made = nullptr;
    check(cudaEventCreateWithFlags(&made, cudaEventDisableTiming), "cudaEventCreateWithFlags");
    return recorded(events_.emplace_back(made, cudaEventDestroy));
  }

  void wait(const Mark& mark) override {
    check(cudaStreamWaitEvent(stream_.get(), static_cast<cudaEvent_t>(mark.get()), 0),
          "cudaStreamWaitEvent");
  }

  Stamp stamp() override { return stamp_of(timed_event(stream_.get())); }

  bool drained() override {
    const cudaError_t status = cudaStreamQuery(stream_.get());
    if (status == cudaErrorNotReady) {
      cudaGetLastError();  // or the next launch could take it for its own
      return false;
    }
    check(status, "the work of a stream");
    return true;
  }

  void drain() override { check(cudaStreamSynchronize(stream_.get()), "the work of a stream"); }

  std::function<void()> record(const std::vector<KernelCall>& calls) override {
    return capture([&] {
      for (const KernelCall& call : calls) run(call);
    });
  }

  TimedReplay record_timed(int pieces, const std::function<void(int)>& add) override {
    std::vector<Owned<cudaEvent_t>> events;
    const std::function<void()> replay = capture([&] {
      // Without the flag, a captured event only orders nodes and keeps no time.
      events.push_back(timed_event(stream_.get(), cudaEventRecordExternal));
      for (int piece = 0; piece < pieces; ++piece) {
        add(piece);
        events.push_back(timed_event(stream_.get(), cudaEventRecordExternal));
      }
    });
    return [this, replay, events] {
      replay();
      std::vector<Stamp> stamps;
      stamps.reserve(events.size());
      for (const Owned<cudaEvent_t>& event : events) stamps.push_back(stamp_of(event));
      return stamps;
    };
  }

  void* handle() override { return stream_.get(); }

 private:
  struct Anchor {
    Owned<cudaEvent_t> event;
    double seconds = 0;
  };

  static Owned<cudaEvent_t> timed_event(cudaStream_t stream,
                                        unsigned flags = cudaEventRecordDefault) {
    cudaEvent_t made = nullptr;
    check(cudaEventCreateWithFlags(&made, cudaEventDefault), "cudaEventCreateWithFlags");
    Owned<cudaEvent_t> event(made, cudaEventDestroy);
    check(cudaEventRecordWithFlags(made, stream, flags), "cudaEventRecordWithFlags");
    return event;
  }

  /// Events give only differences, so the first stamp that is read ties one more to the host's
  /// clock.
  Stamp stamp_of(Owned<cudaEvent_t> timed) {
    if (!anchor_ || anchor_->event) anchor_ = std::make_shared<Anchor>();
    return [event = std::move(timed), anchor = anchor_, stream = stream_] {
      if (!anchor->event) {
        anchor->event = timed_event(stream.get());
        check(cudaEventSynchronize(anchor->event.get()), "cudaEventSynchronize");
        anchor->seconds = steady_seconds();
      }
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, event.get(), anchor->event.get()),
            "cudaEventElapsedTime");
      return anchor->seconds - milliseconds / 1e3;
    };
  }

  /// Returns what launches the graph of all that `add` adds.
  std::function<void()> capture(const std::function<void()>& add) {
    check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeRelaxed),
          "cudaStreamBeginCapture");
    cudaGraph_t captured = nullptr;
    try {
      add();
    } catch (...) {
      if (cudaStreamEndCapture(stream_.get(), &captured) == cudaSuccess) cudaGraphDestroy(captured);
      throw;
    }
    check(cudaStreamEndCapture(stream_.get(), &captured), "cudaStreamEndCapture");
    const Owned<cudaGraph_t> graph(captured, cudaGraphDestroy);

    cudaGraphExec_t made = nullptr;
    check(cudaGraphInstantiateWithFlags(&made, captured, 0), "cudaGraphInstantiateWithFlags");
    const Owned<cudaGraphExec_t> ready(made, cudaGraphExecDestroy);
    check(cudaGraphUpload(made, stream_.get()), "cudaGraphUpload");  // now, and not within a step
    return [ready, stream = stream_] {
      check(cudaGraphLaunch(ready.get(), stream.get()), "cudaGraphLaunch");
    };
  }

  Mark recorded(const Owned<cudaEvent_t>& event) {
    check(cudaEventRecord(event.get(), stream_.get()), "cudaEventRecord");
    return event;
  }

  Owned<cudaStream_t> stream_;
  std::vector<Owned<cudaEvent_t>> events_;
  size_t next_event_ = 0;
  std::shared_ptr<Anchor> anchor_;
};

}  // namespace

std::unique_ptr<Queue> open_stream() { return std::make_unique<CudaStream>(); }

}  // namespace isotrain::cuda
