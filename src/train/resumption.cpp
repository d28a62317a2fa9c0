#include "train/resumption.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/text_file.h"
#include "config/cli/json_text.h"
#include "config/difference.h"
#include "config/recorded_job.h"
#include "ir/optim/learning_rate.h"
#include "train/checkpoint.h"

namespace isotrain {
namespace {

/// Empty if nothing readable says. The log is the quickest to read, but may be missing.
std::string job_to_resume(const RunSettings& settings) {
  const Path folder = settings.out;
  const bool has_checkpoint =
      is_file(folder / kCheckpointFile) || is_file(folder / kPreviousCheckpointFile);
  if (!has_checkpoint && settings.overwrite) return "";
  for (const std::string_view name : {kLogFile, kCheckpointFile, kPreviousCheckpointFile}) {
    try {
      if (name != kLogFile) require_intact_checkpoint(folder / name);
      const Log log =
          name == kLogFile ? read_log(folder / name) : read_checkpoint_log(folder / name);
      recorded_job(log.job);
      return log.job;
    } catch (const InputError&) {
      continue;  // loading says what is wrong
    }
  }
  return "";
}

std::optional<std::string> changed_classes(Log stored, const Log& fresh) {
  for (std::string& name : stored.class_names) name = to_unicode(upgrade_text(name));
  const auto [was, is] = std::ranges::mismatch(stored.class_names, fresh.class_names);
  if (was != stored.class_names.end() && is != fresh.class_names.end()) {
    const auto gone =
        std::ranges::find_if(was, stored.class_names.end(), [&](const std::string& name) {
          return std::ranges::find(is, fresh.class_names.end(), name) == fresh.class_names.end();
        });
    if (gone != stored.class_names.end())
      return fmt::format(
          "was trained with the class {}, which the data now lacks; give it that name again",
          excerpt(*gone));
    return fmt::format("has {} as class {}, where the data now has {}; restore the order",
                       excerpt(*was), was - stored.class_names.begin(), excerpt(*is));
  }
  const std::string census = field_of(stored.job, "labels-fingerprint");
  if (census.empty() || census == field_of(fresh.job, "labels-fingerprint")) return std::nullopt;
  return "was trained with other numbers of images in its classes; --repaired lets an image be "
         "replaced, and not moved";
}

}  // namespace

bool inherit_input_rules(Job& job, const RunSettings& settings, Transport& transport) {
  const bool looks = transport.is_root() && settings.resume && !settings.out.empty();
  const std::string json = transport.all_gather(looks ? job_to_resume(settings) : "")[0];
  if (json.empty()) return false;
  const Job recorded = recorded_job(json);
  job.input_rules = std::min(job.input_rules, recorded.input_rules);
  if (!recorded.has_first_rules()) return false;
  const auto inherit = [&](auto Job::* field) {
    if (!(job.*field)) job.*field = recorded.*field;
  };
  inherit(&Job::image_size);
  inherit(&Job::in_chans);
  inherit(&Job::crop_pct);
  inherit(&Job::interpolation);
  inherit(&Job::exif_orientation);
  if (!job.crop_mode) job.crop_mode = recorded.crop_mode.value_or(CropMode::Center);
  if (job.mean.empty()) job.mean = recorded.mean;
  if (job.stddev.empty()) job.stddev = recorded.stddev;
  return true;
}

bool is_longer(const std::string& job_json, const Log& stored) {
  return recorded_job(job_json).steps > stored.planned_steps;
}

std::optional<std::string> forbidden_difference(const Log& stored, const std::string& job_json,
                                                const RunSettings& settings) {
  std::vector<std::string_view> allowed;
  if (settings.repaired) allowed = {"data", "eval_data"};
  if (is_longer(job_json, stored)) allowed.emplace_back("steps");
  return job_difference(stored.job, job_json, allowed);
}

std::optional<int64_t> first_changed_rate(const Log& stored, const std::string& job_json) {
  if (!is_longer(job_json, stored)) return std::nullopt;
  Job job = recorded_job(job_json);
  const int64_t samples = job.train_samples.value_or(0);
  job.epoch_steps = job.drop_last ? samples / job.batch_size : ceil_div(samples, job.batch_size);
  // Releases up to 0.2 took their rates from the C library's cos and pow, which round otherwise.
  const bool is_older = field_of(stored.environment, "arithmetic").empty();
  const double rounding = is_older ? 0x1p-48 * job.base_rate() : 0;
  for (int64_t step = 0; step < stored.steps(); ++step) {
    if (std::abs(learning_rate(job, step) - stored.train.lr[step]) > rounding) return step + 1;
  }
  return std::nullopt;
}

std::optional<std::string> obstacle_to_resuming(const Log& stored, const Log& fresh,
                                                const RunSettings& settings) {
  if (const auto fields = forbidden_difference(stored, fresh.job, settings))
    return fmt::format(
        "is of another job, which differs in {}; give the flags and the data that it was started "
        "with",
        *fields);
  if (auto change = changed_classes(stored, fresh); change && settings.repaired) return change;
  if (const auto step = first_changed_rate(stored, fresh.job); step && !settings.extend) {
    return fmt::format(
        "is of a run of {}, and one of {} would have had another learning rate in step {}; add "
        "--extend to go on at the longer run's learning rates all the same",
        counted(stored.planned_steps, "step"), fresh.planned_steps, *step);
  }
  return std::nullopt;
}

}  // namespace isotrain
