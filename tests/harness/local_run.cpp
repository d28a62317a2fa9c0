#include "tests/harness/local_run.h"

#include <cstring>
#include <map>
#include <random>
#include <set>

#include "comm/local_transport.h"
#include "compiler/verify.h"
#include "config/cli/command_line.h"
#include "config/difference.h"
#include "tests/harness/lazy_device.h"
#include "tools/check/compare.h"

namespace isotrain {
namespace {

std::unique_ptr<Backend> device_with(Kernels kernels) {
  if (kernels != Kernels::Cpu) return open_kernels(kernels);
  return std::make_unique<LazyDevice>(open_kernels(kernels));
}

class DelayingTransport final : public Transport {
 public:
  explicit DelayingTransport(const Mesh& mesh) : real_(open_local_transport(mesh.ranks())) {
    real_->connect(mesh);
  }

  int ranks() const override { return real_->ranks(); }
  Range local_ranks() const override { return real_->local_ranks(); }
  void connect(const Mesh& /*mesh*/) override {}
  std::vector<std::string> all_gather(const std::string& own) override { return {own}; }
  std::vector<std::string> gather(const std::string& own) override { return {own}; }
  void abort(int /*exit_status*/) override {}

  void start(int rank, const Payload& message) override {
    if (random_() % 2 == 0) {
      real_->start(rank, message);
    } else {
      held_[{rank, message.route.stream}] = message;
    }
  }

  bool finished(int rank, StreamId stream) override {
    return !held_.contains({rank, stream}) && real_->finished(rank, stream);
  }

  /// Only when every rank has run as far ahead as it can is one more message let go.
  void idle() override {
    if (held_.empty()) real_->idle();
    const auto chosen =
        held_.extract(std::next(held_.begin(), static_cast<int>(random_() % held_.size())));
    real_->start(chosen.key().first, chosen.mapped());
  }

 private:
  std::unique_ptr<Transport> real_;
  std::map<std::pair<int, StreamId>, Payload> held_;
  std::mt19937 random_{1};
};

bool same_bits(const std::vector<float>& a, const std::vector<float>& b) {
  return std::ranges::equal(std::as_bytes(std::span(a)), std::as_bytes(std::span(b)));
}

testing::AssertionResult same_results(LocalRun& one, LocalRun& other) {
  const Comparison comparison = compare_logs(one.trainer.log(), other.finish());
  if (!comparison.identical) return testing::AssertionFailure() << comparison.account;
  if (const auto fields =
          field_difference(one.trainer.log().environment, other.trainer.log().environment))
    return testing::AssertionFailure() << "the environments differ in " << *fields;
  for (int i = 0; i < count_of(one.work.network->parameters); ++i) {
    if (!same_bits(one.tensor(i), other.tensor(i))) {
      return testing::AssertionFailure() << one.work.network->parameters[i].name << " differs";
    }
  }
  return other.copies_agree();
}

Plan verified(Plan plan, const std::function<void(Plan&)>& tamper) {
  verify(plan);
  if (tamper) tamper(plan);
  return plan;
}

}  // namespace

Job job_from(const std::string& flags, const std::vector<std::string>& paths) {
  std::vector<std::string> words = split("test " + flags, ' ');
  std::erase(words, "");
  words.insert(words.end(), paths.begin(), paths.end());
  std::vector<char*> argv;
  argv.reserve(words.size());
  for (std::string& word : words) argv.push_back(word.data());
  Job job;
  parse_command_line({"test", "", "", {{kJobGroup, recorded_options(job)}}}, argv);
  return job;
}

Plan plan_of(const std::string& flags, const std::string& layout) {
  return resolve_job(job_from("--data synthetic " + flags)).plan(parse_layout(layout));
}

LocalRun::LocalRun(const Job& job, const Layout& layout, Kernels kernels,
                   const std::function<void(Plan&)>& tamper)
    : backend(device_with(kernels)),
      work(resolve_job(job)),
      plan(verified(work.plan(layout, backend->kind()), tamper)),
      transport(std::make_unique<DelayingTransport>(plan.mesh())),
      context(plan, *backend, *transport),
      trainer(work, plan, context) {
  trainer.agree_on_engines(progress_);
}

void LocalRun::scale_parameter(const std::string& name, float factor) {
  load_parameters(trainer.executor(), [&](int index) {
    std::vector<float> values =
        initial_value(work.network->parameters[index], index, work.job.seed);
    if (index != parameter_index(name)) return values;
    for (float& value : values) value *= factor;
    return values;
  });
}

const Log& LocalRun::finish() {
  while (trainer.log().steps() < work.steps) step();
  if (work.data.eval) trainer.evaluate();
  return trainer.log();
}

int LocalRun::parameter_index(const std::string& name) const {
  const std::vector<Parameter>& all = work.network->parameters;
  const auto found = std::ranges::find(all, name, &Parameter::name);
  if (found == all.end()) fail("no parameter {}", name);
  return static_cast<int>(found - all.begin());
}

testing::AssertionResult LocalRun::copies_agree() {
  std::map<std::pair<int, int>, std::vector<float>> first_copies;
  for (const Rank& rank : trainer.executor().ranks()) {
    for (const ParamStore* store : rank.state().parameter_stores()) {
      if (!store->values.whole) continue;
      for (const Slot& slot : store->slots) {
        const std::vector<float> copy = rank.read<float>(store->values.of(slot));
        if (!same_bits(first_copies.try_emplace({slot.parameter, slot.slice}, copy).first->second,
                       copy)) {
          return testing::AssertionFailure()
                 << "copies of " << work.network->parameters[slot.parameter].name << " differ";
        }
      }
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult same_as_one_rank(const std::string& flags,
                                          const std::vector<std::string>& layouts,
                                          Kernels kernels) {
  LocalRun one(flags, "dp=1", kernels);
  const Log& log = one.finish();
  const std::set digests(log.train.digest.begin(), log.train.digest.end());
  if (one.trainer.updates() < 3 || std::ssize(digests) < one.trainer.updates() ||
      !std::isfinite(log.eval.loss.at(0))) {
    return testing::AssertionFailure() << flags << " does not train for 3 steps";
  }
  for (const std::string& layout : layouts) {
    LocalRun other(flags, layout, kernels);
    if (testing::AssertionResult result = same_results(one, other); !result) {
      return result << " (" << flags << " --layout " << layout << ")";
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace isotrain
