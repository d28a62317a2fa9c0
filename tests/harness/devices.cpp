#include "tests/harness/devices.h"

#include "backend/open_backend.h"
#include "base/process.h"
#include "tests/harness/scoped_variable.h"

namespace isotrain {

std::string to_string(Kernels kernels) {
  return std::array{"Cpu", "StandIn", "Gpu", "PortableStandIn", "PortableGpu"}.at(
      static_cast<size_t>(kernels));
}

std::string why_absent(Kernels kernels) {
  if (kernels != Kernels::Gpu && kernels != Kernels::PortableGpu) return "";
  static const std::string kReason = open_backend(DeviceChoice::Auto).why_not_cuda;
  return kReason;
}

std::string stand_in_plugin() { return program_folder() / "../stand-in/libisotrain-cuda.so"; }

bool has_cudnn(const Backend& backend) {
  return backend.environment().find(R"("cudnn":0)") == std::string::npos;
}

std::unique_ptr<Backend> open_kernels(Kernels kernels) {
  std::optional<ScopedVariable> plugin;
  if (kernels == Kernels::StandIn || kernels == Kernels::PortableStandIn)
    plugin.emplace("ISOTRAIN_CUDA_PLUGIN", stand_in_plugin());
  return open_backend(
             kernels == Kernels::Cpu ? DeviceChoice::Cpu : DeviceChoice::Cuda,
             kernels >= Kernels::PortableStandIn ? KernelChoice::Portable : KernelChoice::Vendor)
      .backend;
}

}  // namespace isotrain
