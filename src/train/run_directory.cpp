#include "train/run_directory.h"

#include <nlohmann/json.hpp>
#include <unistd.h>

#include <algorithm>

#include "base/clock.h"
#include "comm/agreement.h"
#include "compiler/strategy.h"
#include "config/cli/json_text.h"
#include "config/difference.h"
#include "models/model.h"
#include "train/resumption.h"

namespace isotrain {

namespace {

namespace fs = std::filesystem;

constexpr const char* kPartialCheckpointFile = "checkpoint.partial.h5";
constexpr const char* kDamagedCheckpointFile = "checkpoint.damaged.h5";
constexpr const char* kLockFile = ".lock";
/// The outputs that attempts at the run have claimed, a line each.
constexpr const char* kClaimsFile = ".outputs";
constexpr std::array kOwnFiles{kLogFile, kClaimsFile, kStrategyFile, kWeightsFile};
constexpr std::array kFilesOfARun{kLogFile,
                                  kCheckpointFile,
                                  kPreviousCheckpointFile,
                                  kPartialCheckpointFile,
                                  kDamagedCheckpointFile,
                                  kStrategyFile,
                                  kClaimsFile,
                                  kLockFile};

/// Whether it is NAME.PID.tmp, as `replace_file` calls a file that it is writing.
bool is_temporary(const Path& name) {
  const std::string pid = name.stem().extension();
  return name.extension() == ".tmp" && pid.size() > 1 &&
         pid.find_first_not_of("0123456789", 1) == std::string::npos &&
         std::ranges::count(kOwnFiles, name.stem().stem()) > 0;
}

/// Removes what a run that was killed had half written.
void remove_leftovers(const Path& folder) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const Path name = entry.path().filename();
    if (name == kPartialCheckpointFile || (entry.is_regular_file() && is_temporary(name)))
      fs::remove(entry.path());
  }
}

}  // namespace

void choose_temporary_out(const Job& job, RunSettings& settings) {
  if (!settings.out.empty() || settings.no_checkpoint || settings.dry_run || job.data.empty() ||
      job.steps == 0 || job.epochs == 0)
    return;
  for (const std::string& output :
       {settings.export_folder, settings.predictions_file, settings.logits_file}) {
    if (output.empty() || is_stream(output)) continue;
    const Path place = resolved(output);
    const bool is_shut_in = is_folder(place) && ::access(place.parent_path().c_str(), W_OK) != 0;
    settings.out = is_shut_in ? (place / "unfinished").string() : place.string() + ".unfinished";
    settings.is_out_temporary = true;
    return;
  }
}

void remove_temporary_out(const Path& folder, bool is_done) {
  if (!is_done && (is_file(folder / kCheckpointFile) || is_file(folder / kPreviousCheckpointFile)))
    return;
  std::error_code ignored;
  for (const char* name : kFilesOfARun) fs::remove(folder / name, ignored);
  fs::remove(folder, ignored);
}

RunDirectory::RunDirectory(const RunSettings& settings, const std::string& job_json,
                           Transport& transport)
    : settings_(settings), job_json_(job_json), transport_(transport), folder_(settings.out) {
  if (folder_.empty() && (settings.resume || settings.stop_after || settings.checkpoint_every)) {
    refuse("checkpoints need a folder; add --out DIR");
  }
  if (settings.no_checkpoint && (settings.stop_after || settings.checkpoint_every)) {
    refuse(
        "--no-checkpoint leaves nothing for --stop-after or --checkpoint-every to write; keep one");
  }
  if (settings.extend && !settings.resume)
    refuse("--extend serves only --resume; add that, or leave it out");
  if (folder_.empty() || !transport.is_root()) return;
  require_writable_folder(folder_);
  lock_ = std::make_unique<FileLock>(folder_ / kLockFile);
  if (!lock_->held())
    refuse("another run is using {}; wait for it, or choose another --out", folder_.string());
  require_replaceable();
  remove_leftovers(folder_);
}

RunDirectory::~RunDirectory() {
  if (lock_ && settings_.is_out_temporary) remove_temporary_out(folder_, is_done_);
}

