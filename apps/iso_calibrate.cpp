#include "base/clock.h"
#include "comm/agreement.h"
#include "comm/launcher.h"
#include "comm/mpi_transport.h"
#include "commands/parse_together.h"
#include "config/cli/command_line.h"
#include "models/model.h"
#include "tools/calibrate/calibrate.h"
#include "train/run.h"

namespace isotrain {
namespace {

constexpr const char* kProgram = "iso-calibrate";

struct Request {
  std::string out;
  bool overwrite = false;
  double timeout_seconds = kUsualTimeoutSeconds;
  DeviceChoice device = DeviceChoice::Auto;
  KernelChoice kernels = KernelChoice::Auto;
  CalibrationSettings settings;
};

Options request_options(Request& request) {
  Options options{
      option("out", request.out, words("FILE.toml"), "the cluster file to write"),
      option("overwrite", request.overwrite, on_off(), "replace it if it exists"),
      option("seconds", request.settings.seconds, real({0, 3600}),
             "for which kernels are timed (15)"),
      device_option(request.device),
      kernels_option(request.kernels),
      option("tune-engines", request.settings.tunes_engines, on_off(),
             "on a GPU, first find the fastest engine of cuDNN or cuBLASLt for each tile (true)"),
      transport_option(request.settings.transport),
      timeout_option(request.timeout_seconds),
  };
  // For a model that one device cannot hold.
  const Options fields = layout_fields(request.settings.memory);
  for (const char* name : {"offload", "recompute"}) options.push_back(*find_option(fields, name));
  return options;
}

void measure(const Job& job, Request& request, Transport& transport) {
  const Stopwatch stopwatch;
  enforce_timeout(transport, kProgram, request.timeout_seconds);
  ResolvedJob work;
  OpenedBackend device;
  together(transport, [&] {
    require_all_tasks(transport);
    if (request.out.empty()) refuse("the measurements need a file; add --out machine.toml");
    if (transport.is_root())
      require_new_file(std::filesystem::absolute(request.out), request.overwrite);
    device = open_backend(request.device, request.kernels, job.precision);
    work = resolve_job(job);
    if (work.steps == 0)
      refuse("a run of no steps has no kernels to time; raise --steps or --epochs");
  });
  require_same(transport, "job", work.json);
  require_same(transport, "settings", to_json(request_options(request)));
  const Calibration measured = calibrate(work, *device.backend, transport, request.settings);
  const Cluster& cluster = measured.cluster;
  together(transport, [&] {
    if (!transport.is_root()) return;
    replace_file(std::filesystem::absolute(request.out),
                 fmt::format("# Measured by {} with {}.\n{}", kProgram,
                             counted(transport.ranks(), "rank"), to_toml(cluster)));
    fmt::print("{}: {} and {} on {}, in {}\n", request.out,
               counted(count_of(cluster.calibration.kernels), "kernel"),
               counted(count_of(cluster.calibration.message_bytes), "message size"),
               device.backend->name(), format_seconds(stopwatch.seconds()));
    if (!cluster.calibration.engines.empty()) {
      fmt::print(
          "Those times are of the fastest engines for {}; a run uses them with --engines {}\n",
          counted(count_of(cluster.calibration.engines), "tile"), request.out);
    }
    if (stopwatch.seconds() > 1.5 * request.settings.seconds + 1) {
      fmt::print(
          "That is longer than --seconds: the messages took {}, and the kernels {}, since each "
          "probe is set up and then takes at least five steps\n",
          format_seconds(measured.seconds_for_messages),
          format_seconds(stopwatch.seconds() - measured.seconds_for_messages));
    }
    if (transport.ranks() == 1)
      fmt::print(stderr,
                 "warning: one rank measures no link; start it with mpirun -np 2 or more to "
                 "predict layouts\n");
  });
}

int run(int argc, char** argv) {
  const auto transport = open_launched_transport();
  Job job;
  job.data = "synthetic";
  Request request;
  const Command command{
      kProgram,
      "Measures a job's kernels, the links and the runtime's memory on this machine, and writes "
      "a\ncluster file for iso-sim. Start it with as many ranks as will train.",
      "Example:\n  mpirun -np 2 iso-calibrate --model resnet20 --out machine.toml\n  iso-sim "
      "--model resnet20 --cluster machine.toml --search",
      {{kJobGroup, job_options(job, model_patterns())}, {"Measuring", request_options(request)}}};
  return run_reporting_once(*transport, kProgram, [&] {
    const auto invocation = parse_together(*transport, command, std::span(argv, argc));
    if (!invocation) return;
    together(*transport, [&] {
      if (!request.out.empty()) require_apart({request.out}, inputs_of(*invocation));
    });
    measure(job, request, *transport);
  });
}

}  // namespace
}  // namespace isotrain

int main(int argc, char** argv) {
  return isotrain::guarded_main(isotrain::kProgram, isotrain::run, argc, argv);
}
