#include "experiments/published/parallel_row.h"

#include <cmath>

#include "base/errors.h"
#include "base/numerics/hash.h"
#include "models/families.h"

namespace isotrain {

namespace {

/// Dao (2023) gives FlashAttention 2 twice the speed of the first version.
constexpr double kFirstFlashShare = 0.5;
/// BigScience's nodes had four links of Omni-Path.
constexpr double kOmniPathGbit = 400;
/// The nanotron rows ran over AWS's EFA. --fit-libraries gives this.
constexpr double kEfaStepUs = 34.4;

int whole(const Row& row, const char* column, int usual = 0) {
  constexpr int kMost = 1 << 24;
  int value = usual;
  if (!row.text(column).empty() || usual == 0)
    assign(option("", value, integer(1, kMost), ""), row.text(column), column);
  return value;
}

DecoderConfig decoder_of(const Row& row) {
  DecoderConfig c{.is_llama = row.text("gated") == "1"};
  c.layers = whole(row, "layers");
  c.width = whole(row, "width");
  c.heads = whole(row, "heads");
  c.kv_heads = whole(row, "kv_heads", c.heads);
  c.head_width = c.width / c.heads;
  c.mlp_width = whole(row, "mlp_width");
  c.vocabulary = whole(row, "vocab");
  c.positions = whole(row, "tokens");
  c.is_tied = row.text("tied") != "0";
  c.has_attention_bias = c.has_mlp_bias = !c.is_llama && library_of(row) != LibraryName::Composer;
  // Megatron-LM's default, which its GPT scripts keep.
  if (c.has_mlp_bias) c.embedding_dropout = c.attention_dropout = c.residual_dropout = 0.1;
  if (c.width % c.heads != 0 || c.heads % c.kv_heads != 0 || c.layers > kMostLayers)
    refuse("its heads do not divide its width, or it has over {} layers", kMostLayers);
  return c;
}

Layout layout_of(const Row& row) {
  Layout layout;
  layout.dp = whole(row, "dp");
  layout.tp = whole(row, "tp");
  layout.pp = whole(row, "pp");
  layout.microbatches = whole(row, "microbatches");
  const std::string& schedule = row.text("schedule");
  if (!schedule.empty())
    layout.schedule =
        parse_layout("schedule=" + (schedule == "zb1p" ? "zero-bubble" : schedule)).schedule;
  if (!layout.schedule.file.empty()) refuse("its schedule, {}, is not built in", schedule);
  if (layout.pp > 1) layout.chunks = whole(row, "chunks", layout.schedule.is_v_shaped() ? 2 : 1);
  layout.zero = row.text("zero").empty() || row.text("zero") == "0" ? 0 : whole(row, "zero");
  layout.recompute.all = row.text("recompute") == "full";
  layout.shard_activations = row.text("sequence_parallel") == "1";
  if (layout.chunks != 1) return layout;
  std::vector<int> layers;
  assign(option("", layers, list_of(integer(0, kMostLayers)), ""),
         replace_all(row.text("stage_layers"), " ", ","), "stage_layers");
  for (size_t i = 0; i + 1 < layers.size(); ++i)
    layout.cuts.push_back((i == 0 ? 1 : layout.cuts.back()) + layers[i]);
  return layout;
}

/// Where a row's machines differ from the preset's. The A100 of 40 GB has 1,555 GB/s, and a GH200
/// is an H100 with 96 GB of 4,000 GB/s.
void set_cluster(const Row& row, Question& question) {
  const bool is_gh200 = row.text("gpu") == "gh200";
  question.cluster = is_gh200 ? "dgx-h100" : preset_of(row);
  if (question.cluster.empty()) refuse("no preset has the GPU {}", row.text("gpu"));
  std::vector<std::string>& settings = question.settings;
  const int devices = whole(row, "node_gpus");
  settings = {fmt::format("node.devices={}", devices),
              fmt::format("network.nics_per_node={}", devices)};
  if (is_gh200)
    settings.insert(settings.end(), {"device.memory_gib=95", "device.memory_gb_per_s=4000",
                                     "node.switch_gb_per_s=0"});
  if (row.text("gpu") == "a100" && row.text("gpu_gb") == "40")
    settings.insert(settings.end(), {"device.memory_gib=39.5", "device.memory_gb_per_s=1555"});
  double node_gbit = row.text("source") == "bigscience" ? kOmniPathGbit : 0;
  if (!row.text("node_gbit").empty()) node_gbit = whole(row, "node_gbit");
  if (!row.text("allreduce_gb_per_s").empty() && whole(row, "gpus") > devices) {
    node_gbit = 8 * row.number("allreduce_gb_per_s");
    settings.emplace_back("network.efficiency=1");
  }
  if (node_gbit > 0)
    settings.push_back(fmt::format("network.gbit_per_nic={}", node_gbit / devices));
  if (row.text("source") == "nanotron")
    settings.push_back(fmt::format("network.step_us={}", kEfaStepUs));
}

/// For a library that is not known: nothing is overlapped or fused into a GEMM, and each figure is
/// the geometric mean of those that are known.
Library unknown_library() {
  Library mean{.name = "unknown", .overlaps_tp = false};
  for (const auto figure : {&Library::dispatch_us, &Library::transfer_us, &Library::step_ms,
                            &Library::pointwise_share, &Library::attention_share}) {
    mean.*figure = 1;
    for (const Library& known : kLibraries)
      mean.*figure *= std::pow(known.*figure, 1.0 / kLibraries.size());
  }
  return mean;
}

bool has_known_library(const Row& row) {
  return std::ranges::count(kLibraries, row.text("framework"), &Library::name) > 0;
}

Question parallel_question(const Row& row) {
  Question question;
  Job& job = question.job;
  job.model = "decoder";
  job.data = "synthetic";
  job.batch_size = whole(row, "batch");
  job.seq_len = whole(row, "tokens");
  const Options options = job_options(job);
  assign(*find_option(options, "opt"), "adamw", "opt");
  // NVIDIA's containers turn tf32 on for a run that names no type of 16 bits.
  const std::string& precision = row.text("precision");
  assign(*find_option(options, "precision"),
         precision.empty() ? "bf16" : replace_all(precision, "fp32", "tf32"), "precision");
  question.decoder = decoder_of(row);
  question.layout = layout_of(row);
  question.named = {"zero"};
  question.framework = Framework::PyTorch;
  question.library = library_of(row);
  question.unfused_attention = !row.text("attention").starts_with("flash");
  question.selective_recompute = question.unfused_attention && row.text("recompute") == "selective";
  if (!row.text("grad_precision").empty())
    question.wire = row.text("grad_precision") == "fp32" ? GradientWire::Fp32 : GradientWire::Bf16;
  question.habits.no_eval = true;
  set_cluster(row, question);
  if (!has_known_library(row)) question.settings.emplace_back("uncertainty.kernels=0.25");
  return question;
}

}  // namespace

LibraryName library_of(const Row& row) {
  const auto found = std::ranges::find(kLibraries, row.text("framework"), &Library::name);
  return found == kLibraries.end() ? LibraryName::MegatronLm
                                   : static_cast<LibraryName>(found - kLibraries.begin());
}

ParallelRow::ParallelRow(const Row& row)
    : attention_(row.text("attention")),
      is_known_(has_known_library(row)),
      study_(parallel_question(row)) {}

Assumptions ParallelRow::assumptions(const Library* fitted) const {
  Assumptions assumptions = study_.assumptions();
  if (!assumptions.eager || !assumptions.eager->library) return assumptions;
  Library& library = *assumptions.eager->library;
  const int gradient_bytes = library.gradient_bytes;
  if (!is_known_) library = unknown_library();
  if (fitted != nullptr) library = *fitted;
  library.gradient_bytes = gradient_bytes;
  if (attention_ == "flash1") library.attention_share *= kFirstFlashShare;
  library.fuses_softmax = attention_ != "naive";
  return assumptions;
}

bool is_scored(const Row& row) {
  const std::string& caveat = row.text("caveat");
  return row.text("status") == "ok" && !row.text("step_seconds").empty() &&
         caveat.find("slow_network") == std::string::npos &&
         caveat.find("outlier") == std::string::npos;
}

bool may_be_fitted(const Row& row) {
  return has_known_library(row) && hash_of(row.text("group") + '/' + row.text("source")) % 2 == 0;
}

}  // namespace isotrain
