#include "compiler/trace.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <set>

#include "compiler/print.h"
#include "config/cli/json_text.h"
#include "config/cli/option.h"

namespace isotrain {

using Json = nlohmann::ordered_json;

std::string trace_events(const Plan& plan, int rank, std::span<const Span> spans) {
  const std::string process =
      fmt::format("rank {}: {}", rank, to_string(plan.mesh().coordinates(rank)));
  std::string text = json_text(
      Json{{"ph", "M"}, {"name", "process_name"}, {"pid", rank}, {"args", {{"name", process}}}});
  const auto add = [&](const Json& event) { text += ",\n" + json_text(event); };
  std::set<int64_t> tracks;
  for (const Span& span : spans) {
    const Instruction& instruction = span.first.instruction();
    const StreamId stream = instruction.route.stream;
    // Perfetto takes thread numbers to be unique among all processes.
    const int64_t number =
        (int64_t{rank} * kStreams + static_cast<int>(stream)) * plan.threads() + instruction.thread;
    if (tracks.insert(number).second) {
      const std::string name =
          fmt::format("{}{}", to_string(stream),
                      instruction.thread > 0 ? fmt::format(" {}", instruction.thread) : "");
      add({{"ph", "M"},
           {"name", "thread_name"},
           {"pid", rank},
           {"tid", number},
           {"args", {{"name", name}}}});
    }
    // Whole nanoseconds, so that neighbours never seem to overlap.
    const double begin = std::round(span.begin * 1e9);
    add({{"ph", "X"},
         {"name", to_unicode(name_of(plan, instruction))},
         {"cat", span.first.function->name},
         {"pid", rank},
         {"tid", number},
         {"ts", begin / 1e3},
         {"dur", (std::round(span.end * 1e9) - begin) / 1e3},
         {"args",
          {{"block", instruction.block},
           {"microbatch", span.first.call->microbatch},
           {"call", span.first.call_index},
           {"instruction", span.first.index}}}});
  }
  return text;
}

std::string trace_file(const Plan& plan, const std::vector<std::string>& parts,
                       const char* origin) {
  std::string text = json_text(
      Json{{"displayTimeUnit", "ms"},
           {"otherData", {{"origin", origin}, {"layout", to_unicode(to_string(plan.layout))}}},
           {"traceEvents", Json::array()}});
  // The ranks' events are text already, and may be millions.
  return text.insert(text.rfind(']'), '\n' + join(parts, ",\n") + '\n') + '\n';
}

}  // namespace isotrain
