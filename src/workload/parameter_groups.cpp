#include "workload/parameter_groups.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "base/errors.h"
#include "base/spelling.h"
#include "base/text.h"
#include "base/text_file.h"
#include "compiler/placement.h"
#include "ir/optim/update_rule.h"
#include "workload/resolved_job.h"

namespace isotrain {

namespace {

/// Finds parameters by the names that they are exported under.
class NameMatcher {
 public:
  NameMatcher(const Network& network, const ModelSpec* model) : parameters_(network.parameters) {
    for (const Parameter& parameter : parameters_) {
      names_.push_back(model != nullptr
                           ? model->architecture->tensor_names(parameter.name, model->naming())
                           : std::vector{parameter.name});
    }
  }

  /// The own names of the weights that any of a flag's globs matches.
  std::set<std::string> weights(const char* flag, const std::vector<std::string>& globs) const {
    std::set<std::string> matched;
    std::vector<bool> used(globs.size());
    for (size_t i = 0; i < parameters_.size() && !globs.empty(); ++i) {
      if (parameters_[i].statistic) continue;
      size_t parts = 0;
      for (const std::string& name : names_[i]) {
        bool any = false;
        for (size_t glob = 0; glob < globs.size(); ++glob) {
          if (matches(globs[glob], name)) any = used[glob] = true;
        }
        parts += any ? 1 : 0;
      }
      if (parts == 0) continue;
      if (parts < names_[i].size())
        refuse("{} matches only some of {}, which are one tensor here; match all of them or none",
               flag, join(names_[i], ", "));
      matched.insert(parameters_[i].name);
    }
    if (const auto unused = std::ranges::find(used, false); unused != used.end())
      refuse_unused(flag, globs[unused - used.begin()]);
    return matched;
  }

 private:
  static bool matches(const std::string& glob, const std::string& name) {
    return ::fnmatch(glob.c_str(), name.c_str(), 0) == 0;
  }

  [[noreturn]] void refuse_unused(const char* flag, const std::string& glob) const {
    std::vector<std::string> all;
    for (const std::vector<std::string>& parts : names_)
      all.insert(all.end(), parts.begin(), parts.end());
    const auto matches_any = [&](const std::string& pattern) {
      return std::ranges::any_of(all,
                                 [&](const std::string& name) { return matches(pattern, name); });
    };
    if (matches_any(glob)) {
      refuse(
          "{} '{}' matches only running statistics, which follow their BatchNorm; match its weight "
          "and bias",
          flag, excerpt(glob));
    }
    std::string hint = did_you_mean(glob, all);
    for (const std::string& wider : {"*." + glob + ".*", "*." + glob, glob + ".*"}) {
      if (matches_any(wider)) hint = fmt::format(" (did you mean '{}'?)", wider);
    }
    refuse("{} '{}' matches no weight{}; the names go from {} to {}", flag, excerpt(glob), hint,
           all.front(), all.back());
  }

  const std::vector<Parameter>& parameters_;
  std::vector<std::vector<std::string>> names_;
};

void decay_rate_by_layer(Network& network, double factor, const ModelSpec* model) {
  std::vector<int> layers;
  for (const std::set<int>& users : users_of(network)) {
    const std::string& name = network.parameters[layers.size()].name;
    layers.push_back(model != nullptr ? model->architecture->layer_of(name, *users.begin())
                                      : *users.begin());
  }
  // Only layers with weights count.
  const std::set<int> distinct(layers.begin(), layers.end());
  std::map<int, double> factors;
  double product = 1;
  for (const int layer : std::views::reverse(distinct))
    factors[layer] = std::exchange(product, product * factor);
  for (size_t i = 0; i < layers.size(); ++i)
    network.parameters[i].group.rate_factor = factors[layers[i]];
}

}  // namespace

Network build_with_groups(const Job& job, const std::function<Network(const GraphOptions&)>& build,
                          const ModelSpec* model) {
  GraphOptions options = graph_options(job);
  Network network = build(options);
  const NameMatcher names(network, model);
  const std::set<std::string> spared = names.weights("--no-decay", job.no_decay);
  options.frozen = names.weights("--freeze", job.freeze);
  if (!options.frozen.empty()) {  // the names were not known before
    network = build(options);
    if (network.trained_weights() == 0)
      refuse(
          "--freeze matches every weight; leave some to train, or evaluate with --steps 0 and no "
          "--freeze");
  }

  const bool spares_vectors = UpdateRule::of(job).spares_norms_and_biases;
  for (Parameter& parameter : network.parameters)
    parameter.group.decays =
        !spared.contains(parameter.name) && (!spares_vectors || parameter.dims.size() > 1);
  if (job.layer_decay) decay_rate_by_layer(network, *job.layer_decay, model);
  return network;
}

}  // namespace isotrain
