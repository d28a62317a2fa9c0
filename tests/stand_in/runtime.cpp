// The CUDA runtime, as far as the backend calls it. Its graphs are in graph_calls.cpp.

#include "tests/stand_in/runtime.h"

#include <nlohmann/json.hpp>

#include <cstring>
#include <utility>

#include "backend/cuda/check.h"
#include "base/clock.h"
#include "tests/stand_in/gpus.h"
#include "tests/stand_in/graphs.h"
#include "tests/stand_in/memory.h"
#include "tests/stand_in/traffic.h"

namespace isotrain::stand_in {

namespace {

constexpr int kUsualGpus = 64;

struct Event {
  static constexpr const char* kName = "an event";

  /// A recording that only orders the nodes of a graph, and never happens.
  struct Edge {
    std::weak_ptr<Capture> capture;
    std::vector<Node*> nodes;
  };

  bool timed = false;
  std::optional<Edge> edge = {};  ///< if its last recording is one
  std::optional<Point> point = {};
  std::shared_ptr<double> seconds = {};
};

int gpu_count() { return setting("STAND_IN_GPUS", kUsualGpus); }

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

Work grid_launch(const KernelCode& kernel, const Grid& grid, const void* const* arguments) {
  require_valid(grid);
  std::vector<std::vector<std::byte>> copies;
  for (const size_t bytes : kernel.argument_bytes) {
    const auto* const argument = static_cast<const std::byte*>(*arguments++);
    copies.emplace_back(argument, argument + bytes);
  }
  return kernel_launch(kernel.address, [kernel, grid, copies = std::move(copies)] {
    if (const auto fault = injected_fault("kernel"))
      runtime().sticky = static_cast<cudaError_t>(*fault);
    if (runtime().sticky != cudaSuccess) return;
    std::vector<const void*> addresses(copies.size());
    std::ranges::transform(copies, addresses.begin(), [](const auto& copy) { return copy.data(); });
    run_grid(grid, [&] { kernel.call(kernel.address, addresses.data()); });
  });
}

void launch_grid(void* stream, const KernelCode& kernel, const Grid& grid,
                 const void* const* arguments) {
  call("cudaLaunchKernel", [&] { submit(stream, grid_launch(kernel, grid, arguments)); });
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
  const auto set = [=] {
    std::memset(memory, value, bytes);
    note_access(memory, static_cast<std::int64_t>(bytes), true);
  };
  const char* const name = __func__;
  return call(name, [&] {
    Node* const node = submit(stream, kernel_launch(name, set));
    if (node == nullptr) return;
    node->type = cudaGraphNodeTypeMemset;
    node->memset = {memory, 0, static_cast<unsigned>(value), 1, bytes, 1};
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
  std::optional<Event::Edge>& edge = Handles<Event>::get(handle).edge;
  edge.reset();
  if (recorded.capture && !external) {
    edge = {recorded.capture, recorded.last_nodes};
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
  const Event::Edge edge = Handles<Event>::get(event).edge.value_or(Event::Edge{});
  if (const std::shared_ptr<Capture> capture = edge.capture.lock()) {
    if (!waiter.capture) capture->streams.emplace_back(&waiter)->capture = capture;
    require(waiter.capture == capture, "a capture does not wait for another");
    for (Node* node : edge.nodes) {
      if (std::ranges::count(waiter.last_nodes, node) == 0) waiter.last_nodes.push_back(node);
    }
    return cudaSuccess;
  }
  require(!waiter.capture, "a capture does not wait for work outside it");
  return call(__func__, [&] {
    submit(handle, [point = recording_of(event)](Stream& stream, bool /*in_graph*/) {
      stream.wait_for(point);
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

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace isotrain::stand_in
