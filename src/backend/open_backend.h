#pragma once

#include <memory>
#include <string>

#include "backend/backend.h"
#include "config/device_choice.h"
#include "config/job.h"

namespace isotrain {

struct OpenedBackend {
  std::unique_ptr<Backend> backend;
  std::string why_not_cuda = {};  ///< if the choice was left open and fell on the CPU
};

/// Refuses a CUDA device that cannot be had, with the reason, and portable kernels on one in
/// another precision than fp32.
OpenedBackend open_backend(DeviceChoice choice, KernelChoice kernels = KernelChoice::Auto,
                           Precision precision = Precision::Fp32);

/// A function of libisotrain-cuda.so, or of the file in ISOTRAIN_CUDA_PLUGIN. That library is
/// loaded only when it is needed, so that a process without a GPU neither needs NVIDIA's libraries
/// nor pays for them.
void* cuda_plugin_function(const char* name);

/// The plugin's entry: the backend for the GPU of this local rank.
using OpenCuda = void(int local_rank, bool portable, std::unique_ptr<Backend>& backend);
inline constexpr const char* kOpenCuda = "isotrain_open_cuda_kernels";

/// This process's number among those that its launcher started on this machine.
int local_rank();

}  // namespace isotrain
