// Whole steps of eager PyTorch on one GPU.

#include <deque>

#include "experiments/published/checks.h"
#include "experiments/published/fit.h"
#include "sim/study/study.h"

namespace isotrain {
namespace {

constexpr const char* kFittedGpu = "rtx3090";

Question question_of(const Row& row, bool forward_only) {
  Question question;
  question.job.model = row.text("model");
  question.job.data = "synthetic";
  question.job.image_size = static_cast<int>(row.number("image_size"));
  question.job.batch_size = static_cast<int>(row.number("batch"));
  question.job.precision = Precision::Fp16;
  question.job.momentum = row.text("source") == "milabench" ? 0 : 0.9;
  question.cluster = preset_of(row);
  question.framework = Framework::PyTorch;
  question.memory_format =
      row.text("memory_format") == "nchw" ? MemoryFormat::Nchw : MemoryFormat::ChannelsLast;
  question.unfused_attention = row.text("pytorch").starts_with("1.");
  question.forward_only = forward_only;
  question.habits.no_eval = true;
  return question;
}

struct Step {
  Step(Row measured, bool forward_only)
      : row(std::move(measured)), study(question_of(row, forward_only)) {}

  /// With other figures, but its own way of using PyTorch.
  Prediction predicted(const Cluster& cluster, Eager eager) const {
    const Eager own = study.assumptions().eager.value_or(Eager());
    eager.format = own.format;
    eager.unfused_attention = own.unfused_attention;
    return simulate(study.plan(), study.work().job, cluster, {.eager = eager});
  }

  Row row;
  Study study;
};

double mib(int64_t bytes) { return static_cast<double>(bytes) / 0x1p20; }

bool is_kept_for_checks(const Row& row, const std::vector<Row>& kept) {
  return std::ranges::any_of(kept, [&](const Row& other) {
    return std::ranges::all_of(std::array{"gpu", "model", "image_size", "batch"},
                               [&](auto column) { return row.text(column) == other.text(column); });
  });
}

}  // namespace

void check_steps(Verdicts& verdicts) {
  std::vector<std::vector<std::string>> table{
      {"GPU", "pass", "format", "model", "pixels", "batch", "published", "predicted", "error"}};
  std::map<std::string, Errors> errors, by_gpu;
  for (const Row& row : published_rows("steps.csv")) {
    const Step step(row, row.text("pass") == "forward");
    const Prediction prediction = step.predicted(step.study.cluster(), {});
    const bool of_memory = row.text("pass") == "memory";
    const double measured = row.number(of_memory ? "peak_memory_mib" : "images_per_second");
    const double predicted = of_memory ? mib(prediction.peak_bytes) : prediction.images_per_second;
    std::string group = "memory";
    if (!of_memory && row.text("memory_format") == "nchw") {
      group = "steps in NCHW";
    } else if (!of_memory) {
      group = row.text("gpu") == kFittedGpu ? "steps, channels last"
                                            : "the same on GPUs of which no step was fitted";
      by_gpu[row.text("gpu")].add(1 / predicted, 1 / measured);
    }
    table.push_back({row.text("gpu"), row.text("pass"), row.text("memory_format"),
                     row.text("model"), row.text("image_size"), row.text("batch"),
                     format_amount(measured), format_amount(predicted),
                     of_memory ? errors[group].add(predicted, measured)
                               : errors[group].add(1 / predicted, 1 / measured)});
  }
  fmt::print(
      "== steps.csv: images a second, or MiB, with the error of the time or the memory\n{}\n",
      format_table(table, "llllrrrrr"));
  for (const auto& [gpu, each] : by_gpu)
    fmt::print("channels last on {}: {}\n", gpu, each.summary());
  for (const auto& [group, each] : errors) verdicts.add(group, each, group == "memory" ? 10 : 12);
}

void fit_steps(const Path& folder) {
  const std::vector<Row> kept = published_rows("steps.csv");
  std::deque<Step> timed;
  std::deque<Step> sized;
  for (const bool forward_only : {false, true}) {
    for (const Row& row :
         read_rows(folder / (forward_only ? "infer_one_gpu.csv" : "train_one_gpu.csv"))) {
      if (is_kept_for_checks(row, kept) || row.text("compiled") == "1") continue;
      if (row.text("gpu") == kFittedGpu && (!forward_only || row.text("pytorch") == "2.4.0"))
        timed.emplace_back(row, forward_only);
      if (!forward_only && !row.text("peak_memory_mib").empty()) sized.emplace_back(row, false);
    }
  }
  Cluster cluster = load_cluster(kFittedGpu);
  Cluster::Device& device = cluster.device;
  device.flop_efficiency = 0.9;
  Eager eager{MemoryFormat::ChannelsLast, false, 0.7, 0.7, 0.7, 0.7, 0.4, 0.7, 0.7, 1.1};
  fmt::print("\n== {}, and sim/pytorch/eager.h, from {} steps\n", kFittedGpu, timed.size());
  fit({{"device.flop_efficiency", &device.flop_efficiency, 1},
       {"device.convolution_efficiency", &device.convolution_efficiency.emplace(0.9), 1},
       {"device.attention_efficiency", &device.attention_efficiency.emplace(0.8), 1},
       {"channels_last_norm", &eager.channels_last_norm, 1},
       {"nchw_norm", &eager.nchw_norm, 1},
       {"layer_norm", &eager.layer_norm, 1},
       {"layer_norm_gradient", &eager.layer_norm_gradient, 1},
       {"pooling", &eager.pooling, 1},
       {"transpose", &eager.transpose, 1},
       {"softmax", &eager.softmax, 1}},
      count_of(timed), [&](int i) {
        return timed[i].predicted(cluster, eager).images_per_second /
               timed[i].row.number("images_per_second");
      });
  fit({{"allocator", &eager.allocator}}, count_of(sized), [&](int i) {
    return mib(sized[i].predicted(sized[i].study.cluster(), eager).peak_bytes) /
           sized[i].row.number("peak_memory_mib");
  });
}

}  // namespace isotrain
