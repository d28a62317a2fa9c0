#pragma once

#include <cudnn_frontend.h>

#include "backend/cuda/libraries.h"
#include "base/errors.h"
#include "base/pattern.h"
#include "base/text.h"

// Only cudnn_graphs.cpp includes this, since the frontend takes half a minute to compile.

namespace isotrain::cuda {

namespace fe = cudnn_frontend;

/// What an engine must be, beside deterministic.
struct EngineDemands {
  std::vector<fe::NumericalNote_t> barred;
  std::string barred_engine;  ///< its name without the knobs
  bool prefers_tensor_cores = false;
  int64_t workspace_bytes = 0;
  int place = 0;  ///< as in `EngineRequest`
  /// Whether the graph, which now runs with the engine of this name, gives the right result.
  std::function<bool(const std::string&)> is_right;
};

/// A cuDNN graph that chooses its engine. An engine is passed over only for what follows from the
/// graph and the kind of GPU. Anything else, such as a missing library or a lack of memory, could
/// strike one rank alone and give it other bits, so that ends the run.
class EngineGraph final : public fe::graph::Graph {
 public:
  /// `subject` names the kernel in messages.
  explicit EngineGraph(std::string subject) : subject_(std::move(subject)) {}

  /// Takes an engine of the first heuristic that can meet the demands. Returns false if there is
  /// none.
  bool choose(cudnnHandle_t handle, const EngineDemands& demands) {
    if (!supported(validate()) || !supported(build_operation_graph(handle))) return false;
    has_form_ = true;
    for (const bool only_tensor_cores : {true, false}) {
      if (only_tensor_cores && !demands.prefers_tensor_cores) continue;
      for (const fe::HeurMode_t mode : {fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}) {
        if (!ask_heuristic(mode)) continue;
        std::vector<int64_t> fitting;
        for (chosen_ = 0;
             chosen_ < get_execution_plan_count() && count_of(fitting) <= demands.place;
             ++chosen_) {
          if (builds(demands, only_tensor_cores)) fitting.push_back(chosen_);
        }
        if (fitting.empty()) continue;
        chosen_ = fitting.back();
        return true;
      }
    }
    return false;
  }

  /// Whether the frontend knows cuDNN to take graphs of this form and these sizes.
  bool has_supported_form() const { return has_form_; }
  const std::string& subject() const { return subject_; }
  /// The last reason to do without an engine.
  const std::string& objection() const { return objection_; }

  /// The engine's number and its knobs.
  std::string engine_name() const {
    std::string name;
    if (fe::error_t status = get_plan_name_at_index(chosen_, name); status.is_bad())
      give_up(status.get_message());
    return name;
  }

  void run(cudnnHandle_t handle, std::unordered_map<int64_t, void*>& addresses,
           void* workspace) const {
    fe::error_t status = execute_plan_at_index(handle, addresses, workspace, chosen_);
    if (status.is_bad()) fail("cuDNN failed to run {}: {}", subject_, one_line(status.err_msg));
  }

  [[noreturn]] void give_up(const std::string& message) const {
    fail(
        "cuDNN failed to prepare {}: {}; check that the GPU has memory to spare, and that the "
        "driver, NVRTC and all of cuDNN's libraries can be loaded",
        subject_, one_line(message));
  }

 private:
  static std::string one_line(const std::string& text) { return join(split(text, '\n'), " "); }

  void explain(const std::string& finding) const {
    if (explains_engines()) fmt::print(stderr, "cuDNN, {}: {}\n", subject_, finding);
  }

  bool object(const std::string& reason) {
    objection_ = one_line(reason);
    explain(objection_);
    return false;
  }

  /// The frontend hands on cuDNN's status only as the last one that its message names. Some of the
  /// NOT_SUPPORTED family are about the installation.
  static bool blames_the_graph(const std::string& message) {
    static const Pattern kOfTheGraph(
        "CUDNN_STATUS_NOT_SUPPORTED(_GRAPH_PATTERN|_SHAPE|_DATA_TYPE|_LAYOUT|_ARCH_MISMATCH|"
        "_SHARED_MEMORY_INSUFFICIENT|_PADDING|_BAD_LAUNCH_PARAM)?\\s*");
    const size_t start = message.rfind("CUDNN_STATUS_");
    return start != std::string::npos && !kOfTheGraph.match(message.substr(start)).empty();
  }

  bool supported(const fe::error_t& status) {
    if (status.is_good()) return true;
    if (status.code != fe::error_code_t::GRAPH_NOT_SUPPORTED && !blames_the_graph(status.err_msg))
      give_up(status.err_msg);
    return object(status.err_msg);
  }

  /// Replaces the candidates. Returns whether there are any.
  bool ask_heuristic(fe::HeurMode_t mode) {
    plans = {};
    const fe::error_t status = create_execution_plans({mode});
    if (status.code != fe::error_code_t::HEURISTIC_QUERY_FAILED) return supported(status);
    // The frontend reports any failure as an empty list, so only asking again shows its status.
    fe::EngineConfigList configs;
    const cudnnStatus_t cause =
        fe::get_heuristics_list({mode}, *operation_graph, fe::allowAllConfig, configs, false,
                                context.get_target_sm_count())
            .at(0);
    if (cause != CUDNN_STATUS_SUCCESS)
      return supported({status.code, status.err_msg + " " + cudnnGetErrorString(cause)});
    if (!configs.empty()) give_up(status.err_msg);
    return object("its heuristics offer no engine");
  }

  bool builds(const EngineDemands& demands, bool only_tensor_cores) {
    const auto has = [&](fe::NumericalNote_t note) {
      return std::ranges::count(plans.numeric_notes.at(chosen_), note) > 0;
    };
    const auto pass_over = [&](const std::string& reason) {
      return object(fmt::format("{} {}", engine_name(), reason));
    };
    if (has(fe::NumericalNote_t::NONDETERMINISTIC)) return pass_over("is not deterministic");
    if (std::ranges::any_of(demands.barred, has) ||
        split(engine_name(), '_')[0] == demands.barred_engine)
      return pass_over("is not precise enough");
    if (only_tensor_cores && !has(fe::NumericalNote_t::TENSOR_CORE))
      return pass_over("has no tensor cores");
    // It would choose an algorithm there that neither our demands nor the digest of engines cover.
    if (std::ranges::count(plans.behavior_notes.at(chosen_),
                           fe::BehaviorNote_t::CUBLASLT_DEPENDENCY) > 0)
      return pass_over("depends on cuBLASLt");
    int64_t needed = 0;
    if (!supported(build_plan_at_index(chosen_)) ||
        !supported(get_workspace_size_plan_at_index(chosen_, needed)))
      return false;
    const std::string room = fmt::format("needs {} of {} bytes", needed, demands.workspace_bytes);
    if (needed > demands.workspace_bytes) return pass_over(room);
    if (!demands.is_right(engine_name())) return pass_over("gives a wrong result");
    explain(fmt::format("takes {}, which {}", engine_name(), room));
    return true;
  }

  std::string subject_;
  std::string objection_;
  bool has_form_ = false;
  int64_t chosen_ = 0;
};

}  // namespace isotrain::cuda
