#include "backend/cuda/cuda_backend.h"

#include <nlohmann/json.hpp>

#include <cstdlib>
#include <map>
#include <thread>

#include "backend/cuda/batched.h"
#include "backend/cuda/branches.h"
#include "backend/cuda/check.h"
#include "backend/cuda/cublaslt.h"
#include "backend/cuda/cudnn_graphs.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/merge_trial.h"
#include "backend/cuda/stream.h"
#include "backend/open_backend.h"
#include "base/errors.h"
#include "base/pattern.h"
#include "base/process.h"
#include "base/text.h"
#include "config/cli/json_text.h"
#include "ir/merged_grains.h"
#include "ir/scratch/conv.h"
#include "isotrain/version.h"

namespace isotrain::cuda {

namespace {

constexpr int kOldestArchitecture = 8;
/// How far down a heuristic's list a faster engine is sought.
constexpr int kMostEngines = 6;

/// With these, NVIDIA's libraries multiply in another precision or order than they otherwise would.
constexpr std::array kArithmeticVariables{"NVIDIA_TF32_OVERRIDE", "CUBLAS_EMULATE_SINGLE_PRECISION",
                                          "CUBLAS_BATCH_INVARIANCE_FLAGS"};

/// A file of engines may leave out the cluster shapes, and then names the first of any.
bool names_engines(const std::string& wanted, const std::string& engines) {
  static const Pattern kClusterShape(" cluster \\d+");
  return wanted == engines || wanted == kClusterShape.replace(engines, "");
}

/// What the names of a tile's engines begin with, where the libraries are given another problem
/// than version 0.3.0 gave them. What its files name for such a tile is no engine for this problem.
std::string method_of(const Kernel& tile) {
  if (dynamic_cast<const GroupedConv*>(tile.op.get()) != nullptr) return "groups by ";
  const auto* conv = dynamic_cast<const Conv*>(tile.op.get());
  const auto stem = conv != nullptr ? widened_stem(*conv, tile.tiles) : std::nullopt;
  return stem && stem->fold > 1 ? "folded by " : "";
}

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

class PortableLibraries final : public Libraries {
 public:
  explicit PortableLibraries(const EngineRequest& request) : request_(request) {}

  Gemm product(GemmShape shape) override {
    if (shape.tf32 || shape.a.type != DType::F32)
      fail("the portable kernels multiply only in fp32");
    if (shape.depth > (1 << 30))
      fail("a product of depth {} is too deep; lower --grain", shape.depth);
    return ordered_gemm(shape, request_.side_by_side);
  }
  Launch linear_with_bias(GemmShape /*shape*/) override {
    fail("the portable kernels multiply only in fp32");
  }
  Launch convolution(const Conv& op, const Signature& tiles) override {
    return conv_method(op, tiles) == ConvMethod::Winograd
               ? winograd(op, tiles, request_.side_by_side)
               : Launch();
  }
  Launch grouped_convolution(const GroupedConv& op, const Signature& tiles) override {
    return op.conv.shapes(tiles).weight.c == 1 ? depthwise(op, tiles) : Launch();
  }
  Launch attention(const Attention& /*op*/, const Signature& /*tiles*/) override { return {}; }

 private:
  const EngineRequest& request_;
};

/// Each algorithm is the one at the place that `choice` asks for, and is noted there.
class NvidiaLibraries final : public Libraries {
 public:
  NvidiaLibraries(int architecture, bool tries_engines, EngineRequest& choice)
      : trials_(tries_engines),
        cublaslt_(trials_),
        cudnn_(architecture, trials_),
        choice_(choice) {}

  Gemm product(GemmShape shape) override {
    return [swapped = by_columns(shape, false)](const void* a, const void* b, void* c,
                                                void* workspace, void* stream) {
      swapped(b, a, nullptr, c, workspace, stream);
    };
  }
  Launch linear_with_bias(GemmShape shape) override {
    const BiasedGemm swapped = by_columns(shape, true);
    if (!swapped) return {};
    return [swapped](const Addresses& at) {
      swapped(at.inputs[1], at.inputs[0], at.inputs[2], at.outputs[0], at.workspace, at.stream);
    };
  }
  Launch convolution(const Conv& op, const Signature& tiles) override {
    return cudnn_.convolution(op, op, tiles, choice_);
  }
  Launch grouped_convolution(const GroupedConv& op, const Signature& tiles) override {
    return cudnn_.convolution(op, op.conv, tiles, choice_);
  }
  Launch attention(const Attention& op, const Signature& tiles) override {
    return cudnn_.attention(op, tiles, choice_);
  }

 private:
  /// Read by columns each matrix is its transpose, so this is the product of b and a.
  BiasedGemm by_columns(GemmShape shape, bool has_bias) {
    std::swap(shape.rows, shape.columns);
    std::swap(shape.a, shape.b);
    return cublaslt_.product(shape, has_bias, choice_);
  }

  Trials trials_;
  CublasLt cublaslt_;
  Cudnn cudnn_;
  EngineRequest& choice_;
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(int local_rank, Multiplier multiplier)
      : properties_(choose_device(local_rank)),
        portable_(multiplier == Multiplier::Portable),
        merges_(multiplier == Multiplier::Vendor && !is_switched_off("ISOTRAIN_CUDA_MERGING")),
        libraries_(open_libraries(multiplier == Multiplier::Vendor)),
        kernels_(kernel_table(*libraries_)),
        branches_(!is_switched_off("ISOTRAIN_CUDA_BRANCHES") && !needs_gpu_to_itself()) {}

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
    if (!needs_gpu_to_itself()) return;
    refuse(
        "on the {}, cuBLASLt {} can give wrong results beside the kernels of another rank; start "
        "the ranks with mpirun, or install cuBLAS 13.3 or later",
        name(), cublasLtGetVersion());
  }

