#pragma once

#include <cstdint>
#include <map>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "isotrain/session.h"

/// The binaries as functions. Each takes its binary's flags, one word to an element, and throws its
/// errors. Once `stop` asks for it, they end soon, and throw `Stopped`.
namespace isotrain::tools {

using Flags = std::vector<std::string>;

/// What a binary would have printed, without --json and with it.
struct Report {
  std::string text;
  std::string json;
  std::vector<std::string> warnings;
};

struct Forecast : Report {
  /// The layout as `Settings::layout` takes it, and under --search the best one. This field and the
  /// next are empty or 0 for a --sweep.
  std::string layout;
  double step_seconds = 0;
  std::int64_t peak_bytes = 0;
  bool fits = false;
};

struct Verdict : Report {
  bool identical = false;
  bool agree = false;  ///< or within --rtol
};

/// docs/formats.md describes each field.
struct RunLog {
  using Column =
      std::variant<std::vector<double>, std::vector<std::int64_t>, std::vector<std::uint64_t>>;
  using Columns = std::map<std::string, Column>;

  Columns train, eval, memory;
  std::string job, layout, environment;  ///< JSON
  std::vector<std::string> class_names;
  std::int64_t planned_steps = 0;
  bool finished = false;

  /// Only a recorded run has these, under "inputs", "gradients" and "weights".
  struct Tensors {
    std::vector<std::string> names;
    Columns arrays;  ///< flat
  };
  std::map<std::string, Tensors> tensors = {};
};

/// iso-sim: `simulate({"--model=resnet50", "--cluster=dgx-h100", "--search"})`.
Forecast simulate(const Flags& flags, const std::stop_token& stop = {});
/// The same for a model of your own. --train-samples gives the length of an epoch.
Forecast simulate(const ModelDefinition& model, const Flags& flags,
                  const std::stop_token& stop = {});

/// iso-train, which prints its progress. In a world of one process, a layout of several ranks is
/// started with mpirun, and --ranks, --launcher and --virtual are as in iso-check. A run that is
/// stopped saves a checkpoint first, if it has --out.
RunLog train(const Flags& flags, const World& world = {}, const std::stop_token& stop = {});

/// iso-check. Runs that differ are a verdict, and a run that fails is a RunError.
Verdict check(const Flags& flags, const std::stop_token& stop = {});

/// A log.h5, or a run's folder.
RunLog read_log(const std::string& path);

/// Replaces the file as a whole. It takes every column of a group, or none.
void write_log(const std::string& file, const RunLog& log);

}  // namespace isotrain::tools
