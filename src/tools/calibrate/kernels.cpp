#include <cmath>
#include <thread>

#include "base/clock.h"
#include "base/numerics/hash.h"
#include "base/statistics.h"
#include "comm/agreement.h"
#include "comm/local_transport.h"
#include "io/hdf5_file.h"
#include "ir/ops/batched.h"
#include "ir/ops/mix.h"
#include "ir/optim/learning_rate.h"
#include "ir/optim/update_rule.h"
#include "sim/step_simulation.h"
#include "tools/calibrate/probes.h"
#include "train/memory_check.h"
#include "train/planning.h"
#include "train/trainer.h"

namespace isotrain {

namespace {

constexpr int kFewestRounds = 3;

/// The mean time of each kind of kernel or copy in one step, and their sum.
struct Timing {
  struct Entry {
    double seconds = 0;
    int calls = 0;
    const Instruction* example = nullptr;
  };
  std::map<std::string, Entry> entries;
  double seconds = 0;
  double seconds_per_grain = 0;  ///< in the model's blocks
};

/// A grain of each size that the job's batch has, and about `count` in all. It is never the job's
/// own number, so that no probe is a layout of the job.
Plan probe_plan(const ResolvedJob& work, Layout layout, DeviceKind device, int count, bool together,
                bool joins_slices = true) {
  Batch batch = work.full_batch();
  count += count == count_of(batch.grains) ? 1 : 0;
  const int last = batch.grains.back();
  batch.grains.assign(count, batch.grains.front());
  batch.grains.back() = last;
  layout.microbatches = together ? 1 : count;
  Target target(device);
  target.joins_slices = joins_slices;
  return make_plan(work.network, work.job, layout, {batch}, target);
}

/// Enough grains to occupy all of a GPU's branches, in as few microbatches as fit.
Plan filling_plan(const ResolvedJob& work, const Layout& layout, const Target& target) {
  Batch batch = work.full_batch();
  const int count = std::min(count_of(batch.grains), kBranches);
  batch.grains.assign(count + (count == count_of(batch.grains) ? 1 : 0), batch.grains.front());
  return make_plan(work.network, work.job, layout, {batch}, target);
}

int64_t planned_bytes(const Plan& plan) {
  const MemoryUse use = plan.memory({});
  return use.device() + (plan.device == DeviceKind::Cpu ? use.host : 0);
}

/// The job's kernels on one rank, with no messages.
class Probe {
 public:
  Probe(const ResolvedJob& work, Plan plan, Backend& backend)
      : work_(work),
        plan_(std::move(plan)),
        context_(plan_, backend, *transport_),
        trainer_(work, plan_, context_) {
    std::vector<int> samples(batch().samples());
    for (int i = 0; i < count_of(samples); ++i)
      samples[i] = static_cast<int>(i % work.data.train->size());
    for (int side = 0; side < 2; ++side)
      run(training_feed(work, samples, 0), plan_.programs.size() > 1);
  }

  const Plan& plan() const { return plan_; }

  /// The samples stay where they are, so that no loader runs beside the kernels.
  Timing time(bool refresh = false) {
    const InputWriter keep = [](int /*position*/, std::span<std::byte> /*memory*/) {};
    trainer_.executor().set_tracing(true);  // not sooner: its graphs are no overhead of a run
    run({{kImagesInput, keep}, {kLabelsInput, keep}, {kMixingInput, keep}, {kTargetsInput, keep}},
        refresh);
    Timing timing;
    const std::vector<Span> spans = trainer_.executor().ranks().front().spans();
    for (size_t i = 0; i < spans.size(); ++i) {
      const Instruction& instruction = spans[i].first.instruction();
      // On the CPU, the interpreter's time before an instruction belongs to it.
      const double seconds =
          spans[i].end -
          (plan_.device == DeviceKind::Cpu && i > 0 ? spans[i - 1].end : spans[i].begin);
      std::string& key = keys_[&instruction];
      if (key.empty()) key = calibration_entry(plan_, instruction).first;
      Timing::Entry& entry = timing.entries[key];
      entry = {entry.seconds + seconds, entry.calls + 1, &instruction};
      timing.seconds += seconds;
      if (instruction.block >= 0) timing.seconds_per_grain += seconds / count_of(batch().grains);
    }
    return timing;
  }

 private:
  const Batch& batch() const { return plan_.programs[0].batch; }

  /// At a rate of zero the update does all its work, and the weights cannot run away.
  void run(const Feed& feed, bool refresh) {
    trainer_.executor().stage(batch(), feed);
    trainer_.executor().run({.damping = damping(work_.job, 0), .refresh = refresh});
  }

