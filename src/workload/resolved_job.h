#pragma once

#include "compiler/plan.h"
#include "data/image_files.h"
#include "data/preprocess.h"
#include "data/sampler.h"
#include "models/model.h"
#include "models/weight_file.h"

namespace isotrain {

/// One line of what a run prints about its input.
struct InputSetting {
  std::string name, value, source;
};

/// Makes the network of a model that a program has defined.
using NetworkMaker = std::function<Network(const GraphOptions&)>;

/// A job with everything that it left open settled: its data, its network and its length.
struct ResolvedJob {
  Job job;  ///< with the defaults filled in
  ModelSpec model;
  NetworkMaker defined;                 ///< in place of `model`
  std::shared_ptr<WeightFile> weights;  ///< null for a random start
  Data data;
  std::shared_ptr<const ImageFiles> unlabelled;  ///< what --predict names, if anything
  Preprocessing preprocessing;
  std::vector<std::string> class_names;  ///< one for each output, or none
  std::vector<InputSetting> settings;
  std::shared_ptr<const Network> network;
  int64_t steps = 0;
  std::vector<std::string> notices;
  /// Those about the starting weights, which no longer matter once there is a checkpoint.
  std::vector<std::string> start_notices;
  /// The job as the log holds it, with fingerprints of the model, the data and the weights.
  std::string json;

  /// Whether the trained weights and their average are each evaluated and exported.
  bool reports_both_weights() const {
    return job.model_ema_decay > 0 && job.has_latest_rules() && steps > 0;
  }

  /// The loss is a mean over so many labels of each sample.
  int labels_of_sample() const { return job.seq_len.value_or(1); }

  Sampler sampler() const { return {job, data.train->size()}; }
  Batch training_batch(int samples) const { return Batch::for_training(samples, job.grain); }

  Batch full_batch() const { return training_batch(sampler().batch_size(0)); }

  /// The sizes of the training batches that the run reaches: the first, and perhaps a short one.
  std::vector<int> training_sizes() const;

  /// The next evaluation batch, where so many samples are left.
  Batch evaluation_batch(int64_t left) const;

  /// The plan for the kinds of step that the run takes, the full training step first.
  Plan plan(const Layout& layout, const Target& target = {}, bool evaluates = true) const;

  std::vector<std::string> all_notices() const;

  /// The names of the classes, with escapes where they are not UTF-8.
  std::vector<std::string> unicode_class_names() const;

  /// The notices, and where a plan cannot make use of what its layout asks for.
  std::vector<std::string> warnings(const Plan& plan) const;
};

/// A job of no steps needs no training data.
ResolvedJob resolve_job(const Job& job);

/// Resolves a job for a prediction, on synthetic samples of which only the number matters.
ResolvedJob resolve_job(const Job& job, NetworkMaker defined);

/// The network of the same model and data in a job with another `grain` or `max_tp`.
std::shared_ptr<const Network> recut_network(const ResolvedJob& work, const Job& job);

/// Tells a defined model from others.
std::string fingerprint_of(const Network& network);

GraphOptions graph_options(const Job& job);

// Sources of an `InputSetting`.
inline constexpr const char* kTheData = "the data";
inline constexpr const char* kTheDefault = "the default";

}  // namespace isotrain
