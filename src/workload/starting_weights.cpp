#include "workload/starting_weights.h"

#include "base/errors.h"
#include "base/pattern.h"
#include "config/cli/json_text.h"
#include "config/recorded_job.h"
#include "io/checkpoint_file.h"
#include "io/hdf5_file.h"
#include "models/hugging_face.h"

namespace isotrain {
namespace {

/// Equal shapes can hide other arithmetic: other heads, another epsilon, a stride elsewhere.
void compare_architectures(ResolvedJob& work, const std::string& theirs,
                           const std::string& source) {
  const auto arithmetic = [](const std::string& text) {
    return text.substr(0, text.find(" init="));
  };
  const std::string ours = arithmetic(work.model.architecture->describe());
  if (arithmetic(theirs) == ours) return;
  // Another epsilon hardly matters, and other shapes are named when the weights are read.
  const auto without = [](const std::string& text, const char* settings) {
    return Pattern(settings).replace(text, "");
  };
  const auto agree_without = [&](const char* settings) {
    return without(arithmetic(theirs), settings) == without(ours, settings);
  };
  if (work.job.has_latest_rules() && !agree_without(R"( epsilon=\S+)") &&
      agree_without(R"( (epsilon=|heads=|stride_in_)\S+)")) {
    refuse(
        "the weights of {} are for \"{}\", and --model {} is \"{}\"; give the model that they "
        "belong to",
        source, arithmetic(theirs), work.job.model, ours);
  }
  work.notices.push_back(fmt::format("the weights of {} are for \"{}\", and --model {} is \"{}\"",
                                     source, arithmetic(theirs), work.job.model, ours));
}

Description describe_checkpoint(ResolvedJob& work) {
  const Log log = read_checkpoint_log(work.job.init);
  const Job job = recorded_job(log.job);
  compare_architectures(work, field_of(log.job, "model-fingerprint"), work.job.init);
  ModelSpec spec{.architecture = work.model.architecture,
                 .mean = job.mean,
                 .stddev = job.stddev,
                 .resizing = resizing_of(job),
                 .orientation = job.exif_orientation.value_or(Orientation::Ignore),
                 .config = work.model.config};
  if (job.has_binary_loss()) spec.problem_type = kMultiLabelProblem;
  if (job.image_size) spec.image_size = Sides::square(*job.image_size);
  for (const std::string& name : log.class_names) spec.class_names.push_back(upgrade_text(name));
  return {spec, work.job.init};
}

std::optional<Description> describe_folder(ResolvedJob& work) {
  const Path file = work.job.init;
  const Path folder = file.has_parent_path() ? file.parent_path() : ".";
  const bool is_its_own = file.filename() == weights_in(folder).filename() ||
                          file.filename() == kAverageFile || file.filename() == kTrainedFile;
  if (!is_file(description_in(folder)) || !is_its_own) return std::nullopt;
  ModelSpec spec;
  try {
    spec = read_hugging_face(folder);
  } catch (const InputError& error) {
    work.notices.push_back(
        fmt::format("the description beside the weights is not used: {}", error.what()));
    return std::nullopt;
  }
  compare_architectures(work, spec.architecture->describe(), folder);
  work.notices.insert(work.notices.end(), spec.notices.begin(), spec.notices.end());
  return Description{spec, folder};
}

}  // namespace

std::optional<Description> open_starting_weights(ResolvedJob& work) {
  Job& job = work.job;
  if (job.init.empty()) job.init = work.model.weights;
  if (const Path folder = job.init; is_folder(folder)) {
    job.init = weights_in(folder);
    if (job.init.empty())
      job.init = folder / (is_file(folder / kCheckpointFile) ? kCheckpointFile : kWeightsFile);
  }
  if (job.init.empty()) {
    if (is_folder(job.model) && !named_model(job.model))
      work.start_notices.push_back(job.model +
                                   " has no model.safetensors, so the weights start random");
    return std::nullopt;
  }
  work.weights = std::make_shared<WeightFile>(job.init, work.model.architecture, job.input_rules);
  if (job.has_first_rules() || job.init == work.model.weights) return std::nullopt;
  return Hdf5File::recognizes(job.init) ? describe_checkpoint(work) : describe_folder(work);
}

}  // namespace isotrain
