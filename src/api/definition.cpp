#include "api/definition.h"

#include <algorithm>

#include "base/numerics/hash.h"
#include "config/cli/command_line.h"
#include "config/cli/option.h"
#include "ir/ops/batch_norm.h"
#include "workload/parameter_groups.h"
#include "workload/resolved_job.h"

namespace isotrain {

namespace {

/// Those that do not describe a built-in model or a data set.
Options session_options(Job& job) {
  constexpr std::array kOfModelsAndData{
      "subset",       "input-rules",    "crop-mode",         "exif-orientation", "model",
      "init",         "data",           "eval-data",         "val-fraction",     "train-samples",
      "eval-samples", "num-classes",    "image-size",        "in-chans",         "mean",
      "std",          "no-shuffle",     "drop-last",         "epochs",           "dropout",
      "drop-path",    "crop-pct",       "interpolation",     "augment",          "warmup-epochs",
      "sched-epochs", "sched-halve-at", "thor-damping-decay"};
  Options options = job_options(job);
  std::erase_if(options, [&](const Option& option) {
    return std::ranges::count(kOfModelsAndData, option.name) > 0;
  });
  return options;
}

Job parse_job(const std::string& flags) {
  Job job;
  const Options options = session_options(job);
  std::vector<std::string> words = split("Settings::job " + flags, ' ');
  std::erase(words, "");
  std::vector<char*> argv;
  for (std::string& word : words) {
    if (word.starts_with("--") &&
        find_option(options, split(word.substr(2) + "=", '=')[0]) == nullptr) {
      refuse("{} is not a setting of a session; those are {}", word, list_names(options));
    }
    argv.push_back(word.data());
  }
  parse_command_line({"iso-train", "", "", {{kJobGroup, options}}}, argv);
  job.model = "custom";
  validate(job);
  if (job.sched != RateSchedule::Constant && job.steps.value_or(0) == 0)
    refuse("--sched needs the length of the run; add --steps");
  if (job.sched == RateSchedule::Thor)
    refuse("--sched thor counts epochs, and a session has none; use poly");
  settle_defaults(job);
  return job;
}

std::string fingerprint(const Network& network) {
  uint64_t hash = 0;
  for (const Parameter& parameter : network.parameters) hash = hash_of(parameter.name, hash);
  for (const Block& block : network.training.blocks) {
    for (const Node& node : block.forward) {
      hash = hash_of(node.inputs, hash);
      if (node.op) hash = hash_of(network.training.kernel(node, 0, 1).describe(), hash);
    }
  }
  return format_digest(hash);
}

}  // namespace

Definition::Definition(const ModelDefinition& model, const Settings& settings)
    : job(parse_job(settings.job)),
      layout(parse_layout(settings.layout)),
      batch_sizes{job.batch_size} {
  assign(device_option(device), settings.device, "Settings::device");
  assign(kernels_option(kernels), settings.kernels, "Settings::kernels");
  const SampleShape& input = model.input;
  if (std::min({input.height, input.width, input.channels}) < 1) {
    refuse("the model's input is {}x{}x{}; make all three positive", input.height, input.width,
           input.channels);
  }
  if (!model.forward) refuse("the model has no forward function; give it one");
  const auto build = [&](const GraphOptions& options) {
    Network built =
        build_network([&](Builder& b, ValueId x) { return Net::record(b, x, model.forward); },
                      {1, input.height, input.width, input.channels}, options, model.loss);
    if (built.parameters.empty())
      refuse("the model has no weights to train; give it a layer that has");
    return built;
  };
  network = std::make_shared<Network>(build_with_groups(job, build));

  for (const int size : settings.other_batch_sizes) {
    if (size < 1) refuse("Settings::other_batch_sizes has {}; give positive sizes", size);
    if (std::ranges::count(batch_sizes, size) == 0) batch_sizes.push_back(size);
  }
  for (const int size : batch_sizes) {
    require_enough_values(*network, Batch::for_training(size, job.grain).grains.back(),
                          "raise --grain or the batch's size");
  }

  std::string model_fingerprint = fingerprint(*network);
  Options fields = session_options(job);
  fields.push_back(option("model", job.model, words(""), ""));
  fields.push_back(option("model-fingerprint", model_fingerprint, words(""), ""));
  job_json = to_json(fields);
}

}  // namespace isotrain
