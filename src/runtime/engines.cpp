#include "runtime/engines.h"

#include <nlohmann/json.hpp>

#include <set>

#include "base/numerics/hash.h"
#include "base/text.h"
#include "comm/agreement.h"
#include "config/cli/json_text.h"
#include "ir/ops/batched.h"

namespace isotrain {

namespace {

using Json = nlohmann::ordered_json;

/// Those of a tile, on all ranks, by their descriptions.
std::set<std::string> kernels_of(const Plan& plan, bool training) {
  std::set<int> functions;
  for (const Program& program : plan.programs) {
    if (program.batch.training != training) continue;
    for (const RankProgram& rank_program : program.rank_programs) {
      for (const FunctionCall& call : rank_program.calls) functions.insert(call.function);
    }
  }
  std::set<int> kernels;
  for (const int function : functions) {
    for (const Instruction& instruction : plan.functions[function].instructions)
      kernels.insert(instruction.kernel);
  }
  kernels.erase(-1);
  std::set<std::string> tiles;
  for (const int kernel : kernels) tiles.insert(tile_of(plan.kernels[kernel]).describe());
  return tiles;
}

}  // namespace

Engines::Engines(const Plan& plan, const Backend& backend, Transport& transport) : plan_(plan) {
  Json own = Json::array();
  for (int kernel = 0; kernel < count_of(plan.kernels); ++kernel) {
    if (const auto choice = backend.engine_choice(tile_of(plan.kernels[kernel])))
      own.push_back({kernel, choice->engines, choice->fallback, choice->wrong});
  }
  const std::vector<std::string> all = transport.all_gather(lenient_json_text(own));
  for (size_t rank = 0; rank < all.size(); ++rank) {
    for (const Json& item : json_of<Json>(all[rank])) {
      const Entry entry{{item[1], item[2], item[3]}, item[0], rank};
      const auto& [kernel, first] =
          *entries_.try_emplace(tile_of(plan.kernels[entry.kernel]).describe(), entry).first;
      if (first.choice.engines == entry.choice.engines) continue;
      throw SharedFailure(
          {kExitBadInput,
           fmt::format("ranks {} and {} have other engines for {} ({} against {}), and so other "
                       "bits; give all ranks GPUs of one kind, with the same clocks and libraries",
                       first.rank, rank, kernel, first.choice.engines, entry.choice.engines)});
    }
  }
}

std::string Engines::added_to(const std::string& environment) const {
  Json fields = json_of<Json>(environment);
  for (const bool training : {true, false}) {
    const std::set<std::string> kernels = kernels_of(plan_, training);
    if (kernels.empty()) continue;
    uint64_t digest = 0;
    for (const auto& [kernel, entry] : entries_) {
      if (kernels.contains(kernel)) digest = hash_of(entry.choice.engines, hash_of(kernel, digest));
    }
    fields[training ? "engines" : "evaluation_engines"] = format_digest(digest);
  }
  return json_text(fields);
}

std::vector<std::string> Engines::warnings() const {
  using Kernels = std::vector<std::pair<std::string, EngineChoice>>;
  std::map<std::string, Kernels> wrong, fallen_back;
  for (const auto& [kernel, entry] : entries_) {
    const std::string op = split(tile_of(plan_.kernels[entry.kernel]).op->describe(), ' ')[0];
    if (!entry.choice.wrong.empty()) wrong[op].emplace_back(kernel, entry.choice);
    if (!entry.choice.fallback.empty()) fallen_back[op].emplace_back(kernel, entry.choice);
  }
  std::vector<std::string> sentences;
  sentences.reserve(wrong.size() + fallen_back.size());
  for (const auto& [op, kernels] : wrong) {
    sentences.push_back(fmt::format(
        "{} passes over an engine that gave a wrong result in its trial, in {}, such as {}: {}", op,
        counted(count_of(kernels), "kernel"), kernels[0].first, kernels[0].second.wrong));
  }
  for (const auto& [op, kernels] : fallen_back) {
    sentences.push_back(fmt::format(
        "{} falls back from cuDNN to slower GEMMs in {}, such as {}: {}", op,
        counted(count_of(kernels), "kernel"), kernels[0].first, kernels[0].second.fallback));
  }
  return sentences;
}

}  // namespace isotrain