void RunDirectory::require_replaceable() const {
  const Path log = folder_ / kLogFile;
  if (has_checkpoint() && !settings_.resume && !settings_.overwrite) {
    refuse("{} has a checkpoint; add --resume to go on from it or --overwrite to start anew{}",
           folder_.string(), settings_.is_out_temporary ? "" : ", or choose another folder");
  }
  require_new_file(log, settings_.overwrite || settings_.resume || settings_.is_out_temporary);
  // A run that was killed before its first checkpoint has left only its log.
  if (!settings_.resume || settings_.overwrite || settings_.is_out_temporary || has_checkpoint() ||
      !is_file(log))
    return;
  const Log stored = read_log(log);
  if (const auto fields = forbidden_difference(stored, job_json_, settings_)) {
    refuse("{} is of another job, which differs in {}; choose another folder, or add --overwrite",
           log.string(), *fields);
  }
  if (stored.finished != 0) {
    refuse(
        "{} is of a finished run, and no checkpoint is left to go on from; restore {}, or add "
        "--overwrite to train anew",
        log.string(), kCheckpointFile);
  }
}

bool RunDirectory::has_checkpoint() const {
  return !folder_.empty() &&
         (is_file(folder_ / kCheckpointFile) || is_file(folder_ / kPreviousCheckpointFile));
}

void RunDirectory::require_distinct(const std::vector<Path>& outputs,
                                    const Path& starting_weights) const {
  std::vector<Path> all;
  for (const char* name : kFilesOfARun) {
    if (folder_.empty()) break;
    const Path own = resolved(folder_ / name);
    if (!starting_weights.empty() && resolved(starting_weights) == own)
      refuse("--init {} would be replaced by this run; choose another --out",
             starting_weights.string());
    for (const Path& output : outputs) {
      if (resolved(output) == own)
        refuse("{} is one of the run's own files in --out; choose another name", output.string());
    }
    // A run that is resumed by its own strategy writes the same again.
    if (name != std::string_view(kStrategyFile)) all.push_back(own);
  }
  all.insert(all.end(), outputs.begin(), outputs.end());
  require_apart(all, settings_.inputs);
}

void RunDirectory::claim(const std::vector<Path>& outputs, const Path& starting_weights) const {
  require_distinct(outputs, starting_weights);
  const bool resumes = settings_.resume && (has_checkpoint() || is_file(folder_ / kLogFile));
  const Path record = folder_ / kClaimsFile;
  const bool unrecorded = resumes && !is_file(record);  // 0.1 kept no record
  std::string claimed = resumes && !unrecorded ? read_text(record) : "\n";
  for (const Path& output : outputs) {
    const Path file = fs::absolute(output).lexically_normal();
    // What lies inside the folder moves with it.
    const Path inside = file.lexically_relative(fs::absolute(folder_ / ".").lexically_normal());
    const std::string line = (inside.string().starts_with("..") ? file : inside).string() + '\n';
    const bool own = claimed.find('\n' + line) != std::string::npos;
    require_new_file(file, settings_.overwrite || (resumes && own) || unrecorded);
    if (!own) claimed += line;
  }
  if (!folder_.empty() && (!is_file(record) || read_text(record) != claimed))
    replace_file(record, claimed);
}

void RunDirectory::continue_log(Log& log, const Log& fresh, Progress& progress) const {
  if (const auto fields = job_difference(log.job, job_json_, {"steps"})) {
    progress.warn("going on with repaired " + *fields + "; from here on the log names that data");
    log.job = job_json_;
  }
  if (is_longer(job_json_, log)) {
    if (const auto step = first_changed_rate(log, job_json_)) {
      progress.warn(fmt::format(
          "from step {} on, the steps so far had other learning rates than an unbroken run of {}",
          *step, counted(fresh.planned_steps, "step")));
    }
    log.job = job_json_;
    log.planned_steps = fresh.planned_steps;
    log.finished = 0;
  }
  if (log.class_names.empty()) log.class_names = fresh.class_names;
  if (log.finished != 0) return;
  log.layout = fresh.layout;  // the log names what ran its last step
  log.environment = fresh.environment;
}

