#include "isotrain/tools.h"

#include <nlohmann/json.hpp>

#include "api/calls.h"
#include "api/definition.h"
#include "backend/cpu/borrowed_thread.h"
#include "base/stopping.h"
#include "commands/commands.h"
#include "io/run_files.h"

namespace isotrain::tools {
namespace {

void run(const char* program, const Flags& flags, const std::stop_token& stop,
         const std::function<void(Arguments)>& command) {
  const cpu::BorrowedThread thread;
  const StopScope scope(stop);
  const Words words(program, flags);
  publicly([&] {
    stop_if_asked();
    command(words.argv());
  });
  std::fflush(stdout);
}

Report report_of(Guest& guest) {
  return {std::move(guest.text), std::move(guest.json), std::move(guest.warnings)};
}

Forecast predict(Guest guest, const Flags& flags, const std::stop_token& stop) {
  run("iso-sim", flags, stop, [&](Arguments arguments) { simulate_command(arguments, &guest); });
  const nlohmann::json answer = nlohmann::json::parse(guest.json, nullptr, false);
  if (!answer.is_object()) return {report_of(guest), ""};
  return {report_of(guest), answer["layout"], answer["step_seconds"], answer["peak_bytes"],
          answer["fits"]};
}

RunLog published(const Log& log) {
  RunLog result{{},
                {},
                {},
                log.job,
                log.layout,
                log.environment,
                log.class_names,
                log.planned_steps,
                log.finished != 0};
  for_each_column(log, [&](const std::string& path, const auto& column, const auto& /*peer*/) {
    RunLog::Columns& others = path.starts_with("/eval/") ? result.eval : result.memory;
    (path.starts_with("/train/") ? result.train : others)[path.substr(path.rfind('/') + 1)] =
        column;
  });
  return result;
}

}  // namespace

Forecast simulate(const Flags& flags, const std::stop_token& stop) {
  return predict({}, flags, stop);
}

Forecast simulate(const ModelDefinition& model, const Flags& flags, const std::stop_token& stop) {
  return predict({network_maker(model)}, flags, stop);
}

RunLog train(const Flags& flags, const World& world, const std::stop_token& stop) {
  Log log;
  run("iso-train", flags, {}, [&](Arguments arguments) {
    const StopScope scope(stop);  // only now, since all ranks must stop together
    Guest guest;
    log = train_command(arguments, *WorldAccess::open(world, [] { return 1; }), &guest);
  });
  return published(log);
}

Verdict check(const Flags& flags, const std::stop_token& stop) {
  Guest guest;
  int status = 0;
  run("iso-check", flags, stop,
      [&](Arguments arguments) { status = check_command(arguments, &guest); });
  if (status == kExitFailed) fail("a run has failed:\n{}", guest.text);
  if (guest.json.empty()) return {};  // it has printed its help
  const bool identical = nlohmann::json::parse(guest.json).at("identical");
  return {report_of(guest), identical, status == 0};
}

RunLog read_log(const std::string& path) { return published(isotrain::read_log(log_in(path))); }

}  // namespace isotrain::tools