  const ResolvedJob& work_;
  Plan plan_;
  std::unique_ptr<Transport> transport_ = open_local_transport(1);
  DeviceContext context_;
  Trainer trainer_;
  std::map<const Instruction*, std::string> keys_;
};

/// Times a probe on all busy ranks in step with each other, as training does.
class Rounds {
 public:
  Rounds(const ResolvedJob& work, const Layout& layout, Backend& backend, Transport& transport,
         const Machines& machines, bool joins_slices = true, bool fills_device = false)
      : transport_(transport), machines_(machines) {
    Plan plan;
    const Target target = target_of(backend, transport);
    together(transport, [&] {
      if (!machines.is_busy) return;
      plan = fills_device ? filling_plan(work, layout, target)
                          : probe_plan(work, layout, backend.kind(), 2, false, joins_slices);
    });
    check_memory_together(plan, {0, machines.is_busy ? 1 : 0}, transport);
    together(transport, [&] {
      if (machines.is_busy) probe_ = std::make_unique<Probe>(work, std::move(plan), backend);
    });
  }

  const Plan& plan() const { return probe_->plan(); }
  bool is_over(double seconds) {
    return from_all(transport_, since_start_.seconds())[0] >= seconds &&
           count_of(totals_) >= kFewestRounds;
  }

  void time_all(bool refresh = false) {
    const std::vector<double> seconds = step(machines_.is_busy, refresh, true);
    totals_.push_back(mean(seconds));
    excesses_.push_back(std::ranges::max(seconds) / mean(seconds) - 1);
    last_ = seconds;
  }

  /// Adds a probe with several grains in one microbatch, if there is plenty of room for it.
  void add_larger_microbatch(const ResolvedJob& work, const Layout& layout, Backend& backend) {
    together(transport_, [&] {
      if (!probe_) return;
      Plan larger = probe_plan(work, layout, backend.kind(), 3, true);
      const int sharers = backend.kind() == DeviceKind::Cpu ? machines_.busy_per_node : 1;
      if (2 * sharers * (planned_bytes(larger) + planned_bytes(plan())) < backend.memory_bytes())
        larger_ = std::make_unique<Probe>(work, std::move(larger), backend);
    });
  }

  void time_larger_microbatch() {
    if (larger_) {
      const double ratio = larger_->time().seconds_per_grain / example_.seconds_per_grain;
      doublings_.push_back(
          std::pow(ratio, 1 / std::log2(larger_->plan().programs[0].batch.grains.size())));
    } else if (!probe_) {
      stand_by();
    }
    from_all(transport_, 0);
  }

  void time_root_alone() {
    alone_.push_back(step(transport_.is_root(), false, false)[0] / last_[0]);
  }

  double jitter() const {
    return last_.size() > 1 ? median(excesses_) / expected_maximum(count_of(last_)) : 0;
  }
  double per_doubling() const { return doublings_.empty() ? 1 : median(doublings_); }
  double alone() const { return alone_.empty() ? 1 : median(alone_); }

  /// On the root, calls `visit(key, an instruction, seconds, calls in a step)`, and forgets the
  /// rounds. Each kernel's median leaves out the interruptions that every step has somewhere, so
  /// all are scaled to add up to the median round.
  template <class Visit>
  void report(Visit visit) {
    std::map<std::string, double> medians;
    double sum = 0;
    for (const auto& [key, each] : seconds_) sum += medians[key] = median(each);
    for (const auto& [key, entry] : example_.entries)
      visit(key, *entry.example, medians[key] * median(totals_) / sum / entry.calls, entry.calls);
    totals_.clear();
    seconds_.clear();
  }

 private:
  /// To wait in MPI is to be busy.
  void stand_by() const {
    std::this_thread::sleep_for(std::chrono::duration<double>(last_.empty() ? 0 : last_[0]));
  }

  /// Returns the time of each rank that runs.
  std::vector<double> step(bool runs, bool refresh, bool counts) {
    double own = 0;
    if (runs) {
      Timing timing = probe_->time(refresh);
      own = timing.seconds;
      for (const auto& [key, entry] : timing.entries) {
        if (counts) seconds_[key].push_back(entry.seconds);
      }
      example_ = std::move(timing);
    } else {
      stand_by();
    }
    std::vector<double> all = from_all(transport_, own);
    std::erase(all, 0.0);
    return all;
  }

  Transport& transport_;
  Machines machines_;
  std::unique_ptr<Probe> probe_, larger_;
  Stopwatch since_start_;
  Timing example_;
  std::map<std::string, std::vector<double>> seconds_;
  std::vector<double> totals_, excesses_, alone_, doublings_, last_;
};

/// Work and time, summed.
struct Rate {
  double work = 0;
  double seconds = 0;

  void add(double more_work, double more_seconds) {
    work += more_work;
    seconds += more_seconds;
  }
  double per_second(double unit) const { return seconds > 0 ? rounded(work / seconds / unit) : 0; }
};

/// Keeps each kernel's time, and draws a roofline through them for those of other jobs.
class Recorder {
 public:
  explicit Recorder(Cluster& cluster) : cluster_(cluster) {}

