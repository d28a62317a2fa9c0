#pragma once

#include <string>
#include <vector>

#include "base/files.h"
#include "base/integers.h"
#include "isotrain/tensor_summary.h"

namespace isotrain {

inline constexpr int64_t kLogFormatVersion = 1;

/// Summaries of some tensors: a row for each step, and in it an entry for each name.
struct TensorTable {
  std::vector<std::string> names;
  std::vector<int64_t> elements;  ///< for each name
  std::vector<uint64_t> digest;
  std::vector<double> norm;
  std::vector<double> spread;  ///< how far its replicas are from the first, at most
  std::vector<double> sketch;  ///< `kSketchSize` numbers for each entry
};

/// The content of a log.h5; docs/formats.md describes each field.
struct Log {
  std::string job = "{}";
  std::string layout = "{}";
  std::string environment = "{}";
  std::vector<std::string> class_names;  ///< by output; empty if they have none
  int64_t planned_steps = 0;
  int64_t planned_evaluations = 0;
  int64_t finished = 0;

  struct Train {
    std::vector<double> loss, lr, grad_norm, loss_scale, step_seconds;
    std::vector<int64_t> correct, samples, skipped;
    std::vector<uint64_t> digest, input_digest, grad_digest;

    /// Calls `visit(name, member)` for the columns that the job decides, causes before effects.
    template <class Visit>
    static void for_each_result(Visit visit) {
      visit("input_digest", &Train::input_digest);
      visit("samples", &Train::samples);
      visit("lr", &Train::lr);
      visit("loss_scale", &Train::loss_scale);
      visit("loss", &Train::loss);
      visit("correct", &Train::correct);
      visit("grad_digest", &Train::grad_digest);
      visit("grad_norm", &Train::grad_norm);
      visit("skipped", &Train::skipped);
      visit("digest", &Train::digest);
    }
  } train;

  struct Eval {
    std::vector<int64_t> step, correct, correct_top5, samples;
    std::vector<double> loss, seconds;
    /// Under an average of the weights: whether the columns above are its own, and those of the
    /// other weights. Otherwise zeros.
    std::vector<int64_t> averaged, other_correct, other_correct_top5;
    std::vector<double> other_loss;

    template <class Visit>
    static void for_each_result(Visit visit) {
      visit("samples", &Eval::samples);
      visit("loss", &Eval::loss);
      visit("correct", &Eval::correct);
      visit("correct_top5", &Eval::correct_top5);
      visit("averaged", &Eval::averaged);
      visit("other_loss", &Eval::other_loss);
      visit("other_correct", &Eval::other_correct);
      visit("other_correct_top5", &Eval::other_correct_top5);
    }
  } eval;

  struct Memory {
    std::vector<int64_t> planned_bytes, measured_peak_bytes;
  } memory;

  /// Only in a log that was recorded from another framework. The weights have a first row more, of
  /// those that it started from.
  TensorTable inputs, gradients, weights;

  bool is_recorded() const { return !weights.names.empty(); }
  int64_t steps() const { return std::ssize(train.loss); }
  int64_t evaluations() const { return std::ssize(eval.step); }
};

/// Calls `visit(path, column, another column of its group)`.
template <class AnyLog, class Visit>
void for_each_column(AnyLog& log, Visit visit) {
  Log::Train::for_each_result([&](const std::string& name, auto member) {
    visit("/train/" + name, log.train.*member, log.train.loss);
  });
  visit("/train/step_seconds", log.train.step_seconds, log.train.loss);
  Log::Eval::for_each_result([&](const std::string& name, auto member) {
    visit("/eval/" + name, log.eval.*member, log.eval.step);
  });
  visit("/eval/step", log.eval.step, log.eval.step);
  visit("/eval/seconds", log.eval.seconds, log.eval.step);
  visit("/memory/planned_bytes", log.memory.planned_bytes, log.memory.planned_bytes);
  visit("/memory/measured_peak_bytes", log.memory.measured_peak_bytes, log.memory.planned_bytes);
}

/// Calls `visit(name, table, rows)`.
template <class AnyLog, class Visit>
void for_each_table(AnyLog& log, Visit visit) {
  visit("inputs", log.inputs, log.steps());
  visit("gradients", log.gradients, log.steps());
  visit("weights", log.weights, log.steps() + 1);
}

/// Calls `visit(name, array, its shape)`.
template <class Table, class Visit>
void for_each_array(Table& table, int64_t rows, Visit visit) {
  const int64_t tensors = std::ssize(table.names);
  visit("elements", table.elements, std::vector{tensors});
  visit("digest", table.digest, std::vector{rows, tensors});
  visit("norm", table.norm, std::vector{rows, tensors});
  visit("spread", table.spread, std::vector{rows, tensors});
  visit("sketch", table.sketch, std::vector<int64_t>{rows, tensors, kSketchSize});
}

/// Refuses a log whose arrays do not have the lengths of their groups.
void require_whole(const Log& log, const Path& path);

class Hdf5File;

/// Writes the names as a JSON list, in the attribute class_names. Files of release 0.2 have none.
void write_class_names(Hdf5File& file, const std::vector<std::string>& names);

/// Its attributes go to the root, and its columns into `group`.
void write_log_into(Hdf5File& file, const std::string& group, const Log& log);
Log read_log_from(const Hdf5File& file, const std::string& group);

/// Replaces the file as a whole: HDF5 has no journal, so a file that is changed in place does not
/// survive a crash.
void write_log(const Path& path, const Log& log);

/// Refuses a file that is damaged, or whose columns differ in length.
Log read_log(const Path& path);

}  // namespace isotrain
