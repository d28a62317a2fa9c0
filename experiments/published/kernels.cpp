// Single kernels and collectives.

#include "base/errors.h"
#include "base/statistics.h"
#include "base/text.h"
#include "experiments/published/checks.h"
#include "experiments/published/fit.h"
#include "sim/costs/gpu_model.h"
#include "sim/costs/message_costs.h"

namespace isotrain {
namespace {

/// A kernel that is timed alone ends before the power limit lowers the clock.
Cluster in_bursts(const std::string& preset) {
  return load_cluster(preset, {"device.sustained_share=1"});
}

/// A fit leaves out each row whose index this divides. It shares no factor with a table's grid.
constexpr int kLeftOutEvery = 11;

using Table = std::vector<std::vector<std::string>>;
using Microseconds = double (*)(const Cluster&, const Row&);

double gemm_us(const Cluster& cluster, const Row& row) {
  const GemmWork product{row.number("m"), row.number("n"), row.number("k")};
  const double elements = product.m * product.k + product.n * product.k + product.m * product.n;
  return 1e6 * GpuModel(cluster).product_seconds(product, 2 * elements);
}

double attention_us(const Cluster& cluster, const Row& row) {
  const AttentionSize size{row.number("batch") * row.number("heads"), row.number("tokens"),
                           row.number("head_dim")};
  return 1e6 *
         GpuModel(cluster).attention_seconds(size, 8 * size.heads * size.tokens * size.head_width);
}

double collective_us(const Cluster& cluster, const Row& row) {
  const auto kind =
      std::ranges::find(kMessageKinds, row.text("collective")) - kMessageKinds.begin();
  const auto action = static_cast<Action>(static_cast<int>(Action::Receive) + kind);
  const auto gpus = static_cast<int>(row.number("gpus"));
  return 1e6 * message_cost(cluster, action, row.number("bytes"), {gpus, gpus}).seconds();
}

/// All three passes of a convolution.
double conv_us(const Cluster& cluster, const Row& row) {
  const auto whole = [&](const char* column) { return static_cast<int64_t>(row.number(column)); };
  const DType type = row.text("precision") == "fp16" ? DType::F16 : DType::F32;
  const ConvParams window{whole("kernel"), whole("stride"), whole("padding")};
  const Shape x{whole("batch"), whole("size"), whole("size"), whole("in_channels"), type};
  const Shape y{x.n, whole("out_size"), whole("out_size"), whole("out_channels"), type};
  const Shape weight{y.c, window.size, window.size, x.c, type};
  double seconds = 0;
  for (const auto& [pass, tiles] : {std::pair(Conv::Pass::Forward, Signature{{x, weight}, {y}}),
                                    {Conv::Pass::InputGradient, {{y, weight}, {x}}},
                                    {Conv::Pass::WeightGradient, {{y, x}, {weight}}}}) {
    seconds += GpuModel(cluster).product_seconds(product_of({window, pass, false}, tiles),
                                                 static_cast<double>(tiles.bytes()));
  }
  return 1e6 * seconds;
}

/// Two passes over the tensor forward, and three backward.
double norm_us(const Cluster& cluster, const Row& row) {
  const double bytes = 2 * row.number("rows") * row.number("width");
  const GpuModel model(cluster);
  return 1e6 * (model.pass_seconds(2 * bytes, 1, cluster.device.norm_share) +
                model.pass_seconds(3 * bytes, 2, cluster.device.norm_share));
}

/// The trace's ReLUs and sums, whose tensors are fp32.
double streaming_us(const Cluster& cluster, const Row& row) {
  double bytes = row.text("torch_op") == "relu_" ? 8 : 12;
  for (const std::string& side : split(row.text("output_shape"), 'x')) bytes *= std::stod(side);
  return 1e6 * GpuModel(cluster).pass_seconds(bytes);
}

double measured_us(const Row& row) {
  double sum = 0;
  for (const char* column : {"microseconds", "forward_us", "backward_us", "dgrad_us", "wgrad_us"})
    sum += row.cells.contains(column) ? row.number(column) : 0;
  return sum;
}

class Fitter {
 public:
  Fitter(Path folder, const std::string& preset)
      : cluster(in_bursts(preset)), folder_(std::move(folder)), preset_(preset) {
    fmt::print("\n== {}\n", preset);
  }

