#include "compiler/trace.h"

#include <cmath>
#include <set>

#include "compiler/print.h"
#include "config/cli/option.h"

namespace isotrain {

std::string trace_events(const Plan& plan, int rank, std::span<const Span> spans) {
  std::string text = fmt::format(
      R"({{"ph":"M","name":"process_name","pid":{0},"args":{{"name":"rank {0}: {1}"}}}})", rank,
      to_string(plan.mesh().coordinates(rank)));
  std::set<int64_t> tracks;
  for (const Span& span : spans) {
    const Instruction& instruction = span.first.instruction();
    const StreamId stream = instruction.route.stream;
    // Perfetto takes thread numbers to be unique among all processes.
    const int64_t number =
        (int64_t{rank} * kStreams + static_cast<int>(stream)) * plan.threads() + instruction.thread;
    const std::string track = fmt::format(R"("pid":{},"tid":{})", rank, number);
    if (tracks.insert(number).second) {
      text +=
          ",\n" + fmt::format(R"({{"ph":"M","name":"thread_name",{},"args":{{"name":"{}{}"}}}})",
                              track, to_string(stream),
                              instruction.thread > 0 ? fmt::format(" {}", instruction.thread) : "");
    }
    // Whole nanoseconds, so that neighbours never seem to overlap.
    const double begin = std::round(span.begin * 1e9);
    text += ",\n" +
            fmt::format(R"({{"ph":"X","name":{},"cat":"{}",{},"ts":{:.3f},"dur":{:.3f},)"
                        R"("args":{{"block":{},"microbatch":{},"call":{},"instruction":{}}}}})",
                        json_string(name_of(plan, instruction)), span.first.function->name, track,
                        begin / 1e3, (std::round(span.end * 1e9) - begin) / 1e3, instruction.block,
                        span.first.call->microbatch, span.first.call_index, span.first.index);
  }
  return text;
}

std::string trace_file(const Plan& plan, const std::vector<std::string>& parts,
                       const char* origin) {
  return fmt::format(
      R"({{"displayTimeUnit":"ms","otherData":{{"origin":"{}","layout":{}}},"traceEvents":[)"
      "\n{}\n]}}\n",
      origin, json_string(to_string(plan.layout)), join(parts, ",\n"));
}

}  // namespace isotrain
