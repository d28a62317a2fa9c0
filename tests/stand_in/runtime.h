#pragma once

#include <cuda_runtime_api.h>

#include "tests/stand_in/launch.h"
#include "tests/stand_in/rules.h"
#include "tests/stand_in/streams.h"

// What the calls of the CUDA runtime share.

namespace isotrain::stand_in {

struct Runtime {
  cudaError_t last = cudaSuccess;
  cudaError_t sticky = cudaSuccess;  ///< a kernel's fault fails every later call
  bool in_strict_capture = false;
};

inline Runtime& runtime() {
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

inline Stream& uncaptured(cudaStream_t handle) {
  Stream& stream = Handles<Stream>::get(handle);
  require(!stream.capture, "a stream that is capturing is not waited for, asked or destroyed");
  return stream;
}

/// Copies the arguments from their addresses.
Work grid_launch(const KernelCode& kernel, const Grid& grid, const void* const* arguments);

}  // namespace isotrain::stand_in
