#include "tests/harness/devices.h"

#include "backend/open_backend.h"
#include "base/process.h"
#include "tests/harness/scoped_variable.h"

namespace isotrain {

std::string to_string(Kernels kernels) {
  return std::array{"Cpu", "StandIn", "Gpu"}.at(static_cast<size_t>(kernels));
}

std::string why_absent(Kernels kernels) {
  if (kernels != Kernels::Gpu) return "";
  static const std::string kReason = open_backend(DeviceChoice::Auto).why_not_cuda;
  return kReason;
}

std::string stand_in_plugin() { return program_folder() / "../stand-in/libisotrain-cuda.so"; }

bool has_cudnn(const Backend& backend) {
  return backend.environment().find(R"("cudnn":0)") == std::string::npos;
}

std::unique_ptr<Backend> open_kernels(Kernels kernels) {
  std::optional<ScopedVariable> plugin;
  if (kernels == Kernels::StandIn) plugin.emplace("ISOTRAIN_CUDA_PLUGIN", stand_in_plugin());
  return open_backend(kernels == Kernels::Cpu ? DeviceChoice::Cpu : DeviceChoice::Cuda).backend;
}

}  // namespace isotrain
