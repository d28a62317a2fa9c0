#include "isotrain/tools.h"

#include "api/calls.h"
#include "api/definition.h"
#include "api/run_log.h"
#include "backend/cpu/borrowed_thread.h"
#include "base/stopping.h"
#include "commands/check.h"
#include "commands/simulate.h"
#include "commands/train.h"

namespace isotrain::tools {
namespace {

void run(const char* program, const Flags& flags, const std::stop_token& stop,
         const std::function<void(Arguments)>& command) {
  const cpu::BorrowedThread thread;
  const StopScope scope(stop);
  const Argv words(program, flags);
  translate_errors([&] {
    stop_if_asked();
    command(words.argv());
  });
  std::fflush(stdout);
}

Remarks appending_to(std::vector<std::string>& all) {
  return [&all](const std::string& text) { all.push_back(text); };
}

Forecast predict(const NetworkMaker& defined, const Flags& flags, const std::stop_token& stop) {
  std::vector<std::string> warnings;
  SimAnswer found;
  run("iso-sim", flags, stop, [&](Arguments arguments) {
    SimRequest request = read_sim_request(arguments, defined);
    if (request.replay) refuse("--replay predicts nothing; train with --virtual in its place");
    request.warn = appending_to(warnings);
    request.note = request.warn_of_weights = [](const std::string& /*text*/) {};
    found = answer(request);
    if (found.json.empty()) found.print(false);
  });
  const bool has_one = found.layout && !found.json.empty();
  return {{found.text, found.json, warnings},
          has_one ? to_string(*found.layout) : "",
          found.step_seconds,
          found.peak_bytes,
          found.fits};
}

}  // namespace

Forecast simulate(const Flags& flags, const std::stop_token& stop) {
  return predict({}, flags, stop);
}

Forecast simulate(const ModelDefinition& model, const Flags& flags, const std::stop_token& stop) {
  return predict(network_maker(model), flags, stop);
}

RunLog train(const Flags& flags, const World& world, const std::stop_token& stop) {
  Log log;
  run("iso-train", flags, {}, [&](Arguments arguments) {
    const StopScope scope(stop);  // only now, since all ranks must stop together
    log = train_command(arguments, *WorldAccess::open(world, [] { return 1; }), true);
  });
  return published(log);
}

Verdict check(const Flags& flags, const std::stop_token& stop) {
  std::vector<std::string> warnings;
  CheckAnswer found;
  run("iso-check", flags, stop, [&](Arguments arguments) {
    CheckRequest request = read_check_request(arguments);
    request.warn = appending_to(warnings);
    fmt::print("{}", request.help);
    if (request.help.empty()) found = answer(request);
  });
  if (found.exit_status == kExitFailed) fail("a run has failed:\n{}", found.text);
  return {{found.text, found.json, warnings},
          found.identical,
          found.exit_status == 0 && !found.json.empty()};
}

}  // namespace isotrain::tools
