#include "api/definition.h"

#include <algorithm>

#include "api/calls.h"
#include "base/text.h"
#include "config/cli/command_line.h"
#include "config/cli/option.h"
#include "config/engines_file.h"
#include "ir/ops/batch_norm.h"
#include "workload/parameter_groups.h"
#include "workload/resolved_job.h"

namespace isotrain {

namespace {

/// Those that do not describe a built-in model or a data set.
Options session_options(Job& job) {
  Options options = job_options(job);
  std::erase_if(options, [&](const Option& option) {
    return option.has_any(kShapesModel | kMixesSamples | kOfImages | kSizesEpoch | kCountsEpochs);
  });
  return options;
}

void read_flags(const Settings& settings, Job& job, Layout& layout, RunSettings& running) {
  Options options = session_options(job);
  options.insert(options.end(),
                 {engines_option(running.engines_file), timeout_option(running.timeout_seconds)});
  for (Option& each : layout_options(layout)) options.push_back(std::move(each));
  std::vector<std::string> given = split(settings.job, ' ');
  std::erase(given, "");
  given.insert(given.end(), settings.flags.begin(), settings.flags.end());
  const Argv words("Settings::job", given);
  words.require_among(options, "a session");
  parse_command_line({"iso-train", "", "", {{kJobGroup, options}}}, words.argv());
}

void settle_session_job(Job& job, Loss loss) {
  job.bce_loss = loss == Loss::BinaryCrossEntropy;
  job.model = "custom";
  validate(job);
  if (job.sched != RateSchedule::Constant && job.steps.value_or(0) == 0)
    refuse("--sched needs the length of the run; add --steps");
  if (job.sched == RateSchedule::Thor)
    refuse("--sched thor counts epochs, and a session has none; use poly");
  settle_defaults(job);
}

}  // namespace

NetworkMaker network_maker(const ModelDefinition& model) {
  const SampleShape& input = model.input;
  if (std::min({input.height, input.width, input.channels}) < 1) {
    refuse("the model's input is {}x{}x{}; make all three positive", input.height, input.width,
           input.channels);
  }
  if (!model.forward) refuse("the model has no forward function; give it one");
  const SampleShape& target = model.target;
  if ((model.loss == Loss::Custom) != static_cast<bool>(model.custom_loss))
    refuse("Loss::Custom and a custom_loss need each other; give both or neither");
  if (std::min({target.height, target.width, target.channels}) < 1)
    refuse("the model's target is {}x{}x{}; make all three positive", target.height, target.width,
           target.channels);
  if (!model.class_weights.empty() && model.loss != Loss::CrossEntropy)
    refuse("class weights are for cross-entropy; leave them out");
  if (!std::ranges::all_of(model.class_weights,
                           [](float each) { return each >= 0 && std::isfinite(each); }))
    refuse("a class weight is negative or not finite; give others");
  return [model](const GraphOptions& options) {
    Network built = NetAccess::build(model, options);
    if (built.parameters.empty())
      refuse("the model has no weights to train; give it a layer that has");
    const int64_t classes = built.training.values[built.training.logits].channels();
    if (!model.class_weights.empty() && std::ssize(model.class_weights) != classes)
      refuse("there are {} class weights for {} classes; give one for each",
             model.class_weights.size(), classes);
    return built;
  };
}

std::vector<float> starting_value(const decltype(ModelDefinition::start)& start,
                                  const Network& network, int index, int64_t seed) {
  const Parameter& parameter = network.parameters[index];
  std::optional<std::vector<float>> given = start ? start(parameter.name) : std::nullopt;
  if (!given) return initial_value(parameter, index, seed);
  if (std::ssize(*given) != parameter.shape.elements())
    refuse("{} has {} elements, and {} were given", parameter.name, parameter.shape.elements(),
           given->size());
  if (!std::ranges::all_of(*given, [](float value) { return std::isfinite(value); }))
    refuse("{} would start with a value that is not finite; give undamaged weights",
           parameter.name);
  return std::move(*given);
}

Layout layout_of(const Settings& settings) {
  Layout layout = settings.layout.empty() ? Layout() : parse_layout(settings.layout);
  Job job;
  RunSettings running;
  read_flags(settings, job, layout, running);
  return layout;
}

Definition::Definition(const ModelDefinition& model, const Settings& settings,
                       bool divides_as_format_1)
    : layout(layout_of(settings)) {
  Layout again;
  read_flags(settings, job, again, running);
  settle_session_job(job, model.loss);
  batch_sizes = {job.batch_size};
  assign(device_option(running.device), settings.device, "Settings::device");
  assign(kernels_option(running.kernels), settings.kernels, "Settings::kernels");
  network = std::make_shared<Network>(build_with_groups(job, [&](GraphOptions options) {
    options.divides_as_format_1 = divides_as_format_1;
    return network_maker(model)(options);
  }));

  for (const int size : settings.other_batch_sizes) {
    if (size < 1) refuse("Settings::other_batch_sizes has {}; give positive sizes", size);
    if (std::ranges::count(batch_sizes, size) == 0) batch_sizes.push_back(size);
  }
  for (const int size : batch_sizes) {
    require_enough_values(*network, Batch::for_training(size, job.grain).grains.back(),
                          "raise --grain or the batch's size");
  }

  std::string model_fingerprint = fingerprint_of(*network);
  Options fields = session_options(job);
  fields.push_back(option("model", job.model, words(""), ""));
  fields.push_back(option("model-fingerprint", model_fingerprint, words(""), ""));
  job_json = to_json(fields);
}

}  // namespace isotrain
