#include "tools/report/page.h"

#include <algorithm>

#include "base/text.h"
#include "isotrain/version.h"
#include "tools/report/sections.h"
#include "workload/logged_run.h"

namespace isotrain {
namespace {

constexpr size_t kMostSubjects = 3;
constexpr size_t kMostNotices = 8;

/// The distinct values that `describe` gives, the first few of them.
std::string listing(const std::vector<Entry>& entries, std::string (*describe)(const Entry&)) {
  std::vector<std::string> values;
  for (const Entry& entry : entries) {
    const std::string value = describe(entry);
    if (value.empty() || std::ranges::count(values, value) > 0) continue;
    if (values.size() == kMostSubjects) return join(values, ", ") + " and others";
    values.push_back(value);
  }
  return join(values, ", ");
}

std::string job_field(const Entry& entry, std::string_view flag) {
  if (entry.log) return field_of(entry.log->job, flag);
  if (const auto found = entry.sweep.shared.find(std::string(flag));
      found != entry.sweep.shared.end())
    return found->second;
  return entry.prediction ? field_of(entry.prediction->job, flag) : "";
}

Html facts(const std::vector<Entry>& entries) {
  Html items;
  const auto add = [&](const char* name, std::string (*describe)(const Entry&)) {
    if (const std::string values = listing(entries, describe); !values.empty())
      items += markup("<span>{} <b>{}</b></span>", name, values);
  };
  add("data", [](const Entry& entry) { return job_field(entry, "data"); });
  add("batch", [](const Entry& entry) { return job_field(entry, "batch-size"); });
  add("grain", [](const Entry& entry) { return job_field(entry, "grain"); });
  add("optimizer", [](const Entry& entry) { return job_field(entry, "opt"); });
  add("precision", [](const Entry& entry) { return job_field(entry, "precision"); });
  add("price of a device-hour",
      [](const Entry& entry) { return job_field(entry, "per-device-hour"); });
  add("sums", [](const Entry& entry) { return job_field(entry, "sums"); });
  add("on", [](const Entry& entry) {
    return entry.log ? field_of(entry.log->environment, "processor") : "";
  });
  return items;
}

}  // namespace

std::string report_page(std::vector<Entry> entries, const std::string& title,
                        const std::vector<std::string>& notices) {
  assign_colours(entries);
  std::string heading = title;
  if (heading.empty())
    heading = listing(entries, [](const Entry& entry) { return job_field(entry, "model"); });
  if (heading.empty())
    heading = listing(entries, [](const Entry& entry) { return job_field(entry, "framework"); });
  if (heading.empty()) heading = "Report";

  Html body = verdict_banner(entries);
  const bool has_runs = std::ranges::any_of(entries, &Entry::is_run);
  body += sweep_section(entries);
  if (!has_runs) body += markup("{}{}", summaries_section(entries), search_section(entries));
  for (const auto part :
       {runs_section, curves_section, predictions_section, timelines_section, memory_section})
    body += part(entries);
  if (has_runs) body += markup("{}{}", summaries_section(entries), search_section(entries));
  body += settings_section(entries);
  Html footer;
  for (size_t i = 0; i < std::min(notices.size(), kMostNotices); ++i)
    footer += markup("<p>{}.</p>", notices[i]);
  return markup(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{0} - isotrain</title>
<style>{1}</style>
</head>
<body>
<header><p class="brand">isotrain report</p><h1>{0}</h1><p class="facts">{2}</p></header>
<main>
{3}</main>
<footer>{4}<p>Written by iso-report {5}.</p></footer>
</body>
</html>
)",
                heading, style_sheet(), facts(entries), body, footer, kVersion)
      .source();
}

}  // namespace isotrain
