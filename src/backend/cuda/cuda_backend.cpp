#include "backend/cuda/cuda_backend.h"

#include <nlohmann/json.hpp>

#include <cstdlib>
#include <thread>

#include "backend/cuda/check.h"
#include "backend/cuda/cublaslt.h"
#include "backend/cuda/cudnn_graphs.h"
#include "backend/cuda/kernel_compiler.h"
#include "backend/cuda/stream.h"
#include "backend/open_backend.h"
#include "base/errors.h"
#include "base/text.h"
#include "config/cli/json_text.h"
#include "isotrain/version.h"

namespace isotrain::cuda {

namespace {

constexpr int kOldestArchitecture = 8;

/// With these, NVIDIA's libraries multiply in another precision or order than they otherwise would.
constexpr std::array kArithmeticVariables{"NVIDIA_TF32_OVERRIDE", "CUBLAS_EMULATE_SINGLE_PRECISION",
                                          "CUBLAS_BATCH_INVARIANCE_FLAGS"};

/// A launcher may show a rank all of a node's GPUs or only its own. Ranks beyond their number
/// share.
cudaDeviceProp choose_device(int local_rank) {
  // With fewer hardware streams than streams, one stream that waits would hold up another.
  ::setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  int devices = 0;
  const cudaError_t status = cudaGetDeviceCount(&devices);
  if (status != cudaSuccess || devices == 0) {
    int driver = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
      refuse("no NVIDIA driver is installed; install one");
    refuse("CUDA finds no GPU ({}); check nvidia-smi and CUDA_VISIBLE_DEVICES",
           cudaGetErrorString(status));
  }
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, local_rank % devices), "cudaGetDeviceProperties");
  if (properties.major < kOldestArchitecture) {
    refuse("the {} has compute capability {}.{}; use a GPU of {}.0 or newer", &properties.name[0],
           properties.major, properties.minor, kOldestArchitecture);
  }
  check(cudaSetDevice(local_rank % devices), "cudaSetDevice");
  return properties;
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(int local_rank, Multiplier multiplier)
      : properties_(choose_device(local_rank)),
        portable_(multiplier == Multiplier::Portable),
        compiler_(properties_, multiplier) {}

  DeviceKind kind() const override { return DeviceKind::Cuda; }
  std::string name() const override { return &properties_.name[0]; }

  std::string environment() const override {
    int driver = 0;
    int runtime = 0;
    check(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
    check(cudaRuntimeGetVersion(&runtime), "cudaRuntimeGetVersion");
    nlohmann::ordered_json fields{
        {"isotrain", kVersion},
        {"arithmetic", kArithmeticVersion},
        {"kernels", portable_ ? "portable" : "vendor"},
        {"device", "cuda"},
        {"processor", name()},
        {"instruction_set", fmt::format("sm_{}{}", properties_.major, properties_.minor)},
        {"multiprocessors", properties_.multiProcessorCount},
        {"sm_clock_khz", attribute(cudaDevAttrClockRate)},
        {"memory_clock_khz", attribute(cudaDevAttrMemoryClockRate)},
        {"compiler", __VERSION__},
        {"driver", driver},
        {"cuda", runtime},
        {"cublaslt", cublasLtGetVersion()},
        {"cudnn", Cudnn::version()},
        {"nvrtc", Cudnn::nvrtc_version()}};
    for (const char* variable : kArithmeticVariables) {
      if (const char* value = std::getenv(variable)) fields[variable] = value;
    }
    return lenient_json_text(fields);
  }

  std::string identity() const override {
    return {&properties_.uuid.bytes[0], sizeof(properties_.uuid.bytes)};
  }

  Allocation allocate_device(int64_t bytes) override {
    void* memory = nullptr;
    const cudaError_t status = cudaMalloc(&memory, std::max<int64_t>(bytes, 1));
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();  // or the next launch would report it again
      const int64_t free = memory_info().first;
      fail(
          "the plan needs {} on the {}, which has {} free; add --mem-cap {}M to see the flags that "
          "make it fit",
          format_bytes(bytes), name(), format_bytes(free), free >> 20U);
    }
    check(status, "cudaMalloc");
    return {static_cast<std::byte*>(memory), cudaFree};
  }

  Allocation allocate_host(int64_t bytes) override {
    void* memory = nullptr;
    const cudaError_t status = cudaMallocHost(&memory, std::max<int64_t>(bytes, 1));
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      fail("the host cannot pin {}; offload less, or start fewer ranks on it", format_bytes(bytes));
    }
    check(status, "cudaMallocHost");
    return {static_cast<std::byte*>(memory), cudaFreeHost};
  }

  int64_t memory_bytes() override { return memory_info().second; }

  /// Of the whole GPU. Nothing is freed during a run, so the end is the peak.
  int64_t measured_peak_bytes() override {
    const auto [free, total] = memory_info();
    return total - free;
  }

  void require_shareable() const override {
    if (!compiler_.needs_gpu_to_itself()) return;
    refuse(
        "on the {}, cuBLASLt {} can give wrong results beside the kernels of another rank; start "
        "the ranks with mpirun, or install cuBLAS 13.3 or later",
        name(), cublasLtGetVersion());
  }

  Launch compile(const Kernel& kernel) override { return compiler_.compile(kernel); }
  std::vector<std::string> engines_for(const Kernel& tile) override {
    return compiler_.engines_for(tile);
  }
  void use_engines(const EngineTable& table) override { compiler_.use_engines(table); }
  std::optional<EngineChoice> engine_choice(const Kernel& kernel) const override {
    return compiler_.engine_choice(kernel);
  }

  std::unique_ptr<Stream> open_stream() override {
    return cuda::open_stream(compiler_.has_parallel_branches());
  }

  /// cudaMemcpy could return before a copy from pageable memory has reached the device.
  void copy(void* to, const void* from, int64_t bytes) override {
    between_steps_->copy(to, from, bytes);
    between_steps_->drain();
  }

  void enter_thread() override { check(cudaSetDevice(number_), "cudaSetDevice"); }
  void idle() override { std::this_thread::yield(); }

 private:
  static int current_device() {
    int number = 0;
    check(cudaGetDevice(&number), "cudaGetDevice");
    return number;
  }

  int attribute(cudaDeviceAttr which) const {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, number_), "cudaDeviceGetAttribute");
    return value;
  }

  static std::pair<int64_t, int64_t> memory_info() {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    return {free, total};
  }

  cudaDeviceProp properties_;
  int number_ = current_device();
  bool portable_;
  KernelCompiler compiler_;
  std::unique_ptr<Stream> between_steps_ = open_stream();
};

}  // namespace

std::unique_ptr<Backend> open(int local_rank, Multiplier multiplier) {
  return std::make_unique<CudaBackend>(local_rank, multiplier);
}

extern "C" OpenCuda isotrain_open_cuda_kernels;
void isotrain_open_cuda_kernels(int local_rank, bool portable, std::unique_ptr<Backend>& backend) {
  backend = open(local_rank, portable ? Multiplier::Portable : Multiplier::Vendor);
}

}  // namespace isotrain::cuda
