#include "backend/cuda/kernel_compiler.h"

#include "backend/cuda/batched.h"
#include "backend/cuda/cublaslt.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/merge_trial.h"
#include "backend/cuda/multiprocessors.h"
#include "base/errors.h"
#include "base/pattern.h"
#include "base/process.h"
#include "ir/merged_grains.h"

namespace isotrain::cuda {

namespace {

/// How far down a heuristic's list a faster engine is sought.
constexpr int kMostEngines = 6;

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

/// The lists of engines to look through: for so many multiprocessors, and then for the whole GPU.
std::vector<int> lists_for(int multiprocessors) {
  return multiprocessors > 0 ? std::vector{multiprocessors, 0} : std::vector{0};
}

constexpr std::string_view kEndOfLimitedName = " multiprocessors";

void explain_merging(const Kernel& merged, const std::string& engines, bool passes) {
  fmt::print(stderr, "merged, {}: {} gives {} bits\n", merged.describe(),
             engines.empty() ? "our own kernel" : engines, passes ? "the tiles'" : "other");
}

}  // namespace

KernelCompiler::KernelCompiler(const cudaDeviceProp& gpu, Multiplier multiplier)
    : gpu_(gpu),
      portable_(multiplier == Multiplier::Portable),
      merges_(multiplier == Multiplier::Vendor && !is_switched_off("ISOTRAIN_CUDA_MERGING")),
      libraries_(portable_
                     ? portable_libraries(choice_)
                     : nvidia_libraries(gpu.major, multiplier == Multiplier::Vendor, choice_)),
      kernels_(kernel_table(*libraries_)),
      branches_(!is_switched_off("ISOTRAIN_CUDA_BRANCHES") && !needs_gpu_to_itself()) {}

Launch KernelCompiler::compile(const Kernel& kernel) {
  const Batched* batched = as_batched(kernel);
  if (batched == nullptr) return compile_tile(kernel);
  const int side_by_side =
      portable_ && batched->on_branches() && branches_.are_parallel() ? batched->workspaces() : 1;
  Launch& tile = tiles_[{batched->tile.describe(), side_by_side}];
  if (!tile) tile = compile_tile(batched->tile, side_by_side);
  if (const std::optional<Kernel> merged = merges_ ? merged_grains(kernel) : std::nullopt) {
    const int multiprocessors = branches_.are_parallel()
                                    ? multiprocessors_for_slice(*batched, gpu_.multiProcessorCount)
                                    : 0;
    const auto [slice, is_new] =
        slices_.try_emplace({batched->tile.describe() + merged->describe(), multiprocessors});
    if (is_new) slice->second = compile_merged(batched->tile, tile, *merged, multiprocessors);
    if (slice->second)
      return over_all_slices(kernel, slice->second, merged->workspace_bytes(DeviceKind::Cuda),
                             branches_);
  }
  return over_all_tiles(kernel, tile, branches_);
}

std::vector<std::string> KernelCompiler::engines_for(const Kernel& tile) {
  std::vector<std::string> names;
  for (const int multiprocessors : lists_of(tile)) {
    for (int place = 0; place < kMostEngines; ++place) {
      if (!compile_at(tile, {{}, place, multiprocessors}) || choice_.engines.empty()) break;
      if (std::ranges::count(names, choice_.engines) == 0) names.push_back(choice_.engines);
    }
  }
  return names;
}

void KernelCompiler::use_engines(const EngineTable& table) {
  if (!portable_) wanted_ = table;
  tiles_.clear();
  slices_.clear();
}

std::optional<EngineChoice> KernelCompiler::engine_choice(const Kernel& kernel) const {
  const auto found = choices_.find(kernel.describe());
  return found == choices_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<int> KernelCompiler::lists_of(const Kernel& tile) const {
  if (portable_) return {0};
  return lists_for(multiprocessors_for_tile(tile, gpu_.major, gpu_.multiProcessorCount));
}

Launch KernelCompiler::compile_at(const Kernel& tile, const EngineRequest& request) {
  choice_ = request;
  Launch launch = kernels_.compile(tile);
  if (choice_.has_failed()) return {};
  if (choice_.engines.empty()) return launch;
  choice_.engines.insert(0, method_of(tile));
  if (request.multiprocessors > 0)
    choice_.engines += fmt::format(" on {}{}", request.multiprocessors, kEndOfLimitedName);
  return launch;
}

Launch KernelCompiler::compile_tile(const Kernel& tile, int side_by_side) {
  const std::string description = tile.describe();
  auto wanted = wanted_.find(description);
  if (wanted != wanted_.end() && !wanted->second.starts_with(method_of(tile)))
    wanted = wanted_.end();
  const bool takes_any = wanted == wanted_.end();
  std::string wrong;  // in any list
  for (const int multiprocessors : lists_of(tile)) {
    if (multiprocessors > 0 && !takes_any && !wanted->second.ends_with(kEndOfLimitedName)) continue;
    for (int place = 0; place < kMostEngines; ++place) {
      Launch launch = compile_at(tile, {{{}, {}, wrong}, place, multiprocessors, side_by_side});
      wrong = choice_.wrong;
      if (!launch) break;
      if (!takes_any && !names_engines(wanted->second, choice_.engines)) continue;
      if (!choice_.engines.empty())
        choices_[description] = static_cast<const EngineChoice&>(choice_);
      return launch;
    }
  }
  refuse(
      "--engines names '{}' for {}, which the libraries do not offer on this {}{}; run "
      "iso-calibrate here, or leave --engines out",
      wanted->second, description, &gpu_.name[0],
      wrong.empty() ? "" : ", or which gives a wrong result");
}

Launch KernelCompiler::compile_merged(const Kernel& tile, const Launch& of_tile,
                                      const Kernel& merged, int preferred_multiprocessors) {
  std::optional<MergeTrial> trial;
  for (const int multiprocessors : lists_for(preferred_multiprocessors)) {
    std::string tried;
    for (int place = 0; place < kMostEngines; ++place) {
      Launch launch = compile_at(merged, {{}, place, multiprocessors, 1, true});
      if (!launch || (place > 0 && choice_.engines == tried)) break;
      tried = choice_.engines;
      if (!trial) trial.emplace(tile, of_tile, merged);
      const bool passes = trial->passes(launch);
      if (explains_engines()) explain_merging(merged, tried, passes);
      if (passes) return launch;
    }
  }
  return {};
}

bool KernelCompiler::needs_gpu_to_itself() const {
  return !portable_ && CublasLt::needs_gpu_to_itself(gpu_.major);
}

}  // namespace isotrain::cuda