  void fit_to(const char* file, Microseconds predicted, const std::vector<Unknown>& unknowns,
              const std::function<bool(const Row&)>& wanted = {}) {
    std::vector<Row> used;
    std::vector<Row> left_out;
    for (Row& row : read_rows(folder_ / file)) {
      if (preset_of(row) == preset_ && (!wanted || wanted(row)))
        (row.index % kLeftOutEvery == 0 ? left_out : used).push_back(std::move(row));
    }
    if (left_out.empty()) return;
    fit(unknowns, count_of(used),
        [&](int i) { return predicted(cluster, used[i]) / measured_us(used[i]); });
    Errors errors;
    for (const Row& row : left_out) errors.add(predicted(cluster, row), measured_us(row));
    fmt::print("# {}, left out: {}\n", file, errors.summary());
  }

  Cluster cluster;

 private:
  Path folder_;
  std::string preset_;
};

/// An unknown that starts from the same guess whatever the preset has.
Unknown from(const char* key, double& value, double guess, double most = 1e9) {
  value = guess;
  return {key, &value, most};
}

void fit_device(Fitter& fitter) {
  Cluster::Device& device = fitter.cluster.device;
  fitter.fit_to(
      "gemm.csv", gemm_us,
      {from("device.flop_efficiency", device.flop_efficiency, 0.75, 1),
       from("device.memory_efficiency", device.memory_efficiency, 0.85, 1),
       from("device.launch_us", device.launch_us, 2.5),
       from("device.fed_tile", device.fed_tile, 112), from("device.tile_us", device.tile_us, 0.5),
       from("device.split_us", device.split_us, 3), from("device.overlap", device.overlap, 2.5, 16),
       from("device.l2_speedup", device.l2_speedup, 2, 8)});
  fitter.fit_to("attention.csv", attention_us,
                {from("device.attention_efficiency", device.attention_efficiency.emplace(), 0.5, 1),
                 from("device.attention_tile_us", device.attention_tile_us, 1),
                 from("device.attention_launch_us", device.attention_launch_us.emplace(), 5)});
}

void fit_links(Fitter& fitter, int most_gpus) {
  Cluster::Node& node = fitter.cluster.node;
  std::vector unknowns{from("node.link_efficiency", node.link_efficiency, 0.7, 1),
                       from("node.message_us", node.message_us, 5),
                       from("node.link_latency_us", node.link_latency_us, 1),
                       from("node.simple_us", node.simple_us.emplace(), 35),
                       from("node.ll128_us", node.ll128_us, 10),
                       from("node.ll128_share", node.ll128_share, 0.8, 1),
                       from("node.ll_share", node.ll_share, 0.4, 1),
                       from("node.all_reduce_gain", node.all_reduce_gain, 1.1),
                       from("node.all_to_all_hops", node.all_to_all_hops, 3)};
  node.link_shares.assign(2, 1);
  if (most_gpus > 2) unknowns.push_back(from("node.link_shares, of 2", node.link_shares[0], 0.8));
  if (most_gpus > 4) unknowns.push_back(from("node.link_shares, of 4", node.link_shares[1], 0.95));
  if (node.switch_gb_per_s > 0)
    unknowns.push_back(
        from("node.switch_gb_per_s", node.switch_gb_per_s, node.link_gb_per_s / 1.8));
  fitter.fit_to("collectives_one_node.csv", collective_us, unknowns,
                [&](const Row& row) { return row.number("gpus") <= most_gpus; });
}

void print_attention_ratios(const Path& folder) {
  std::map<std::string, std::vector<double>> backward;
  std::vector<double> deterministic;
  for (const Row& row : read_rows(folder / "attention_backward.csv")) {
    if (preset_of(row).empty()) continue;
    backward[preset_of(row)].push_back(row.number("backward_us") / row.number("forward_us"));
    if (!row.text("deterministic_backward_us").empty())
      deterministic.push_back(row.number("deterministic_backward_us") / row.number("backward_us"));
  }
  for (const auto& [preset, ratios] : backward)
    fmt::print("\n== {}\ndevice.attention_backward = {:.3g}\n", preset, median(ratios));
  fmt::print("\n== sim/costs/gpu_model.h\nkDeterministicAttention = {:.3g}\n",
             median(deterministic));
}

Errors check(const char* file, Microseconds predicted) {
  std::map<std::string, std::pair<Cluster, Errors>> by_preset;
  Errors all;
  for (const Row& row : published_rows(file)) {
    const auto [entry, is_new] = by_preset.try_emplace(preset_of(row));
    auto& [cluster, errors] = entry->second;
    if (is_new) cluster = in_bursts(entry->first);
    for (Errors* each : {&errors, &all}) each->add(predicted(cluster, row), measured_us(row));
  }
  Table table;
  for (const auto& [name, entry] : by_preset) table.push_back({name, entry.second.summary()});
  fmt::print("== {}\n{}\n", file, format_table(table, "ll"));
  return all;
}

Errors check_other_all_reduces() {
  Table table{{"cluster", "GPUs", "size", "published", "predicted", "error"}};
  Errors errors;
  for (const Row& row : published_rows("all_reduce.csv")) {
    const auto gpus = static_cast<int>(row.number("gpus"));
    const double bytes = row.number("bytes");
    const double measured = bytes * 2 * (gpus - 1) / gpus / row.number("bus_gb_per_s") / 1e9;
    const double predicted =
        message_cost(load_cluster(row.text("cluster")), Action::AllReduce, bytes, {gpus, gpus})
            .seconds();
    table.push_back({row.text("cluster"), row.text("gpus"),
                     format_bytes(static_cast<int64_t>(bytes)), format_seconds(measured),
                     format_seconds(predicted), errors.add(predicted, measured)});
  }
  fmt::print("== all_reduce.csv\n{}\n", format_table(table, "lrrrrr"));
  return errors;
}

}  // namespace

void check_kernels(Verdicts& verdicts) {
  verdicts.add("GEMMs", check("gemm.csv", gemm_us), 10);
  verdicts.add("attention", check("attention.csv", attention_us), 20);
  verdicts.add("collectives", check("collectives.csv", collective_us), 10);
  verdicts.add("all-reduces on other machines", check_other_all_reduces(), 20);
}

void fit_kernels(const Path& folder) {
  // The host of the L40S rows is slow beyond two GPUs, which says nothing of the card.
  for (const auto& [preset, most_gpus] : {std::pair("dgx-a100", 8),
                                          {"dgx-h100", 8},
                                          {"dgx-h200", 8},
                                          {"dgx-b200", 8},
                                          {"gb200-nvl72", 4},
                                          {"l40s", 2}}) {
    Fitter fitter(folder, preset);
    fit_device(fitter);
    fit_links(fitter, most_gpus);
    Cluster::Device& device = fitter.cluster.device;
    fitter.fit_to(
        "resnet50_ops.csv", streaming_us,
        {from("device.streaming_efficiency", device.streaming_efficiency.emplace(), 0.9, 1)},
        [](const Row& row) { return row.text("kind") == "relu" || row.text("kind") == "add"; });
    fitter.fit_to("norms.csv", norm_us, {from("device.norm_share", device.norm_share, 0.8, 1)},
                  [](const Row& row) { return row.text("kernel") == "cudnn"; });
  }
  Fitter fitter(folder, "dgx1-v100");
  fitter.fit_to("conv.csv", conv_us,
                {from("device.convolution_efficiency",
                      fitter.cluster.device.convolution_efficiency.emplace(), 0.7, 1)},
                [](const Row& row) { return !row.text("dgrad_us").empty(); });
  print_attention_ratios(folder);
}

}  // namespace isotrain
