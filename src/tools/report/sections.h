#pragma once

#include "tools/report/entries.h"

namespace isotrain {

/// As many as the style sheet has colours.
inline constexpr int kMostCurves = 10;

// The parts of the page. Each is empty if no entry has anything for it.

Html verdict_banner(const std::vector<Entry>& entries);
Html runs_section(const std::vector<Entry>& entries);
Html settings_section(const std::vector<Entry>& entries);

/// Gives a colour to the runs whose curves are drawn, first to those that have one of their own.
void assign_colours(std::vector<Entry>& entries);
Html curves_section(const std::vector<Entry>& entries);

Html summaries_section(const std::vector<Entry>& entries);
Html predictions_section(const std::vector<Entry>& entries);
Html timelines_section(const std::vector<Entry>& entries);
Html memory_section(const std::vector<Entry>& entries);
Html sweep_section(const std::vector<Entry>& entries);
Html search_section(const std::vector<Entry>& entries);

/// A run's colour and name.
Html label_of(const Entry& entry);

/// A step by its parts, where the full width stands for `seconds`.
Html time_bar(const PredictionSummary::Candidate& step, double seconds);
Html time_legend();

/// The lines that `lines_of` gives.
Html summary_table(const std::vector<std::vector<std::string>>& lines);

Html style_sheet();

}  // namespace isotrain
