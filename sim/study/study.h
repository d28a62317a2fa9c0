#pragma once

#include "config/cli/option.h"
#include "sim/output/report.h"
#include "workload/resolved_job.h"

namespace isotrain {

enum class GradientWire : uint8_t { Int64, Fp32, Bf16 };
enum class Framework : uint8_t { Isotrain, PyTorch };

/// A job, and what is asked about it.
struct Question {
  bool describes_pytorch() const {
    return memory_format || unfused_attention || library || selective_recompute;
  }

  Job job;
  NetworkMaker defined;                  ///< in place of the job's model and data
  std::optional<DecoderConfig> decoder;  ///< in place of the model, for PyTorch
  Layout layout;
  std::set<std::string> named;  ///< the layout's fields that were given
  std::string cluster;          ///< without one, there is only a plan
  std::optional<int> nodes;
  std::vector<std::string> settings;
  std::optional<int> ranks;
  std::optional<double> throughput;
  std::optional<GradientWire> wire;
  std::string strategy;
  bool search = false;
  Framework framework = Framework::Isotrain;
  std::optional<MemoryFormat> memory_format;
  bool unfused_attention = false;
  std::optional<LibraryName> library;
  bool selective_recompute = false;
  bool forward_only = false;
  std::optional<int> loader_threads;
  RunHabits habits;
  std::vector<std::string> warnings;  ///< of its flags, for the forecast to repeat
};

/// The options for the fields of a question that belong to neither the job, the layout nor
/// iso-train.
Options question_options(Question& question);

/// Settles a question's layout, and answers it.
class Study {
 public:
  explicit Study(Question question);
  Study(const Study&) = delete;
  Study& operator=(const Study&) = delete;

  const Layout& layout() const { return plan_.layout; }
  const Plan& plan() const { return plan_; }
  const ResolvedJob& work() const { return work_; }
  const Assumptions& assumptions() const { return assumptions_; }
  const Cluster& cluster() const { return cluster_; }

  /// It points into the study.
  Forecast forecast() const { return forecast_on(cluster_); }
  /// The same, with all warnings, and with what bf16 would change.
  Forecast report() const;
  std::string trace() const;

  std::vector<std::string> warnings() const;
  /// The question's cluster settings without which the forecast would be the same.
  std::vector<std::string> idle_settings() const;

 private:
  bool predicts() const { return !question_.cluster.empty(); }
  int search_ranks() const;
  Layout filled_layout() const;
  void settle(const Layout& layout);
  void plan_for(const Layout& wanted);
  void anchor(int replicas);
  void search_layouts();
  void search_eager_layouts();
  /// Returns its place among the trials.
  size_t try_eager(const Layout& layout);
  void search_eager_mesh(Layout layout);
  std::optional<Alternative> in_bf16() const;
  double evaluation_seconds(const Cluster& cluster) const;
  Forecast forecast_on(const Cluster& cluster) const;

  Question question_;
  Cluster cluster_;
  ResolvedJob work_;
  Assumptions assumptions_;
  Plan plan_;
  std::vector<Trial> trials_;
  std::vector<OtherJob> other_jobs_;
};

}  // namespace isotrain
