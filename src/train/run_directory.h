#pragma once

#include <memory>
#include <string>

#include "base/clock.h"
#include "train/checkpoint.h"
#include "train/log_pace.h"
#include "train/run.h"

namespace isotrain {

/// A run that trains for an output keeps its checkpoints beside that, until it has written it.
void choose_temporary_out(const Job& job, RunSettings& settings);
/// Unless it has steps whose results have not been written.
void remove_temporary_out(const Path& folder, bool is_done);

/// The folder of --out, which one run at a time has: its log and its two checkpoints. Without a
/// folder it keeps nothing.
class RunDirectory {
 public:
  /// On the root, takes the lock, and refuses to replace what the settings do not let it replace.
  RunDirectory(const RunSettings& settings, const std::string& job_json, Transport& transport);
  RunDirectory(const RunDirectory&) = delete;
  RunDirectory& operator=(const RunDirectory&) = delete;
  ~RunDirectory();

  void mark_done() { is_done_ = true; }

  bool keeps_checkpoints() const { return !folder_.empty() && !settings_.no_checkpoint; }

  /// On the root: refuses any of these files that exists, unless the settings allow that or an
  /// earlier attempt at this run has claimed it; and any that is named twice, or is one of the
  /// folder's own. Nor may the starting weights be a checkpoint that the run would replace.
  void claim(const std::vector<Path>& outputs, const Path& starting_weights = {}) const;

  bool has_checkpoint() const;

  /// Collective. Under --resume, loads the newest checkpoint that is whole, if there is any.
  /// Otherwise removes those of an earlier run.
  void start(TrainEngine& engine, Progress& progress);

  /// Collective. A failure is a SharedFailure.
  void save_log(const Log& log);
  /// Not collective, and a failure is only a warning.
  void try_to_save_log(const Log& log, Progress& progress);
  bool log_due(const Log& log) const { return log_pace_.due(log.steps(), steady_seconds()); }

  /// Collective. Returns why it failed, if it did; the older checkpoints are then as they were.
  [[nodiscard]] std::optional<Failure> save_checkpoint(TrainEngine& engine);
  /// Whether a checkpoint is due by the root's clock, where no --checkpoint-every is given.
  bool checkpoint_due() const;

 private:
  void require_replaceable() const;
  void require_distinct(const std::vector<Path>& outputs, const Path& starting_weights) const;
  /// Makes a loaded log that of this job.
  void continue_log(Log& log, const Log& fresh, Progress& progress) const;
  void write_log_on_root(const Log& log);
  /// Returns why the file cannot be used, or nothing if it has been loaded.
  std::optional<Failure> try_to_load(const Path& path, TrainEngine& engine, Progress& progress);

  RunSettings settings_;
  std::string job_json_;
  Transport& transport_;
  Path folder_;
  std::unique_ptr<FileLock> lock_;
  bool is_done_ = false;
  LogPace log_pace_;
  Stopwatch since_checkpoint_;
};

}  // namespace isotrain
