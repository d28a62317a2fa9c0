#include "runtime/executor.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/clock.h"
#include "base/numerics/fixed_point.h"
#include "base/numerics/hash.h"
#include "base/numerics/rounding.h"
#include "base/text.h"
#include "runtime/event_loop.h"
#include "runtime/gather_buffer.h"

namespace isotrain {

namespace {

/// The samples of one step, which threads take one by one.
class Loading {
 public:
  struct Item {
    const InputWriter* write;
    bool counted;  ///< in the input digest: every TP rank has the same samples
    int position;
    std::span<std::byte> memory;
  };

  explicit Loading(Feed feed) : feed_(std::move(feed)) {}

  void add(const std::string& input, bool counted, int position, std::span<std::byte> memory) {
    items_.push_back({&feed_.at(input), counted, position, memory});
  }

  /// Returns the input digest. It starts the other threads itself, since the device would wait for
  /// a caller that did.
  uint64_t run(int threads) {
    std::vector<std::future<uint64_t>> others;
    for (int i = 1; i < threads; ++i)
      others.push_back(std::async(std::launch::async, &Loading::work, this));
    uint64_t digest = work();
    for (std::future<uint64_t>& other : others) digest += other.get();
    return digest;
  }

 private:
  uint64_t work() {
    uint64_t digest = 0;
    std::exception_ptr failure;
    for (size_t i = next_++; i < items_.size(); i = next_++) {
      const Item& item = items_[i];
      try {
        (*item.write)(item.position, item.memory);
      } catch (const std::exception&) {
        // The step runs all the same, since that is how the other ranks learn of it.
        std::ranges::fill(item.memory, std::byte{0});
        if (!failure) failure = std::current_exception();
      }
      if (item.counted) digest += hash_bytes(item.memory, item.position);
    }
    if (failure) std::rethrow_exception(failure);
    return digest;
  }

