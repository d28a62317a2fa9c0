#include <algorithm>
#include <set>

#include "base/text.h"
#include "io/log_figures.h"
#include "tools/report/sections.h"
#include "workload/logged_run.h"

namespace isotrain {
namespace {

constexpr int kMostFindings = 12;
constexpr size_t kMostSettings = 8;

enum class Standing : uint8_t { Failed, Unfinished, Different, Close, Identical, Reference };

struct Words {
  const char* name;
  const char* tone;
};
constexpr std::array<Words, 6> kStandings{{{"failed", "bad"},
                                           {"unfinished", "unsure"},
                                           {"different", "bad"},
                                           {"close", "good"},
                                           {"identical", "good"},
                                           {"reference", "plain"}}};

Standing standing_of(const Entry& run) {
  if (!run.log || !run.failure.empty()) return Standing::Failed;
  if (!is_complete(*run.log)) return Standing::Unfinished;
  if (!run.reference) return Standing::Reference;
  if (run.comparison.identical) return Standing::Identical;
  return run.comparison.close ? Standing::Close : Standing::Different;
}

std::string finding_of(const Entry& run, const std::vector<Entry>& entries) {
  if (!run.log || !run.failure.empty()) return run.failure;
  if (!is_complete(*run.log)) {
    const std::string planned =
        run.log->is_recorded() ? "" : fmt::format("{} of ", run.log->steps());
    return fmt::format("it has not ended, after {}{}, and is compared with nothing", planned,
                       counted(run.log->planned_steps, "step"));
  }
  const std::string& account = run.comparison.account;
  if (!run.reference) return account;
  if (run.comparison.identical && account.find(';') == std::string::npos) return "";
  return fmt::format("against {}, {}{}", entries[*run.reference].name,
                     run.comparison.identical ? "identical in " : "", account);
}

class Counts {
 public:
  void add(const Entry& run) {
    ++counts_.at(static_cast<size_t>(standing_of(run)));
    ++runs_;
    if (run.reference) compared_jobs_.insert(*run.reference);
    if (run.comparison.identical) extents_.insert(split(run.comparison.account, ';').at(0));
  }

  int runs() const { return runs_; }

  /// The tone and the words. The worst news leads.
  std::pair<const char*, std::string> headline() const {
    const int jobs = of(Standing::Reference);
    if (of(Standing::Failed) > 0)
      return {"bad", fmt::format("{} of {} failed", of(Standing::Failed), counted(runs_, "run"))};
    if (const int count = of(Standing::Different); count > 0) {
      return {"bad", fmt::format("{} of {} runs {} from the reference", count, runs_,
                                 count == 1 ? "differs" : "differ")};
    }
    if (const int count = of(Standing::Unfinished); count > 0) {
      return {"unsure", fmt::format("{} of {} {} not finished", count, counted(runs_, "run"),
                                    count == 1 ? "has" : "have")};
    }
    if (runs_ == 1) return {"plain", "One run, with no other to compare it with"};
    if (jobs == runs_)
      return {"plain", fmt::format("{} runs of different jobs, so no bits are compared", runs_)};
    const char* result = of(Standing::Close) > 0 ? "agree within --rtol, but not bit for bit"
                                                 : "are identical, bit for bit";
    if (jobs == 1) return {"good", fmt::format("All {} runs {}", runs_, result)};
    if (jobs == count_of(compared_jobs_))
      return {"good", fmt::format("In each of {} jobs, all runs {}", jobs, result)};
    return {"good", fmt::format("Runs of the same job {}", result)};
  }

  Html extent() const {
    if (extents_.size() != 1 || of(Standing::Identical) + 1 != runs_) return {};
    return markup("<p>Inputs, losses, gradients and weights were compared in {}.</p>",
                  *extents_.begin());
  }

 private:
  int of(Standing standing) const { return counts_.at(static_cast<size_t>(standing)); }

