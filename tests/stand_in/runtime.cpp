// The CUDA runtime, as far as the backend calls it.

#include <cuda_runtime_api.h>
#include <nlohmann/json.hpp>

#include <cstring>
#include <utility>

#include "backend/cuda/check.h"
#include "backend/cuda/small_memsets.h"
#include "base/clock.h"
#include "tests/stand_in/gpus.h"
#include "tests/stand_in/launch.h"
#include "tests/stand_in/memory.h"
#include "tests/stand_in/rules.h"
#include "tests/stand_in/streams.h"
#include "tests/stand_in/traffic.h"

namespace isotrain::stand_in {

namespace {

constexpr int kUsualGpus = 64;

struct Event {
  static constexpr const char* kName = "an event";

  /// A recording that only orders the nodes of a graph, and never happens.
  struct Edge {
    std::weak_ptr<Capture> capture;
    int branch;
    size_t node;
    std::optional<Point> point = {};  ///< in the launch that is being added
  };

  bool timed = false;
  std::shared_ptr<Edge> edge = {};  ///< if its last recording is one
  std::optional<Point> point = {};
  std::shared_ptr<double> seconds = {};
};

struct Graph {
  static constexpr const char* kName = "a graph";
  std::vector<std::pair<int, Node>> nodes;  ///< with their branches
};

struct ExecutableGraph {
  static constexpr const char* kName = "an executable graph";
  std::vector<std::pair<int, Node>> nodes;  ///< with their branches
};

struct Runtime {
  cudaError_t last = cudaSuccess;
  cudaError_t sticky = cudaSuccess;  ///< a kernel's fault fails every later call
  bool in_strict_capture = false;
};

Runtime& runtime() {
  static Runtime state;
  return state;
}

/// What every call has in common. `work` returns a status or nothing.
template <class Work>
cudaError_t call(const char* name, Work work) {
  require(!in_host_function(), "a host function makes no CUDA call");
  auto status = static_cast<cudaError_t>(injected_fault(name).value_or(runtime().sticky));
  if (status == cudaSuccess) {
    if constexpr (std::is_void_v<decltype(work())>) {
      work();
    } else {
      status = work();
    }
    if (status == cudaSuccess) status = runtime().sticky;
  }
  if (status != cudaSuccess) runtime().last = status;
  return status;
}

int gpu_count() { return setting("STAND_IN_GPUS", kUsualGpus); }

Stream& uncaptured(cudaStream_t handle) {
  Stream& stream = Handles<Stream>::get(handle);
  require(!stream.capture, "a stream that is capturing is not waited for, asked or destroyed");
  return stream;
}

const Point& recording_of(cudaEvent_t handle) {
  const Event& event = Handles<Event>::get(handle);
  require(!event.edge, "an event captured without cudaEventRecordExternal never happens");
  if (!event.point) broken("an event is waited for or read before it has been recorded");
  return *event.point;
}

cudaError_t allocate_in(Place place, void** memory, size_t bytes) {
  require(!runtime().in_strict_capture, "only a relaxed capture allows an allocation");
  const size_t capacity = described_gpu()["totalGlobalMem"];
  const bool fits = place != Place::Device || device_bytes_in_use() + bytes <= capacity;
  *memory = fits ? allocate(place, bytes) : nullptr;
  return *memory == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
}

void release_from(Place place, void* memory) {
  synchronize_device();
  release(place, memory);
}

Task doing(std::function<void()> work, Task::Kind kind = Task::Kind::Device) {
  return {[work = std::move(work)] {
            work();
            return true;
          },
          kind};
}

}  // namespace

void launch_grid(void* stream, const void* code, Extent blocks, unsigned threads,
                 std::function<void()> kernel) {
  require_valid_grid(blocks, threads);
  call("cudaLaunchKernel", [&] {
    submit_kernel(stream, code, [=, body = std::move(kernel)] {
      if (const auto fault = injected_fault("kernel"))
        runtime().sticky = static_cast<cudaError_t>(*fault);
      if (runtime().sticky == cudaSuccess) run_grid(blocks, threads, body);
    });
  });
  cuda::check(cudaGetLastError(), "a kernel's launch");
}

void launch_clear(void* memory, std::int64_t bytes, void* stream) {
  cuda::check(cudaMemsetAsync(memory, 0, bytes, static_cast<cudaStream_t>(stream)),
              "cudaMemsetAsync");
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

const char* cudaGetErrorName(cudaError_t error) {
  return error == cudaErrorIllegalAddress ? "cudaErrorIllegalAddress" : "cudaErrorUnknown";
}
const char* cudaGetErrorString(cudaError_t /*error*/) { return "a fault of the stand-in"; }
cudaError_t cudaGetLastError() { return std::exchange(runtime().last, runtime().sticky); }

cudaError_t cudaDriverGetVersion(int* version) {
  return call(__func__, [&] { *version = described_gpu()["driverVer"]; });
}
cudaError_t cudaRuntimeGetVersion(int* version) {
  return call(__func__, [&] { *version = CUDART_VERSION; });
}
cudaError_t cudaGetDeviceCount(int* count) {
  return call(__func__,
              [&] { return (*count = gpu_count()) > 0 ? cudaSuccess : cudaErrorNoDevice; });
}
cudaError_t cudaGetDevice(int* device) {
  return call(__func__, [&] { *device = current_device(); });
}
cudaError_t cudaSetDevice(int device) {
  require(device >= 0 && device < gpu_count(), "a device's number is below their count");
  return call(__func__, [&] { current_device() = device; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  require(device >= 0 && device < gpu_count(), "a device's number is below their count");
  return call(__func__, [&] {
    const nlohmann::json& gpu = described_gpu();
    *properties = {};
    gpu["deviceName"].get<std::string>().copy(properties->name, sizeof(properties->name) - 1);
    std::memcpy(properties->uuid.bytes, &device, sizeof(device));
    properties->major = gpu["deviceVer"].get<int>() / 100;
    properties->minor = gpu["deviceVer"].get<int>() / 10 % 10;
    properties->multiProcessorCount = gpu["multiProcessorCount"];
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  require(attribute == cudaDevAttrClockRate || attribute == cudaDevAttrMemoryClockRate,
          "the stand-in knows only a device's clocks");
  return call(__func__, [&] {
    *value =
        described_gpu()[attribute == cudaDevAttrClockRate ? "smClockRateKHz" : "memClockRateKHz"];
  });
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  return call(__func__, [&] { return allocate_in(Place::Device, memory, bytes); });
}
cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  return call(__func__, [&] { return allocate_in(Place::Pinned, memory, bytes); });
}
cudaError_t cudaFree(void* memory) {
  return call(__func__, [&] { release_from(Place::Device, memory); });
}
cudaError_t cudaFreeHost(void* memory) {
  return call(__func__, [&] { release_from(Place::Pinned, memory); });
}
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return call(__func__, [&] {
    *total = described_gpu()["totalGlobalMem"];
    *free = *total - device_bytes_in_use();
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return call(__func__, [&] { Handles<Stream>::create(stream, Stream(current_device())); });
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return call(__func__, [&] {
    uncaptured(stream);
    Handles<Stream>::destroy(stream);
  });
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call(__func__, [&] { synchronize(uncaptured(stream).end()); });
}
cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return call(__func__, [&] { return poll(uncaptured(stream)) ? cudaSuccess : cudaErrorNotReady; });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t handle, cudaHostFn_t function, void* data) {
  return call(__func__, [&] {
    submit(handle, [=](Stream& stream, bool /*in_graph*/) {
      stream.add(doing([=] { function(data); }, Task::Kind::Host));
    });
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t handle) {
  require(!overlap(to, bytes, from, bytes), "the two ends of a copy do not overlap");
  require(kind == cudaMemcpyDefault ||
              (kind == cudaMemcpyHostToDevice && place_of(from, bytes) != Place::Device &&
               place_of(to, bytes) == Place::Device),
          "a copy's kind agrees with its addresses");
  const auto pageable = [=] {
    return bytes > 0 &&
           (place_of(to, bytes) == Place::Pageable || place_of(from, bytes) == Place::Pageable);
  };
  require(!Handles<Stream>::get(handle).capture || !pageable(),
          "a captured copy has no end in pageable memory");
  return call(__func__, [&] {
    submit(handle, [=](Stream& stream, bool in_graph) {
      require(!in_graph || !pageable(), "the memory of a graph outlives its launches");
      ++counts().copies;
      stream.add(doing(
          [=] { std::copy_n(static_cast<const char*>(from), bytes, static_cast<char*>(to)); }));
      if (pageable()) synchronize(stream.end());
    });
  });
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
  require_on_device(memory, bytes, 1, "the memory to set");
  const char* const name = __func__;
  return call(name, [&] {
    submit_kernel(stream, name, [=] {
      std::memset(memory, value, bytes);
      note_access(memory, static_cast<std::int64_t>(bytes), true);
    });
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return call(__func__,
              [&] { Handles<Event>::create(event, {(flags & cudaEventDisableTiming) == 0}); });
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return call(__func__, [&] { Handles<Event>::destroy(event); });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t handle, cudaStream_t on, unsigned flags) {
  const Stream& recorded = Handles<Stream>::get(on);
  const bool external = flags == cudaEventRecordExternal;
  require(recorded.capture || !external,
          "cudaEventRecordExternal is for a stream that is capturing");
  std::shared_ptr<Event::Edge>& edge = Handles<Event>::get(handle).edge;
  edge = nullptr;
  if (recorded.capture && !external) {
    edge = std::make_shared<Event::Edge>(
        Event::Edge{recorded.capture, recorded.branch, recorded.capture->nodes.size() + 1});
    submit(on, [edge](Stream& stream, bool /*in_graph*/) { edge->point = stream.end(); });
    return cudaSuccess;
  }
  return call(__func__, [&] {
    submit(on, [handle](Stream& stream, bool in_graph) {
      Event& event = Handles<Event>::get(handle);
      if (event.timed) {
        counts().timed_events += in_graph ? 0 : 1;
        event.seconds = std::make_shared<double>();
        stream.add(doing([seconds = event.seconds] { *seconds = steady_seconds(); }));
      }
      event.point = stream.end();
    });
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return cudaEventRecordWithFlags(event, stream, cudaEventRecordDefault);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned /*flags*/) {
  Stream& waiter = Handles<Stream>::get(handle);
  const std::shared_ptr<Event::Edge> edge = Handles<Event>::get(event).edge;
  if (const std::shared_ptr<Capture> capture = edge ? edge->capture.lock() : nullptr) {
    if (!waiter.capture) capture->include(waiter, capture);
    require(waiter.capture == capture, "a capture does not wait for another");
    size_t& awaited = capture->awaited[edge->branch];
    if (waiter.branch != edge->branch) awaited = std::max(awaited, edge->node);
    submit(handle, [edge](Stream& stream, bool /*in_graph*/) {
      stream.add({{}, Task::Kind::Device, edge->point});
    });
    return cudaSuccess;
  }
  require(!waiter.capture, "a capture does not wait for work outside it");
  return call(__func__, [&] {
    submit(handle, [point = recording_of(event)](Stream& stream, bool /*in_graph*/) {
      stream.add({{}, Task::Kind::Device, point});
    });
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return call(__func__, [&] { synchronize(recording_of(event)); });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return call(__func__, [&] {
    const auto seconds = [](cudaEvent_t event) {
      require(Handles<Event>::get(event).timed, "an event without timing has no time");
      require(recording_of(event).reached(), "an event's time is read after it has happened");
      return *Handles<Event>::get(event).seconds;
    };
    *milliseconds = static_cast<float>(1e3 * (seconds(end) - seconds(start)));
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  Stream& stream = Handles<Stream>::get(handle);
  require(!stream.capture, "captures do not nest");
  return call(__func__, [&] {
    const auto capture = std::make_shared<Capture>();
    capture->include(stream, capture);
    runtime().in_strict_capture = mode != cudaStreamCaptureModeRelaxed;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  const Stream& origin = Handles<Stream>::get(handle);
  const std::shared_ptr<Capture> capture = origin.capture;
  if (!capture || origin.branch != 0) broken("a capture ends on the stream where it has begun");
  for (Stream* stream : capture->branches) {
    require(
        stream == &origin || capture->awaited[stream->branch] == capture->last_node[stream->branch],
        "every branch of a capture is joined before it ends");
    stream->capture = nullptr;
  }
  runtime().in_strict_capture = false;
  return call(__func__, [&] { Handles<Graph>::create(graph, {std::move(capture->nodes)}); });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return call(__func__, [&] { Handles<Graph>::destroy(graph); });
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return call(__func__, [&] {
    Handles<ExecutableGraph>::create(executable, {Handles<Graph>::get(graph).nodes});
  });
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return call(__func__, [&] { Handles<ExecutableGraph>::destroy(executable); });
}
cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t stream) {
  return call(__func__, [&] {
    Handles<ExecutableGraph>::get(executable);
    uncaptured(stream);
  });
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  return call(__func__, [&] {
    Stream& stream = uncaptured(handle);
    ++counts().graph_launches;
    std::vector branches{stream.shared_from_this()};
    for (const auto& [branch, node] : Handles<ExecutableGraph>::get(executable).nodes) {
      while (std::ssize(branches) <= branch)
        branches.push_back(std::make_shared<Stream>(stream.device));
      node(*branches[branch], true);
    }
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace isotrain::stand_in

// Here a memset is a kernel already.
void isotrain::cuda::replace_small_memsets(cudaGraph_t graph) {
  stand_in::Handles<stand_in::Graph>::get(graph);
}