  Launch compile(const Kernel& kernel) override {
    const Batched* batched = as_batched(kernel);
    if (batched == nullptr) return compile_tile(kernel);
    const int side_by_side =
        portable_ && batched->on_branches() && branches_.are_parallel() ? batched->workspaces() : 1;
    Launch& tile = tiles_[{batched->tile.describe(), side_by_side}];
    if (!tile) tile = compile_tile(batched->tile, side_by_side);
    if (const std::optional<Kernel> merged = merges_ ? merged_grains(kernel) : std::nullopt) {
      const auto [slice, is_new] =
          slices_.try_emplace(batched->tile.describe() + merged->describe());
      if (is_new) slice->second = compile_merged(batched->tile, tile, *merged);
      if (slice->second)
        return over_all_slices(kernel, slice->second, merged->workspace_bytes(kind()), branches_);
    }
    return over_all_tiles(kernel, tile, branches_);
  }

  std::vector<std::string> engines_for(const Kernel& tile) override {
    std::vector<std::string> names;
    for (int place = 0; place < kMostEngines; ++place) {
      compile_at(tile, place);
      if (choice_.engines.empty()) break;
      if (std::ranges::count(names, choice_.engines) == 0) names.push_back(choice_.engines);
    }
    return names;
  }

  void use_engines(const EngineTable& table) override {
    if (!portable_) wanted_ = table;
    tiles_.clear();
    slices_.clear();
  }

  std::optional<EngineChoice> engine_choice(const Kernel& kernel) const override {
    const auto found = choices_.find(kernel.describe());
    return found == choices_.end() ? std::nullopt : std::optional(found->second);
  }

  std::unique_ptr<Stream> open_stream() override { return cuda::open_stream(); }

  /// cudaMemcpy could return before a copy from pageable memory has reached the device.
  void copy(void* to, const void* from, int64_t bytes) override {
    between_steps_->copy(to, from, bytes);
    between_steps_->drain();
  }

  void enter_thread() override { check(cudaSetDevice(number_), "cudaSetDevice"); }
  void idle() override { std::this_thread::yield(); }

 private:
  Launch compile_at(const Kernel& tile, int place, int side_by_side = 1) {
    choice_ = {{}, place, side_by_side};
    Launch launch = kernels_.compile(tile);
    if (!choice_.engines.empty()) choice_.engines.insert(0, method_of(tile));
    return launch;
  }

  Launch compile_tile(const Kernel& tile, int side_by_side = 1) {
    const std::string description = tile.describe();
    auto wanted = wanted_.find(description);
    if (wanted != wanted_.end() && !wanted->second.starts_with(method_of(tile)))
      wanted = wanted_.end();
    for (int place = 0; place < kMostEngines; ++place) {
      Launch launch = compile_at(tile, place, side_by_side);
      if (wanted != wanted_.end() && !names_engines(wanted->second, choice_.engines)) continue;
      if (!choice_.engines.empty())
        choices_[description] = static_cast<const EngineChoice&>(choice_);
      return launch;
    }
    refuse(
        "--engines names '{}' for {}, which the libraries do not offer on this {}{}; run "
        "iso-calibrate here, or leave --engines out",
        wanted->second, description, name(),
        choice_.wrong.empty() ? "" : ", or which gives a wrong result");
  }

  /// With the first engine that gives the tiles' bits. Nothing, if none does.
  Launch compile_merged(const Kernel& tile, const Launch& of_tile, const Kernel& merged) {
    std::optional<MergeTrial> trial;
    std::string tried;
    for (int place = 0; place < kMostEngines; ++place) {
      choice_ = {{}, place, 1, true};
      Launch launch = kernels_.compile(merged);
      if (!choice_.fallback.empty() || (place > 0 && choice_.engines == tried)) break;
      tried = choice_.engines;
      if (!trial) trial.emplace(tile, of_tile, merged);
      const bool passes = trial->passes(launch);
      if (explains_engines()) {
        fmt::print(stderr, "merged, {}: {} gives {} bits\n", merged.describe(),
                   tried.empty() ? "our own kernel" : tried, passes ? "the tiles'" : "other");
      }
      if (passes) return launch;
    }
    return {};
  }

  std::unique_ptr<Libraries> open_libraries(bool tries_engines) {
    if (portable_) return std::make_unique<PortableLibraries>(choice_);
    return std::make_unique<NvidiaLibraries>(properties_.major, tries_engines, choice_);
  }

  bool needs_gpu_to_itself() const {
    return !portable_ && CublasLt::needs_gpu_to_itself(properties_.major);
  }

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
  bool merges_;
  EngineRequest choice_;  ///< for the kernel that is being compiled
  std::unique_ptr<Libraries> libraries_;
  KernelTable kernels_;
  std::map<std::string, EngineChoice> choices_;
  EngineTable wanted_;
  /// Each is prepared once, for any number of them. The ordered kernels also go by how many run at
  /// once.
  std::map<std::pair<std::string, int>, Launch> tiles_;
  std::map<std::string, Launch> slices_;  ///< of all grains; empty where those do not merge
  Branches branches_;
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