  std::array<int, kStandings.size()> counts_{};
  int runs_ = 0;
  std::set<size_t> compared_jobs_;
  std::set<std::string> extents_;
};

Html prediction_banner(const std::vector<Entry>& entries) {
  Html banners;
  for (const Entry& entry : entries) {
    if (!entry.prediction) continue;
    const PredictionSummary::Candidate& chosen = entry.prediction->chosen;
    banners += markup(
        "<div class=\"verdict {}\"><h2>{}: {:.0f} images/s, predicted</h2><p>A step takes {} on "
        "{}. It needs {} of a device's {}, and {}.</p></div>\n",
        chosen.fits ? "plain" : "bad", entry.name, chosen.images_per_second,
        format_seconds(chosen.step_seconds), counted(entry.prediction->ranks, "rank"),
        format_bytes(chosen.peak_bytes), format_bytes(entry.prediction->memory_bytes),
        chosen.fits ? "fits" : "does not fit");
  }
  return banners;
}

Html gauge(const Entry& run, double value, double most, const std::string& text) {
  return markup(R"(<span class="gauge">{}<span>{}</span></span>)",
                bar({{run.colour, value / most}}), text);
}

std::vector<Html> figures_of(const Entry& run, const Log& log, double fastest, int64_t fullest) {
  const bool trained = log.steps() > 0;
  const bool evaluated = log.evaluations() > 0;
  const bool ended = !log.memory.planned_bytes.empty();
  const Html none = "-";
  return {ended ? std::to_string(log.memory.planned_bytes.size()) : none,
          trained ? markup("{:.9g}", log.train.loss.back()) : none,
          evaluated ? markup("{:.2f}%", 100 * test_accuracy(log)) : none,
          trained ? markup("<code>{}</code>", format_digest(log.train.digest.back())) : none,
          trained ? format_seconds(median_step_seconds(log)) : none,
          trained ? gauge(run, images_per_second(log), fastest,
                          fmt::format("{:.1f}", images_per_second(log)))
                  : none,
          ended ? gauge(run, static_cast<double>(peak_bytes(log)), static_cast<double>(fullest),
                        format_bytes(peak_bytes(log)))
                : none};
}

/// Each distinct value once, under the name of the first entry that has it.
Html settings_of(const char* noun, const std::vector<std::pair<std::string, std::string>>& named) {
  std::set<std::string> seen;
  Html all;
  for (const auto& [name, json] : named) {
    if (seen.size() == kMostSettings || !seen.insert(json).second) continue;
    Html items;
    for (const auto& [key, value] : fields_of(json))
      items += markup("<div><dt>{}</dt><dd>{}</dd></div>", key, value);
    all += markup("<details><summary>The {} of {}</summary><dl>{}</dl></details>\n", noun, name,
                  items);
  }
  return all;
}

}  // namespace

Html label_of(const Entry& entry) {
  return markup(R"(<span class="name" title="{}">{}<span>{}</span></span>)", entry.source.string(),
                swatch(entry.colour), entry.name);
}

Html verdict_banner(const std::vector<Entry>& entries) {
  Counts counts;
  std::vector<std::pair<Standing, Html>> findings;
  for (const Entry& run : entries) {
    if (!run.is_run()) continue;
    counts.add(run);
    if (const std::string finding = finding_of(run, entries); !finding.empty())
      findings.emplace_back(standing_of(run), markup("<p><b>{}</b>: {}.</p>", run.name, finding));
  }
  if (counts.runs() == 0) return prediction_banner(entries);
  std::ranges::stable_sort(findings, {}, &std::pair<Standing, Html>::first);
  Html lines = counts.extent();
  for (int i = 0; i < std::min(count_of(findings), kMostFindings); ++i) lines += findings[i].second;
  if (count_of(findings) > kMostFindings)
    lines += markup("<p>And {} more.</p>", count_of(findings) - kMostFindings);
  const auto [tone, words] = counts.headline();
  return markup("<div class=\"verdict {}\"><h2>{}</h2>{}</div>\n", tone, words, lines);
}

Html runs_section(const std::vector<Entry>& entries) {
  double fastest = 0;
  int64_t fullest = 0;
  for (const Entry& run : entries) {
    if (!run.log) continue;
    fastest = std::max(fastest, images_per_second(*run.log));
    fullest = std::max(fullest, peak_bytes(*run.log));
  }
  std::vector<std::vector<Html>> rows{{"run", "ranks", "last loss", "test accuracy", "weights",
                                       "median step", "images/s", "peak memory", "result"}};
  for (const Entry& run : entries) {
    if (!run.is_run()) continue;
    std::vector<Html> row =
        run.log ? figures_of(run, *run.log, fastest, fullest) : std::vector<Html>(7, "-");
    row.insert(row.begin(), label_of(run));
    if (const std::string layout = run.log ? field_of(run.log->layout, "layout") : run.name;
        layout != run.name)
      row[0] += markup("<small class=\"aside\">{}</small>", layout);
    const Words& words = kStandings.at(static_cast<size_t>(standing_of(run)));
    row.push_back(markup(R"(<span class="badge {}" title="{}">{}</span>)", words.tone,
                         finding_of(run, entries), words.name));
    rows.push_back(std::move(row));
  }
  return section("layouts", "Layouts",
                 "Weights are a digest of all of them after the last step. Memory is measured, on "
                 "the fullest rank.",
                 rows.size() > 1 ? table(rows, "lrrrlrrrl") : Html());
}

Html settings_section(const std::vector<Entry>& entries) {
  std::vector<std::pair<std::string, std::string>> jobs, environments;
  for (const Entry& entry : entries) {
    if (entry.log) {
      jobs.emplace_back(entry.name, entry.log->job);
      environments.emplace_back(entry.name, entry.log->environment);
    } else if (entry.prediction) {
      jobs.emplace_back(entry.name, entry.prediction->job);
    }
  }
  Html body = settings_of("job", jobs);
  body += settings_of("environment", environments);
  return section("settings", "Settings", "The job and the environment decide the result.", body);
}

}  // namespace isotrain
