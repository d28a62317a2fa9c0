#include "compiler/schedule.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"

namespace isotrain {

namespace {

using Kind = PipelineSchedule::Kind;
using Pass = PipelineAction::Pass;

std::vector<int> chunks_on(const std::vector<int>& stage_of_chunk, int stage) {
  std::vector<int> chunks;
  for (int chunk = 0; chunk < count_of(stage_of_chunk); ++chunk) {
    if (stage_of_chunk[chunk] == stage) chunks.push_back(chunk);
  }
  return chunks;
}

/// Takes each group of microbatches through all of `chunks` before the next.
std::vector<PipelineAction> sweep(Pass pass, const std::vector<int>& chunks, int microbatches,
                                  int groups) {
  std::vector<PipelineAction> actions;
  for (int group = 0; group < groups; ++group) {
    const Range members = even_share(microbatches, groups, group);
    for (const int chunk : chunks) {
      for (int i = members.begin; i < members.end; ++i) actions.push_back({pass, chunk, i});
    }
  }
  return actions;
}

/// Runs `lead` forward actions, and from then on a backward action after each forward one.
std::vector<PipelineAction> with_lead(int lead, const std::vector<PipelineAction>& forward,
                                      const std::vector<PipelineAction>& backward) {
  std::vector<PipelineAction> order;
  lead = std::min(lead, count_of(forward));
  for (int next = 0; next < count_of(forward) + lead; ++next) {
    if (next < count_of(forward)) order.push_back(forward[next]);
    if (next >= lead) order.push_back(backward[next - lead]);
  }
  return order;
}

/// Splits each backward action, and puts its second half off by `delay` of them, so that those
/// halves fill the bubble at the end (ZB-H1 of Qi et al., 2024).
std::vector<PipelineAction> defer_weight_gradients(const std::vector<PipelineAction>& order,
                                                   int delay) {
  std::vector<PipelineAction> result;
  std::vector<PipelineAction> deferred;
  int done = 0;
  for (const PipelineAction& action : order) {
    result.push_back(action);
    if (action.pass == Pass::Forward) continue;
    result.back().pass = Pass::InputGradient;
    deferred.push_back({Pass::WeightGradient, action.chunk, action.microbatch});
    if (count_of(deferred) > delay) result.push_back(deferred[done++]);
  }
  result.insert(result.end(), deferred.begin() + done, deferred.end());
  return result;
}

std::vector<PipelineAction> stage_order(Kind kind, std::vector<int> chunks, int stage, int stages,
                                        int microbatches) {
  // A group must be long enough to keep all stages busy until it comes round again.
  const int groups = kind == Kind::GPipe ? 1 : std::max(microbatches / stages, 1);
  const std::vector<PipelineAction> forward = sweep(Pass::Forward, chunks, microbatches, groups);
  std::ranges::reverse(chunks);
  const std::vector<PipelineAction> backward = sweep(Pass::Backward, chunks, microbatches, groups);

  int lead = stages - 1 - stage;
  if (chunks.size() > 1) {  // Narayanan et al., 2021
    lead = 2 * lead + (count_of(chunks) - 1) * even_share(microbatches, groups, 0).size();
  }
  const std::vector<PipelineAction> order =
      with_lead(kind == Kind::GPipe ? count_of(forward) : lead, forward, backward);
  return kind == Kind::ZeroBubble ? defer_weight_gradients(order, stage) : order;
}

}  // namespace

std::vector<int> stages_of_chunks(const Layout& layout) {
  const bool turns = layout.schedule.is_v_shaped();
  const int each =
      layout.chunks.value_or(turns || layout.schedule.kind == Kind::Interleaved ? 2 : 1);
  if (turns && each != 2)
    refuse("a V-shaped schedule has two chunks on each stage; leave --chunks out");
  if (int64_t{each} * layout.pp > kMostRanks)
    refuse("--pp x --chunks is over {}; lower them", kMostRanks);
  std::vector<int> stages(static_cast<size_t>(each) * layout.pp);
  for (int chunk = 0; chunk < count_of(stages); ++chunk) stages[chunk] = chunk % layout.pp;
  if (turns) std::reverse(stages.begin() + layout.pp, stages.end());
  return stages;
}

Schedule built_in_schedule(Kind kind, const std::vector<int>& stage_of_chunk, int microbatches) {
  Schedule schedule{microbatches, stage_of_chunk, {}};
  const int stages = std::ranges::max(stage_of_chunk) + 1;
  for (int stage = 0; stage < stages; ++stage) {
    schedule.orders.push_back(
        PipelineSchedule{kind}.is_v_shaped()
            ? v_shaped_order(kind, stage, stages, microbatches)
            : stage_order(kind, chunks_on(stage_of_chunk, stage), stage, stages, microbatches));
  }
  return schedule;
}

Schedule evaluation_schedule(const std::vector<int>& stage_of_chunk, int microbatches) {
  Schedule schedule{microbatches, stage_of_chunk, {}};
  for (int stage = 0; stage <= std::ranges::max(stage_of_chunk); ++stage) {
    std::vector<PipelineAction> order =
        sweep(Pass::Forward, chunks_on(stage_of_chunk, stage), microbatches, 1);
    std::ranges::sort(order, {}, [](const PipelineAction& action) {
      return std::pair(action.chunk + action.microbatch, action.chunk);
    });
    schedule.orders.push_back(std::move(order));
  }
  return schedule;
}

std::string to_string(const PipelineAction& action) {
  return fmt::format("{}{}{}", action.chunk, kPassLetters[static_cast<size_t>(action.pass)],
                     action.microbatch);
}

std::string to_csv(const Schedule& schedule) {
  std::string text;
  for (const std::vector<PipelineAction>& order : schedule.orders) {
    std::vector<std::string> cells;
    cells.reserve(order.size());
    for (const PipelineAction& action : order) cells.push_back(to_string(action));
    text += join(cells, ",") + '\n';
  }
  return text;
}

}  // namespace isotrain
