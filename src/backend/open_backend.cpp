#include "backend/open_backend.h"

#include <dlfcn.h>

#include <charconv>
#include <cstdlib>
#include <cstring>

#include "backend/cpu/cpu_backend.h"
#include "base/errors.h"
#include "base/process.h"

namespace isotrain {

namespace {

constexpr const char* kPlugin = "libisotrain-cuda.so";

constexpr const char* kPluginVariable = "ISOTRAIN_CUDA_PLUGIN";

/// Empty unless the user has named one.
std::string named_plugin() {
  const char* file = std::getenv(kPluginVariable);
  return file == nullptr ? "" : file;
}

/// The one that is named, or else beside the program, or else on the loader's path.
void* load_plugin() {
  if (const std::string file = named_plugin(); !file.empty()) {
    if (void* plugin = ::dlopen(std::filesystem::absolute(file).c_str(), RTLD_NOW)) return plugin;
    refuse("{} names a file that cannot be loaded ({}); correct or unset it", kPluginVariable,
           ::dlerror());
  }
  const Path beside = program_folder() / kPlugin;
  // It is never unloaded: the CUDA runtime cleans up when the process exits.
  if (void* plugin = ::dlopen(is_file(beside) ? beside.c_str() : kPlugin, RTLD_NOW)) return plugin;
  const std::string reason = ::dlerror();
  if (!is_file(beside) && reason.starts_with(kPlugin))
    refuse("this build has no CUDA backend; build it with make CUDA=1");
  refuse("the CUDA backend cannot be loaded ({}); add NVIDIA's libraries to LD_LIBRARY_PATH",
         reason);
}

std::unique_ptr<Backend> open_cuda(bool portable) {
  std::unique_ptr<Backend> backend;
  reinterpret_cast<OpenCuda*>(cuda_plugin_function(kOpenCuda))(local_rank(), portable, backend);
  return backend;
}

}  // namespace

void* cuda_plugin_function(const char* name) {
  void* function = ::dlsym(load_plugin(), name);
  if (function == nullptr) {
    refuse("{} lacks {}; build it again with make CUDA=1",
           named_plugin().empty() ? kPlugin : named_plugin(), name);
  }
  return function;
}

int local_rank() {
  // mpirun's come first: under Slurm, its ranks all inherit the SLURM_LOCALID of its daemon.
  for (const char* name : {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
                           "MV2_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"}) {
    const char* value = std::getenv(name);
    int rank = 0;
    if (value != nullptr &&
        std::from_chars(value, value + std::strlen(value), rank).ec == std::errc())
      return std::max(rank, 0);
  }
  return 0;
}

OpenedBackend open_backend(DeviceChoice choice, KernelChoice kernels, Precision precision) {
  if (choice == DeviceChoice::Cpu) return {cpu::open()};
  if (!named_plugin().empty()) {
    cuda_plugin_function(kOpenCuda);  // a mistake in its name is no reason to take the CPU
  } else if (choice == DeviceChoice::Auto && ::dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) {
    return {cpu::open(), "no NVIDIA driver is installed"};
  }
  const bool portable = precision == Precision::Fp32 && kernels != KernelChoice::Vendor;
  OpenedBackend opened;
  try {
    opened.backend = open_cuda(portable);
  } catch (const InputError& error) {
    if (choice == DeviceChoice::Cuda)
      refuse("--device cuda: {}, or use --device cpu", error.what());
    return {cpu::open(), error.what()};
  }
  if (kernels == KernelChoice::Portable && !portable) {
    refuse(
        "--kernels portable needs --precision fp32 on a GPU, since tensor cores round in their own "
        "way; leave one of them out");
  }
  return opened;
}

}  // namespace isotrain
