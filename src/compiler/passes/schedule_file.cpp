#include <algorithm>
#include <optional>
#include <set>

#include "base/errors.h"
#include "base/pattern.h"
#include "base/text.h"
#include "base/text_file.h"
#include "compiler/schedule.h"
#include "compiler/timeline.h"

namespace isotrain {

namespace {

using Pass = PipelineAction::Pass;

constexpr size_t kLongestCell = 64;
constexpr int64_t kMostCells = 1 << 22;

/// Nothing for one of PyTorch's transfers, which the passes derive themselves, or for the word
/// after a pair such as (0F7;7B3)OVERLAP_F_B, whose two actions are cells of their own.
std::optional<PipelineAction> parse_cell(std::string_view text, int stage) {
  static const Pattern kTurn(R"((\d{1,6})([fbiw])(\d{1,6}))");
  static const Pattern kTransfer(
      R"(\d+((send|recv)_[fb]\d+|unshard|reshard|reduce_grad)|overlap_f_b)");
  const std::string cell = text.size() > kLongestCell ? "" : to_lower(text);
  if (const Pattern::Groups parts = kTurn.match(cell); !parts.empty()) {
    const size_t pass = to_lower(kPassLetters).find(parts[2]);
    return PipelineAction{static_cast<Pass>(pass), std::stoi(parts[1]), std::stoi(parts[3])};
  }
  if (!kTransfer.match(cell).empty()) return std::nullopt;
  refuse(
      "rank {} has '{}'; write an action as a chunk, one of F, B, I and W, and a microbatch, such "
      "as 0F3",
      stage, excerpt(text));
}

/// The filled cells of each row that has any. Spreadsheets separate them in several ways, may quote
/// them, and may name their separator in the first line. A comment starts with #.
std::vector<std::vector<std::string>> cells_of(const std::string& text) {
  constexpr std::string_view kBetween = ",;\t \"()";
  std::vector<std::vector<std::string>> rows;
  int64_t cells = 0;
  for (std::string_view unread = text; !unread.empty();) {
    std::string_view line = unread.substr(0, unread.find('\n'));
    unread.remove_prefix(std::min(line.size() + 1, unread.size()));
    line = line.substr(0, line.find('#'));
    std::vector<std::string> row;
    for (size_t end = 0, begin = 0;
         (begin = line.find_first_not_of(kBetween, end)) < line.size();) {
      if (++cells > kMostCells)
        refuse("it has over {} actions; use fewer microbatches", kMostCells);
      end = line.find_first_of(kBetween, begin);
      row.emplace_back(line.substr(begin, end - begin));
    }
    if (!row.empty() && row[0] != "sep=") rows.push_back(std::move(row));
  }
  return rows;
}

Schedule parse_rows(const std::string& text) {
  Schedule schedule;
  for (const std::vector<std::string>& row : cells_of(text)) {
    const int stage = count_of(schedule.orders);
    std::vector<PipelineAction>& order = schedule.orders.emplace_back();
    for (const std::string& cell : row) {
      const std::optional<PipelineAction> action = parse_cell(cell, stage);
      if (!action) continue;
      order.push_back(*action);
      schedule.microbatches = std::max(schedule.microbatches, action->microbatch + 1);
      if (action->chunk >= count_of(schedule.stage_of_chunk))
        schedule.stage_of_chunk.resize(action->chunk + 1, -1);
      int& holder = schedule.stage_of_chunk[action->chunk];
      if (holder >= 0 && holder != stage) {
        refuse("rank {} has {}, but chunk {} is on rank {}; keep a chunk on one rank", stage,
               to_string(*action), action->chunk, holder);
      }
      holder = stage;
    }
    if (order.empty()) refuse("rank {} has no action; give each rank a chunk", stage);
  }
  return schedule;
}

/// Each action at most once, and either B or its two halves.
std::set<PipelineAction> distinct_actions(const Schedule& schedule) {
  std::set<PipelineAction> actions;
  for (int stage = 0; stage < count_of(schedule.orders); ++stage) {
    for (const PipelineAction& action : schedule.orders[stage]) {
      const auto has = [&](Pass pass) {
        return actions.contains({pass, action.chunk, action.microbatch});
      };
      const bool repeats = !actions.insert(action).second;
      if (repeats ||
          (has(Pass::Backward) && (has(Pass::InputGradient) || has(Pass::WeightGradient)))) {
        refuse(
            "rank {} would compute twice at {}; give each chunk and microbatch one F, and one B or "
            "else one I and one W",
            stage, to_string(action));
      }
    }
  }
  return actions;
}

void require_complete(const Schedule& schedule, const std::set<PipelineAction>& actions) {
  for (int chunk = 0; chunk < count_of(schedule.stage_of_chunk); ++chunk) {
    for (int microbatch = 0; microbatch < schedule.microbatches; ++microbatch) {
      const bool halved = actions.contains({Pass::InputGradient, chunk, microbatch});
      for (const Pass pass : {Pass::Forward, halved ? Pass::WeightGradient : Pass::Backward}) {
        if (actions.contains({pass, chunk, microbatch})) continue;
        refuse("rank {} lacks {}; add it", schedule.stage_of_chunk[chunk],
               to_string(PipelineAction{pass, chunk, microbatch}));
      }
    }
  }
}

void require_fit(const Schedule& schedule, const Layout& layout) {
  const int stages = count_of(schedule.orders);
  if (stages != layout.pp) {
    refuse("it has {}, and --pp is {}; give a row for each pipeline rank", counted(stages, "row"),
           layout.pp);
  }
  if (layout.microbatches.value_or(schedule.microbatches) != schedule.microbatches) {
    refuse("it has {}; leave --microbatches out", counted(schedule.microbatches, "microbatch"));
  }
  if (layout.chunks && int64_t{*layout.chunks} * stages != count_of(schedule.stage_of_chunk)) {
    refuse("it has {} in all; leave --chunks out",
           counted(count_of(schedule.stage_of_chunk), "chunk"));
  }
}

}  // namespace

Schedule read_schedule(const Layout& layout) {
  const std::string text = read_text_file(layout.schedule.file);
  try {
    Schedule schedule = parse_rows(text);
    require_fit(schedule, layout);
    const std::set<PipelineAction> actions = distinct_actions(schedule);
    order_transfers(schedule);  // refuses one that gets stuck
    require_complete(schedule, actions);
    return schedule;
  } catch (const InputError& error) {
    refuse("the schedule {}: {}", layout.schedule.file, error.what());
  }
}

}  // namespace isotrain