  void take(Rounds& rounds) {
    rounds.report(
        [&](const std::string& key, const Instruction& instruction, double seconds, int calls) {
          const Plan& plan = rounds.plan();
          const auto bytes = static_cast<double>(calibration_entry(plan, instruction).second);
          if (!cluster_.calibration.kernels
                   .try_emplace(key, Cluster::MeasuredKernel{std::max(seconds * 1e6, 1e-3), bytes})
                   .second)
            return;
          const StreamId stream = instruction.route.stream;
          const bool elsewhere = plan.device == DeviceKind::Cuda && stream != StreamId::Compute;
          if (instruction.route.action == Action::Copy)
            return elsewhere ? uploads_.add(calls * bytes, calls * seconds) : void();
          const Kernel& kernel = plan.kernels[instruction.kernel];
          const double flops = kernel.op->flops(kernel.tiles);
          if (flops == 0) return (elsewhere ? host_ : memory_).add(calls * bytes, calls * seconds);
          gemms_.add(calls * flops, calls * seconds);
          double& peak = cluster_.device.*peak_for(kernel).first;
          peak = std::max(peak, rounded(flops / seconds / 1e12));
          fastest_ = std::max(fastest_, peak);
        });
  }

  void finish() const {
    cluster_.device.flop_efficiency =
        fastest_ > 0 ? std::min(gemms_.per_second(1e12 * fastest_), 1.0) : 1;
    cluster_.device.memory_gb_per_s = memory_.per_second(1e9);
    cluster_.device.host_gb_per_s = uploads_.per_second(1e9);
    cluster_.host.memory_gb_per_s = host_.per_second(1e9);
  }

 private:
  Cluster& cluster_;
  Rate gemms_, memory_, uploads_, host_;
  double fastest_ = 0;
};

/// What a loader thread spends on a sample.
double sample_seconds(const ResolvedJob& work) {
  constexpr int64_t kSamples = 64;
  std::vector<int> samples(std::min(kSamples, work.data.train->size()));
  for (int i = 0; i < count_of(samples); ++i)
    samples[i] = static_cast<int>(i * work.data.train->size() / count_of(samples));
  const Feed feed = training_feed(work, samples, 0);
  std::vector<std::byte> memory(work.preprocessing.input.bytes());
  const Stopwatch stopwatch;
  for (int i = 0; i < count_of(samples); ++i) {
    feed.at(kImagesInput)(i, memory);
    hash_bytes(memory, i);
  }
  return stopwatch.seconds() / count_of(samples);
}

}  // namespace

void probe_kernels(const ResolvedJob& work, Backend& backend, Transport& transport,
                   const Machines& machines, const CalibrationSettings& settings,
                   Cluster& cluster) {
  together(transport, [&] { cluster.host.sample_us = rounded(sample_seconds(work) * 1e6); });
  Recorder recorder(cluster);
  const bool on_gpu = backend.kind() == DeviceKind::Cuda;
  {
    Rounds rounds(work, settings.memory, backend, transport, machines);
    if (transport.is_root()) {
      Hdf5File log = Hdf5File::in_memory();  // as every run has
      write_log_into(log, "", {});
      log.image();
      const int64_t beyond = backend.measured_peak_bytes() - planned_bytes(rounds.plan());
      cluster.device.overhead_mib = rounded(std::max(static_cast<double>(beyond), 0.0) / 0x1p20);
    }
    if (!on_gpu) rounds.add_larger_microbatch(work, settings.memory, backend);
    for (int round = 0; !rounds.is_over((on_gpu ? 0.4 : 0.9) * settings.seconds); ++round) {
      rounds.time_all();
      if (round % 4 == 1) rounds.time_larger_microbatch();
      if (round % 4 == 3 && machines.busy_per_node > 1) rounds.time_root_alone();
    }
    cluster.calibration.ranks = machines.busy_per_node;
    cluster.calibration.alone = rounded(rounds.alone());
    cluster.calibration.per_doubling = rounded(rounds.per_doubling());
    cluster.device.jitter = rounded(std::min(rounds.jitter(), 1.0));
    recorder.take(rounds);
    while (UpdateRule::of(work.job).preconditions() && !rounds.is_over(0)) rounds.time_all(true);
    if (UpdateRule::of(work.job).preconditions()) recorder.take(rounds);
  }
  if (on_gpu) {
    Rounds rounds(work, settings.memory, backend, transport, machines, true, true);
    while (!rounds.is_over(0.5 * settings.seconds)) rounds.time_all();
    recorder.take(rounds);
  }
  // The kernels and copies that only streamed state has, and those of slices that lie apart.
  Layout streamed = settings.memory;
  streamed.offload = Offload::All;
  Rounds rounds(work, streamed, backend, transport, machines, false);
  while (!rounds.is_over(0.1 * settings.seconds)) rounds.time_all();
  recorder.take(rounds);
  recorder.finish();
}

}  // namespace isotrain