std::optional<Failure> RunDirectory::try_to_load(const Path& path, TrainEngine& engine,
                                                 Progress& progress) {
  const Log fresh = engine.log();
  Log stored;
  std::string refusal;  // for a reason that an older checkpoint would not mend
  try {
    together(transport_, [&] {
      const Watchdog::Wait wait = wait_for_disk(transport_, path);
      if (transport_.is_root()) require_intact_checkpoint(path);
    });
    together(transport_, [&] {
      const Watchdog::Wait wait = wait_for_disk(transport_, path);
      try {
        stored = read_checkpoint_log(path);
      } catch (const NewerFormat& error) {
        refusal = error.what();
        return;
      }
      if (const auto obstacle = obstacle_to_resuming(stored, fresh, settings_))
        refusal = path.string() + ' ' + *obstacle;
    });
    const std::vector<std::string> refusals = transport_.all_gather(refusal);
    if (std::ranges::all_of(refusals, &std::string::empty)) load_checkpoint(path, engine);
  } catch (const SharedFailure& failure) {
    if (failure.exit_status() != kExitBadInput) throw;  // a lack of memory is no damage
    return Failure{failure.exit_status(), failure.what()};
  }
  together(transport_, [&] {
    if (!refusal.empty()) refuse("{}", refusal);
  });
  require_same(transport_, "checkpoint", json_text(nlohmann::json{{"step", stored.steps()}}));
  continue_log(engine.log(), fresh, progress);
  if (const auto fields = environment_difference(stored.environment, engine.log().environment)) {
    progress.warn("the environment has changed in " + *fields +
                  ", so the results may differ from those of an unbroken run");
  }
  progress.say(fmt::format("{} after step {}, from {}",
                           engine.log().finished != 0 ? "the run has finished" : "resuming",
                           stored.steps(), path.string()));
  return std::nullopt;
}

void RunDirectory::start(TrainEngine& engine, Progress& progress) {
  if (folder_.empty()) return;
  // The root's view decides, so that all ranks take the same path.
  const auto root_sees = [&](const char* name) {
    return !transport_.all_gather(is_file(folder_ / name) ? "yes" : "")[0].empty();
  };
  std::optional<Failure> damage;
  for (const char* name : {kCheckpointFile, kPreviousCheckpointFile}) {
    if (!settings_.resume || !root_sees(name)) continue;
    if (damage)
      progress.warn(damage->message.substr(0, damage->message.rfind(';')) +
                    "; trying the checkpoint before it");
    const std::optional<Failure> failure = try_to_load(folder_ / name, engine, progress);
    if (!failure) {
      // Or the next checkpoint would push the damaged one over the sound one.
      if (damage && transport_.is_root())
        fs::rename(folder_ / kCheckpointFile, folder_ / kDamagedCheckpointFile);
      return;
    }
    if (!damage) damage = failure;
  }
  if (damage) throw SharedFailure(*damage);
  if (!transport_.is_root()) return;
  for (const char* name : {kPreviousCheckpointFile, kCheckpointFile}) fs::remove(folder_ / name);
}

void RunDirectory::write_log_on_root(const Log& log) {
  if (folder_.empty() || !transport_.is_root()) return;
  const Watchdog::Wait wait = wait_for_disk(transport_, folder_ / kLogFile);
  const double began = steady_seconds();
  log_pace_.wrote(log.steps(), began, began);  // a failure counts too
  write_log(folder_ / kLogFile, log);
  log_pace_.wrote(log.steps(), began, steady_seconds());
}

void RunDirectory::save_log(const Log& log) {
  together(transport_, [&] { write_log_on_root(log); });
}

void RunDirectory::try_to_save_log(const Log& log, Progress& progress) {
  try {
    write_log_on_root(log);
  } catch (const std::exception& error) {
    progress.warn(fmt::format("the log was not saved after step {}: {}", log.steps(),
                              to_failure(error).message));
  }
}

std::optional<Failure> RunDirectory::save_checkpoint(TrainEngine& engine) {
  if (!keeps_checkpoints()) return std::nullopt;
  since_checkpoint_ = {};
  const Path partial = folder_ / kPartialCheckpointFile;
  try {
    write_checkpoint(partial, engine);
    // At every moment, one of the two names has a whole checkpoint.
    together(transport_, [&] {
      if (!transport_.is_root()) return;
      const Watchdog::Wait wait = wait_for_disk(transport_, partial);
      sync_to_disk(partial);
      if (is_file(folder_ / kCheckpointFile))
        fs::rename(folder_ / kCheckpointFile, folder_ / kPreviousCheckpointFile);
      fs::rename(partial, folder_ / kCheckpointFile);
      sync_to_disk(folder_);
    });
  } catch (const SharedFailure& failure) {
    if (transport_.is_root()) {
      std::error_code ignored;
      fs::resize_file(partial, 0, ignored);  // HDF5 may keep it open, and so keep its space
      fs::remove(partial, ignored);
    }
    return Failure{failure.exit_status(), fmt::format("no checkpoint was saved after step {}: {}",
                                                      engine.log().steps(), failure.what())};
  }
  return std::nullopt;
}

bool RunDirectory::checkpoint_due() const {
  return keeps_checkpoints() && !settings_.checkpoint_every && transport_.is_root() &&
         since_checkpoint_.seconds() >= kUsualCheckpointSeconds;
}

}  // namespace isotrain
