#pragma once

#include <span>
#include <string>

#include "compiler/instruction_cursor.h"

namespace isotrain {

/// When a rank was busy with a run of instructions, or waited for a message to end, in seconds
/// since the step began.
struct Span {
  IssuedInstruction first;
  double begin = 0;
  double end = 0;
};

/// One rank's part of a trace.
std::string trace_events(const Plan& plan, int rank, std::span<const Span> spans);

/// A file in the Trace Event format, which Perfetto opens: a process for each rank, and a thread
/// for each stream.
std::string trace_file(const Plan& plan, const std::vector<std::string>& parts, const char* origin);

}  // namespace isotrain
