#include "base/process.h"
#include "comm/agreement.h"
#include "comm/launcher.h"
#include "comm/local_transport.h"
#include "comm/mpi_transport.h"
#include "commands/parse_together.h"
#include "tools/dump/tensor_dump.h"
#include "train/memory_check.h"
#include "train/planning.h"
#include "train/run.h"
#include "train/trainer.h"
#include "workload/logged_run.h"

namespace isotrain {
namespace {

constexpr const char* kProgram = "iso-dump";

struct Request {
  std::optional<int64_t> step;
  std::string out;
  std::string engines_file;
  bool overwrite = false;
  std::optional<DeviceChoice> device;
  TransportChoice transport = TransportChoice::Auto;
  double timeout_seconds = kUsualTimeoutSeconds;
};

void rerun(const Log& log, const LoggedRun& logged, const Request& request, Transport& transport) {
  enforce_timeout(transport, kProgram, request.timeout_seconds);
  const int64_t last = request.step.value_or(log.steps());
  OpenedBackend device;
  ResolvedJob work;
  Plan plan;
  together(transport, [&] {
    if (last < 1 || last > log.steps())
      refuse("the log has {}; give --step as one of them", counted(log.steps(), "step"));
    if (request.out.empty()) refuse("the tensors need a file; add --out FILE.h5");
    if (transport.is_root())
      require_new_file(std::filesystem::absolute(request.out), request.overwrite);
    device =
        open_backend(request.device.value_or(logged.device), logged.kernels, logged.job.precision);
    if (!request.engines_file.empty())
      device.backend->use_engines(read_engines(request.engines_file));
    work = logged_job(log);
  });
  const Target target = target_of(*device.backend, transport);
  together(transport, [&] {
    plan = work.plan(fit_to_ranks(logged.layout, transport.ranks()), target,
                     log.planned_evaluations > 0);
  });
  check_memory_together(plan, transport.local_ranks(), transport);
  const DeviceContext context(plan, *device.backend, transport, request.transport);
  std::unique_ptr<Trainer> trainer;
  together(transport,
           [&] { trainer = std::make_unique<Trainer>(work, plan, context, usable_processors()); });
  Progress progress(transport.is_root() ? stdout : nullptr, 0, last);
  trainer->agree_on_engines(progress);
  while (trainer->log().steps() < last) trainer->step(progress);
  write_dump(request.out, *trainer, log);
  progress.say(fmt::format("the gradients and weights of step {} are in {}", last, request.out));
}

int dump(int argc, char** argv) {
  const auto processes = open_launched_transport();
  Request request;
  const Command command{
      kProgram,
      "Repeats the run of a log up to a step, and writes that step's gradients and weights.\n"
      "Without mpirun, it runs all of the ranks in one process.",
      "Examples:\n"
      "  iso-dump runs/one/log.h5 --step 3 --out step3.h5\n"
      "  mpirun -np 8 iso-dump runs/eight/log.h5 --step 3 --out step3.h5",
      {{"Rerunning",
        {option("step", request.step, long_integer(1, int64_t{1} << 40), "from 1 (the last)"),
         option("out", request.out, words("FILE.h5"), "the file for the tensors"),
         option("overwrite", request.overwrite, on_off(), "replace it"),
         option("device", request.device, one_of<DeviceChoice>({"auto", "cpu", "cuda"}),
                "(that of the log)"),
         engines_option(request.engines_file), transport_option(request.transport),
         timeout_option(request.timeout_seconds)}}},
      "the log, or its folder"};

  return run_reporting_once(*processes, kProgram, [&] {
    const auto invocation = parse_together(*processes, command, std::span(argv, argc));
    if (!invocation) return;
    Log log;
    LoggedRun logged;
    together(*processes, [&] {
      if (invocation->operands.size() != 1) refuse("give one log; see {} --help", kProgram);
      require_all_tasks(*processes);
      log = read_log(log_in(invocation->operands[0]));
      logged = logged_run(log);
      if (request.out.empty()) return;
      const Job& job = logged.job;
      const Path given = log_in(invocation->operands[0]);
      for (const Path& own : {given, given.parent_path() / kCheckpointFile,
                              given.parent_path() / kPreviousCheckpointFile}) {
        if (is_same_file(own, request.out))
          refuse("--out {} is one of the run's own files; give a new one", request.out);
      }
      require_apart({request.out}, {{"engines", request.engines_file},
                                    {"model", job.model},
                                    {"init", job.init},
                                    {"data", job.data},
                                    {"eval-data", job.eval_data}});
    });
    if (launched_by_mpi()) {
      rerun(log, logged, request, *processes);
    } else {
      rerun(log, logged, request, *open_local_transport(logged.layout.ranks()));
    }
  });
}

}  // namespace
}  // namespace isotrain

int main(int argc, char** argv) {
  return isotrain::guarded_main(isotrain::kProgram, isotrain::dump, argc, argv);
}
