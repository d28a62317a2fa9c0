#pragma once

#include <functional>

#include "backend/backend.h"
#include "backend/open_backend.h"
#include "base/files.h"
#include "comm/timeout.h"
#include "comm/transport.h"
#include "config/cli/option.h"
#include "config/device_choice.h"
#include "config/job.h"
#include "config/layout.h"
#include "io/log.h"
#include "io/run_files.h"
#include "runtime/device_context.h"
#include "workload/outputs.h"

namespace isotrain {

struct ResolvedJob;

/// How a run is carried out, and where its results go.
struct RunSettings {
  std::string out;
  std::string export_folder;
  std::string logits_file;
  std::string predict_path;
  std::string predictions_file;
  std::string trace_file;
  std::string engines_file;
  std::vector<NamedInput> inputs;  ///< which no output may replace
  DeviceChoice device = DeviceChoice::Auto;
  KernelChoice kernels = KernelChoice::Auto;
  TransportChoice transport = TransportChoice::Auto;
  std::optional<int> eval_every;
  std::optional<int> loader_threads;
  std::optional<int64_t> checkpoint_every;
  std::optional<int64_t> stop_after;
  double timeout_seconds = kUsualTimeoutSeconds;
  bool no_checkpoint = false;
  bool resume = false;
  bool repaired = false;
  bool extend = false;
  bool no_eval = false;
  bool overwrite = false;
  bool dry_run = false;
  bool profile = false;
  bool is_out_temporary = false;  ///< `out` was not asked for, and lasts only until the run is done
  bool in_library = false;        ///< in another's program, whose signals it leaves as they were

  /// Settles the layout once the job and the device are known. All processes must choose alike.
  std::function<Layout(const ResolvedJob&, Layout, DeviceKind)> choose_layout;
  /// Whether to print the choice for each block, and keep it in `out`.
  bool shows_strategy = false;
};

/// How many threads of each process read its images.
int loader_threads(const RunSettings& settings);

Option trace_option(RunSettings& settings);
Option timeout_option(double& seconds);

/// The settings that every binary which trains accepts.
Options run_options(RunSettings& settings);

/// The options for checkpoints and resuming.
Options checkpoint_options(RunSettings& settings);

/// Collective: a whole run, from checking its input to writing its log and its export. What goes
/// wrong before the first step is thrown in every process, as a SharedFailure, and so is a stop
/// that a signal asked for.
Log run_training(Job job, const Layout& layout, RunSettings settings, Transport& transport);

}  // namespace isotrain