  Feed feed_;
  std::vector<Item> items_;
  std::atomic<size_t> next_ = 0;
};

/// Calls `visit(Port, a sample's position in the batch, its host memory)`.
template <class Visit>
void for_each_sample(const Plan& plan, const Program& program, const Rank& rank, int side,
                     Visit visit) {
  const std::vector<int>& sizes = program.batch.grains;
  const Range own = plan.placement.grains(rank.at().dp_rank, count_of(sizes));
  std::vector<int> starts(sizes.size());
  std::exclusive_scan(sizes.begin(), sizes.end(), starts.begin(), 0);
  for (const FunctionCall& call : program.rank_program(rank.at()).calls) {
    for (const Port& port : plan.functions[call.function].ports) {
      const int grain = own.begin + call.first_grain + port.grain;
      const std::span memory = rank.bytes(port.operand, call, side);
      for (int i = 0; i < sizes[grain]; ++i)
        visit(port, starts[grain] + i, memory.subspan(i * port.sample_bytes, port.sample_bytes));
    }
  }
}

}  // namespace

Executor::Executor(const Plan& plan, const DeviceContext& context)
    : plan_(plan),
      context_(context),
      kernels_(plan, context.backend(), context.transport().local_ranks()) {
  const Range local = transport().local_ranks();
  for (int rank = local.begin; rank < local.end; ++rank)
    ranks_.emplace_back(plan, rank, context, kernels_);
}

void Executor::stage(const Batch& batch, const Feed& feed, int threads) {
  next_ = {};  // waits for threads that still write there
  next_ = {&plan_.program(batch), 1 - last_.side, {}};
  const auto loading = std::make_shared<Loading>(feed);
  for (const Rank& rank : ranks_) {
    for_each_sample(plan_, *next_.program, rank, next_.side,
                    [&](const Port& port, int position, std::span<std::byte> memory) {
                      if (port.input == Port::kLogits) return;
                      const std::string& name = plan_.graph(batch).inputs[port.input].name;
                      if (name == kPositionsInput) {
                        std::memcpy(memory.data(), &position, sizeof(position));
                      } else {
                        loading->add(name, rank.at().tp_rank == 0 && port.is_first_use, position,
                                     memory);
                      }
                    });
  }
  if (threads > 0) next_.loader = std::async(std::launch::async, &Loading::run, loading, threads);
}

std::string Executor::name_of_step(const StepSettings& settings) const {
  return last_.program->batch.training ? "step " + std::to_string(settings.step + 1)
                                       : "an evaluation";
}

StepResult Executor::run(const StepSettings& settings, const std::function<void()>& stage_next) {
  last_ = std::move(next_);
  next_ = {};
  const Stopwatch waiting;
  if (last_.loader.valid()) {
    const Watchdog::Wait wait(transport().watchdog(),
                              [&] { return "for its samples of " + name_of_step(settings); });
    try {
      last_.input_digest = last_.loader.get();
    } catch (const std::exception&) {
      last_.failure = std::current_exception();
    }
  }
  input_wait_seconds_ = waiting.seconds();
  if (stage_next) stage_next();

  StepResult result = repeat(settings);
  if (result.totals.failed_loads == 0) return result;
  try {
    together(transport(), [&] {
      if (last_.failure) std::rethrow_exception(last_.failure);
    });
  } catch (const SharedFailure& failure) {
    throw UnreadSamples(failure);
  }
  fail("a rank has lost the reason for which its samples could not be read");
}

StepResult Executor::repeat(const StepSettings& settings) {
  StepTotals start{.loss = {},
                   .squared_norm = {},
                   .input_digest = last_.input_digest,
                   .stop_requests = settings.requests.stop ? 1 : 0,
                   .save_requests = settings.requests.save ? 1 : 0,
                   .failed_loads = last_.failure ? 1 : 0,
                   .sum_exponent = transport().is_root() ? settings.sum_exponent : 0};
  if (last_.program->batch.training) sum_scale_ = std::ldexp(1.0F, settings.sum_exponent);
  Batch batch = last_.program->batch;
  batch.refresh = settings.refresh;
  batch.averaged = settings.averaged;
  const Program& program = plan_.program(batch);  // it takes its input from the same places
  const StepControl control{settings.rate,
                            batch.samples(),
                            sum_scale_,
                            1 / static_cast<float>(settings.normalizer.value_or(batch.samples())),
                            gradient_limit(count_of(batch.grains)),
                            static_cast<float>(settings.loss_scale),
                            static_cast<uint32_t>(settings.step),
                            settings.seed,
                            settings.damping};
  for (Rank& rank : ranks_) {
    const RankProgram& rank_program = program.rank_program(rank.at());
    *rank.host<StepControl>(rank.state().host_control) = control;
    *rank.host<StepTotals>(rank.state().host_sums_start) = std::exchange(start, {});
    rank.begin(rank_program, last_.side, tracing_);
  }
  walk(plan_, program, ranks_, context_, name_of_step(settings));

  const Rank& rank = ranks_.front();
  const RankState& state = rank.state();
  const Faults* faults = rank.host<Faults>(state.host_sums.part(state.totals().bytes, 0));
  return {*rank.host<StepTotals>(state.host_sums),
          {faults, faults + plan_.network->parameters.size()},
          batch.training ? *rank.host<uint64_t>(state.host_digest) : 0};
}

void Executor::set_tracing(bool on) {
  tracing_ = on;
  for (const Program& program : plan_.programs) {
    if (!on || !program.batch.training) continue;
    for (Rank& rank : ranks_) rank.prepare_tracing(program.rank_program(rank.at()));
  }
}

std::string Executor::trace() const {
  std::vector<std::string> own;
  own.reserve(ranks_.size());
  for (const Rank& rank : ranks_)
    own.push_back(trace_events(plan_, plan_.mesh().rank(rank.at()), rank.spans()));
  return trace_file(plan_, transport().gather(join(own, ",\n")), "measured");
}

std::vector<float> Executor::logits() {
  const Graph& graph = plan_.network->evaluation;
  const Value& logits = graph.values[graph.logits];
  const Shape shape = logits.whole();
  std::vector<int64_t> first_classes{0};
  for (const Shape& tile : logits.tiles) first_classes.push_back(first_classes.back() + tile.c);
  GatherBuffer pieces;
  for (const Rank& rank : ranks_) {
    for_each_sample(plan_, *last_.program, rank, last_.side,
                    [&](const Port& port, int position, std::span<std::byte> memory) {
                      if (port.input != Port::kLogits) return;
                      const Shape& tile = logits.tiles[port.slice];
                      std::vector<float> values(tile.elements());
                      widen(tile.type, memory.data(), values);
                      for (int64_t row = 0; row < tile.rows(); ++row)
                        pieces.add(
                            (position * shape.rows() + row) * shape.c + first_classes[port.slice],
                            std::span(values).subspan(row * tile.c, tile.c));
                    });
  }
  return pieces.gather(transport(), last_.program->batch.samples() * shape.elements());
}

}  // namespace isotrain
