#include <fmt/format.h>

#include <utility>

#include "base/text.h"
#include "sim/output/report.h"

namespace isotrain {

namespace {

constexpr int kTimelineWidth = 96;
constexpr int kMostLines = 32;

char letter_of(const Task& task) {
  const IssuedInstruction& issued = task.span.first;
  const Route& route = issued.instruction().route;
  if (route.action != Action::Kernel) return '~';
  if (issued.call->microbatch < 0) return 'U';
  const char letter =
      issued.function->name.front();  // of forward, backward, input_gradient or weight_gradient
  return issued.call->microbatch % 2 == 0 ? static_cast<char>(letter - 'a' + 'A') : letter;
}

/// Each column shows what takes most of its time. Work hides the messages beside it.
std::string line_of(const std::vector<Task>& tasks, double seconds) {
  std::vector<std::map<char, double>> columns(kTimelineWidth);
  for (const Task& task : tasks) {
    const double begin = task.moves_from / seconds * kTimelineWidth;
    const double end = task.span.end / seconds * kTimelineWidth;
    for (int i = static_cast<int>(begin); i < std::min<double>(end, kTimelineWidth); ++i)
      columns[i][letter_of(task)] += std::min<double>(end, i + 1) - std::max<double>(begin, i);
  }
  std::string line;
  for (std::map<char, double>& column : columns) {
    const double moving = std::exchange(column['~'], 0);
    double idle = 1;
    for (const auto& [letter, share] : column) idle -= share;
    const char busiest =
        std::ranges::max_element(column, {}, [](const auto& entry) { return entry.second; })->first;
    const char waiting = moving > idle / 2 ? '~' : '.';
    line += idle < 0.5 ? busiest : waiting;
  }
  return line;
}

}  // namespace

std::string timeline_text(const StepSimulation& simulation) {
  const Mesh& mesh = simulation.folding.mesh;
  std::string text;
  for (int stage = 0; stage < mesh.pp; stage += static_cast<int>(ceil_div(mesh.pp, kMostLines))) {
    text += fmt::format("{:>3} |{}|\n", stage,
                        line_of(simulation.tasks[mesh.rank({.stage = stage})], simulation.seconds));
  }
  return text +
         "     F forward, B backward, I and W its halves (small for odd microbatches), U update, ~ "
         "transfer, . wait\n";
}

std::string trace_of(const Plan& plan, const StepSimulation& simulation) {
  std::vector<std::string> parts;
  for (int rank = 0; rank < count_of(simulation.tasks); ++rank) {
    std::vector<Span> spans;
    for (const Task& task : simulation.tasks[rank]) {
      if (task.parts.empty()) spans.push_back(task.span);
      spans.insert(spans.end(), task.parts.begin(), task.parts.end());
    }
    parts.push_back(trace_events(plan, plan.mesh().rank(simulation.folding.ranks[rank].at), spans));
  }
  return trace_file(plan, parts, "predicted");
}

}  // namespace isotrain
