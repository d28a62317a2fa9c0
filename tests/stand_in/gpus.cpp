#include "tests/stand_in/gpus.h"

#include <nlohmann/json.hpp>

#include <cstdlib>

#include "base/files.h"
#include "config/cli/json_text.h"

namespace isotrain::stand_in {

namespace {

struct Model {
  const char* name;
  int version, multiprocessors, shared_kib, l2_mib, sm_clock_mhz, memory_clock_mhz;
  long memory_gib;
};

// The SXM cards. Multiprocessors, caches and shared memory are from NVIDIA's architecture papers
// and tuning guides; the clocks are the highest that nvidia-smi lists.
constexpr std::array kModels{Model{"A100", 800, 108, 163, 40, 1410, 1593, 80},
                             Model{"H100", 900, 132, 227, 50, 1980, 2619, 80},
                             Model{"B200", 1000, 148, 227, 126, 1965, 3996, 180}};

nlohmann::json describe(const Model& model) {
  return {{"deviceName", std::string("stand-in for an NVIDIA ") + model.name},
          {"deviceVer", model.version},
          {"multiProcessorCount", model.multiprocessors},
          {"smClockRateKHz", 1000 * model.sm_clock_mhz},
          {"memClockRateKHz", 1000 * model.memory_clock_mhz},
          {"totalGlobalMem", model.memory_gib << 30},
          {"l2CacheSize", model.l2_mib << 20},
          {"maxSharedMemoryPerBlockOptin", model.shared_kib << 10},
          {"maxSharedMemoryPerBlock", 48 << 10},
          {"reservedSharedMemoryPerBlock", 1 << 10},
          {"maxRegistersPerSM", 1 << 16},
          {"regsPerBlock", 1 << 16},
          {"maxCtasPerSM", 32},
          {"maxThreadsPerSM", 2048},
          {"maxThreadsPerBlock", 1024},
          {"warpSize", 32},
          {"maxBlockSize", {1024, 1024, 64}},
          {"maxGridSize", {INT32_MAX, 65535, 65535}},
          {"supportCoopLaunch", 1},
          {"driverVer", 13000},
          {"isTccDriver", 0},
          {"cudaDeviceId", 0},
          {"pciDeviceId", 0}};
}

}  // namespace

const nlohmann::json& described_gpu() {
  static const nlohmann::json kDescription = [] {
    const char* given = std::getenv("STAND_IN_GPU");
    const std::string name = given == nullptr ? "H100" : given;
    for (const Model& model : kModels) {
      if (name == model.name) return describe(model);
    }
    return json_of(read_text(name));
  }();
  return kDescription;
}

}  // namespace isotrain::stand_in
