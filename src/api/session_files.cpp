#include "api/definition.h"
#include "api/session_implementation.h"
#include "base/files.h"
#include "comm/agreement.h"
#include "config/difference.h"
#include "io/checkpoint_file.h"
#include "train/checkpoint.h"

namespace isotrain {

void Session::save_checkpoint(const std::string& path) {
  const auto thread = implementation_->enter("save_checkpoint");
  const Implementation& self = *implementation_;
  const Path file = resolved(path);
  const Path partial = file.string() + ".partial";
  const auto on_root = [&](const std::function<void()>& work) {
    together(*self.transport, self.transport->is_root() ? work : [] {});
  };
  self.engine->record_memory();
  translate_errors([&] {
    on_root([&] {
      require_new_file(file, true);
      if (is_stream(file)) refuse("{} is a pipe or a device; a checkpoint needs a file", path);
      if (is_log(file)) refuse("{} is a log; give the checkpoint another name", path);
    });
    write_checkpoint(partial, *self.engine);
    on_root([&] {
      replace_file(file,
                   [&](const Path& temporary) { std::filesystem::rename(partial, temporary); });
    });
  });
}

void Session::load_checkpoint(const std::string& path) {
  const auto thread = implementation_->enter("load_checkpoint");
  std::unique_ptr<Implementation> remade;
  translate_errors([&] {
    const Implementation& now = *implementation_;
    std::optional<bool> divides_as_format_1;
    together(*now.transport, [&] {
      require_readable(path);
      require_intact_checkpoint(path);
      const std::string stored = read_checkpoint_log(path).job;
      const auto fields = job_difference(stored, now.engine->log().job);
      if (!fields) return;
      // How a model is divided is part of its bits, so a run goes on as it began.
      for (const bool earlier : {true, false}) {
        if (!job_difference(stored,
                            Definition(now.asked_model, now.asked_settings, earlier).job_json))
          divides_as_format_1 = earlier;
      }
      if (!divides_as_format_1)
        refuse("{} is of another job, which differs in {}; make the session as that one was", path,
               *fields);
    });
    if (divides_as_format_1)
      remade = std::make_unique<Implementation>(now.asked_model, now.asked_settings, now.world,
                                                *divides_as_format_1);
    TrainEngine& engine = *(remade ? remade : implementation_)->engine;
    const Log fresh = engine.log();
    isotrain::load_checkpoint(path, engine, LogExtent::Any);
    engine.log().layout = fresh.layout;
    engine.log().environment = fresh.environment;
  });
  if (remade) {
    remade->rate = implementation_->rate;
    implementation_ = std::move(remade);
  }
  implementation_->has_gradient = false;
}

void Session::write_log(const std::string& path) {
  const auto thread = implementation_->enter("write_log");
  const Implementation& self = *implementation_;
  self.engine->record_memory();
  Log log = self.engine->log();
  log.planned_steps = log.steps();
  log.finished = 1;
  translate_errors([&] {
    together(*self.transport, [&] {
      if (!self.transport->is_root()) return;
      require_new_file(std::filesystem::absolute(path), true);
      if (is_checkpoint(path)) refuse("{} is a checkpoint; give the log another name", path);
      isotrain::write_log(path, log);
    });
  });
}

}  // namespace isotrain
