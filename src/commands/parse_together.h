#pragma once

#include "comm/agreement.h"
#include "config/cli/command_line.h"

namespace isotrain {

/// Parses the command line in every process. Returns nothing if it asked only for the help or the
/// version, which the root has then printed.
inline std::optional<Invocation> parse_together(Transport& transport, const Command& command,
                                                std::span<char* const> argv) {
  Invocation invocation;
  together(transport, [&] { invocation = parse_command_line(command, argv); });
  require_same(transport, "request", fmt::format(R"({{"help":{}}})", !invocation.reply.empty()));
  if (invocation.reply.empty()) return invocation;
  if (transport.is_root()) fmt::print("{}", invocation.reply);
  return std::nullopt;
}

}  // namespace isotrain
