#include "runtime/rank.h"

#include <algorithm>

#include "base/process.h"
#include "compiler/launches.h"
#include "ir/optim/orthogonalize.h"
#include "ir/optim/step_ops.h"
#include "ir/optim/thor.h"

namespace isotrain {

namespace {

/// A shorter run is launched as fast without a graph, and each captured kernel takes some of
/// the driver's memory.
constexpr int kShortestGraph = 4;
constexpr int kMostCapturedKernels = 1 << 17;

/// How many launches may be captured.
int64_t graph_budget(const Plan& plan) {
  return plan.threads() > 1 || is_switched_off("ISOTRAIN_CUDA_GRAPHS") ? 0 : kMostCapturedKernels;
}

int64_t launches_in(const Plan& plan, IssuedInstruction first, int length) {
  if (plan.device == DeviceKind::Cpu) return length;
  int64_t launches = 0;
  for (; length > 0; --length, ++first.index)
    launches += gpu_work(plan.kernels[first.instruction().kernel]).launches;
  return launches;
}

std::vector<PageTag> page_tags(const Network& network, const ParamStore& store,
                               const std::vector<OwnedRun>& runs, bool of_factors) {
  std::vector<PageTag> tags(store.owned_pages);
  for (const OwnedRun& run : runs) {
    const Parameter& parameter = network.parameters[run.slot->parameter];
    const int64_t pages_of_inputs =
        FactorLayout(parameter.tile(run.slot->slice)).of_inputs * kPagesPerFactor;
    for (int64_t page = run.first_in_slot; page < run.first_in_slot + run.pages; ++page) {
      PageTag& tag = tags[run.first_owned + page - run.first_in_slot];
      tag.id = of_factors ? static_cast<uint32_t>(page >= pages_of_inputs)
                          : static_cast<uint32_t>(run.slot->first_id + page);
      tag.counted = run.counted ? 1 : 0;
      tag.no_decay = parameter.group.decays ? 0 : 1;
      tag.is_matrix = is_orthogonalized(parameter) ? 1 : 0;
      tag.parameter = run.slot->parameter;
    }
  }
  return tags;
}

std::vector<double> rate_factors(const Network& network) {
  std::vector<double> factors;
  factors.reserve(network.parameters.size());
  for (const Parameter& parameter : network.parameters)
    factors.push_back(parameter.group.rate_factor);
  return factors;
}

std::vector<LayerCurvature> fresh_curvature(const Network& network) {
  std::vector<LayerCurvature> layers;
  layers.reserve(network.parameters.size());
  for (const Parameter& parameter : network.parameters) {
    layers.push_back({is_preconditioned(parameter) ? static_cast<double>(parameter.positions) : 0,
                      static_cast<double>(parameter.slices()),
                      static_cast<double>(parameter.shape.elements())});
  }
  return layers;
}

}  // namespace

Rank::Rank(const Plan& plan, int rank, const DeviceContext& context, CompiledKernels& kernels)
    : plan_(&plan),
      at_(plan.mesh().coordinates(rank)),
      backend_(&context.backend()),
      communicator_(&context.communicator(rank)),
      kernels_(&kernels),
      side_bytes_((plan.memory(at_).host - state().host_bytes) / 2),
      device_(backend_->allocate_device(plan.memory(at_).device())),
      host_(backend_->allocate_host(plan.memory(at_).host)),
      stream_set_(plan, at_, *backend_) {
  initialize_state();  // a rehearsal follows the tags
  if (backend_->kind() == DeviceKind::Cuda) rehearse(kernels);
  capture_runs();
  if (backend_->kind() == DeviceKind::Cuda) initialize_state();
}

// CUDA loads a kernel at its first launch, and may stop the whole device for that. In a step,
// beside a receive that spins, it would deadlock; and a graph cannot capture it.
void Rank::rehearse(CompiledKernels& kernels) {
  for (const Program& program : plan_->programs) {
    for_each_instruction(*plan_, program.rank_program(at_), [&](const IssuedInstruction& issued) {
      if (kernels.needs_rehearsal(issued.instruction()))
        stream_set_.stream(StreamId::Compute).run(bind(issued));
    });
  }
  stream_set_.drain();
}

Rank::RunKey Rank::key_of(const IssuedInstruction& issued) {
  BySegment<int64_t> base = issued.call->base;
  base[Segment::HostFrame] = 0;
  return {issued.call->function, issued.index, base};
}

void Rank::capture_runs() {
  int64_t budget = graph_budget(*plan_);
  for (const Program& program : plan_->programs) {
    for_each_instruction(*plan_, program.rank_program(at_), [&](const IssuedInstruction& first) {
      const int length = stream_set_.run_length(first);
      if (length == 0 || budget == 0 || graphs_.contains(key_of(first))) return;
      const int64_t launches = launches_in(*plan_, first, length);
      if (launches < kShortestGraph || launches > budget) return;
      std::function<void()> launch_graph =
          stream_set_.stream(StreamId::Compute).capture(bind_run(first, length));
      budget = launch_graph ? budget - launches : 0;
      if (launch_graph) graphs_[key_of(first)] = std::move(launch_graph);
    });
  }
}

Rank::TimedKey Rank::timed_key(const IssuedInstruction& issued, int side) {
  return {issued.call, issued.index, issued.instruction().route.action == Action::Copy ? side : 0};
}

void Rank::prepare_tracing(const RankProgram& rank_program) {
  if (!prepared_for_tracing_.insert(&rank_program).second) return;
  int64_t budget = graph_budget(*plan_);
  for_each_instruction(*plan_, rank_program, [&](const IssuedInstruction& first) {
    const Route& route = first.instruction().route;
    const bool copies = route.action == Action::Copy;
    const int length = copies ? 1 : stream_set_.run_length(first);
    Stream& stream = stream_set_.stream(route.stream);
    const int64_t launches = copies ? 1 : launches_in(*plan_, first, length);
    for (int side = 0; side < (copies ? 2 : 1) && length > 0 && launches <= budget; ++side) {
      TimedGraph launch_graph = stream.capture_timed(length, [&](int piece) {
        IssuedInstruction issued = first;
        issued.index += piece;
        copies ? add_copy(issued, side, stream) : stream.run(bind(issued));
      });
      budget = launch_graph ? budget - launches : 0;
      if (launch_graph) timed_graphs_[timed_key(first, side)] = std::move(launch_graph);
    }
  });
}

void Rank::initialize_state() {
  const auto clear = [&](const PageArray& array) {
    const std::span memory = bytes(array.operand);
    if (array.on_host || memory.empty())
      return static_cast<void>(std::ranges::fill(memory, std::byte{0}));
    const Launch launch =
        backend_->compile({make_op<Clear>(), {{}, {flat(std::ssize(memory), DType::U8)}}});
    stream_set_.stream(StreamId::Compute).run({&launch, {}, {memory.data()}});
    stream_set_.drain();
  };
  const auto initialize = [&](const ParamStore& store) {
    owned_runs_[&store] = store.owned_runs(at_.dp_rank);
    if (!store.values.exists()) return;
    clear(store.values);  // the padding in a page must be zero
    if (store.has_own_masters()) clear(store.masters);
    for (const OptimizerState& each : store.optimizer_state) clear(each.array);
    if (store.average.exists()) clear(store.average);
    if (!store.tags.exists() && !store.host_tags.exists()) return;
    const std::vector<PageTag> tags =
        page_tags(*plan_->network, store, owned_runs(store), &store == &state().factors);
    for (const PageArray* array : {&store.tags, &store.host_tags}) {
      if (array->exists()) write<PageTag>(array->operand, tags);
    }
  };
  for (const ParamStore* store : state().parameter_stores()) initialize(*store);
  initialize(state().factors);
  if (state().has_rate_factors())
    write<double>(state().rate_factors.operand, rate_factors(*plan_->network));
  if (state().preconditions())
    write<LayerCurvature>(state().curvature.operand, fresh_curvature(*plan_->network));
  write<OptimizerClock>(state().clock, std::array{OptimizerClock{}});
  std::ranges::fill(bytes(state().host_sums_start), std::byte{0});
}

std::span<std::byte> Rank::bytes(const Operand& operand, const FunctionCall& call, int side) const {
  const Segment segment = plan_->buffers[operand.buffer].segment;
  std::byte* arena = on_host(segment) ? host_.get() : device_.get();
  if (segment == Segment::HostFrame) arena += side * side_bytes_;
  return {arena + plan_->address(call, operand, at_.dp_rank), static_cast<size_t>(operand.bytes)};
}

KernelCall Rank::bind(const IssuedInstruction& issued) const {
  const Instruction& instruction = issued.instruction();
  const auto address = [&](const Operand& operand) { return bytes(operand, *issued.call).data(); };
  KernelCall call{&kernels_->of(instruction),
                  std::vector<std::byte*>(instruction.inputs.size()),
                  std::vector<std::byte*>(instruction.outputs.size()),
                  instruction.workspace ? address(*instruction.workspace) : nullptr,
                  instruction.part,
                  instruction.outputs[0].commutes};
  std::ranges::transform(instruction.inputs, call.inputs.begin(), address);
  std::ranges::transform(instruction.outputs, call.outputs.begin(), address);
  return call;
}

void Rank::begin(const RankProgram& rank_program, int side, bool traced) {
  side_ = side;
  tracer_.reset();
  if (traced) tracer_.emplace(rank_program);
  stream_set_.begin(rank_program);
}

void Rank::start(const IssuedInstruction& issued) {
  if (launched_ > 0) {
    if (--launched_ == 0) stream_set_.after(issued);
    return;
  }
  const Instruction& instruction = issued.instruction();
  const auto first = [&](const std::vector<Operand>& operands) {
    return operands.empty() ? std::span<std::byte>() : bytes(operands[0], *issued.call, side_);
  };
  Stream& stream = stream_set_.stream(instruction.route.stream);
  std::vector<Event> events = stream_set_.before(issued);
  if (instruction.route.communicates()) {
    if (tracer_) tracer_->began(issued, stream);
    communicator_->post({{instruction.route, instruction.type, first(instruction.inputs),
                          first(instruction.outputs)},
                         &stream,
                         std::move(events)});
    return;
  }
  for (const Event& event : events) stream.wait(event);
  if (start_on_threads(issued, stream) || start_timed(issued)) return;
  if (tracer_) tracer_->began(issued, stream);
  if (instruction.route.action == Action::Copy) {
    add_copy(issued, side_, stream);
  } else {
    start_kernel(issued, stream);
  }
  if (tracer_) tracer_->ended(issued, stream);
  stream_set_.after(issued);
}

std::vector<ThreadedCall> Rank::bind_run(const IssuedInstruction& first, int length) const {
  std::vector<ThreadedCall> calls;
  calls.reserve(length);
  for (IssuedInstruction issued = first; issued.index < first.index + length; ++issued.index) {
    ThreadedCall& each =
        calls.emplace_back(ThreadedCall{bind(issued), issued.instruction().sequence(), {}});
    for (const int index : issued.instruction().follows) {
      if (index >= first.index) each.follows.push_back(index - first.index);
    }
  }
  return calls;
}

bool Rank::start_on_threads(const IssuedInstruction& first, Stream& stream) {
  const int length = plan_->threads() > 1 ? stream_set_.run_length(first) : 0;
  if (length < 2) return false;
  std::vector<ThreadedCall>& calls = threaded_runs_[key_of(first)];
  if (calls.empty()) calls = bind_run(first, length);
  for (IssuedInstruction issued = first; ThreadedCall & each : calls) {
    each.call.launch = &kernels_->of(issued.instruction());  // a tracer may have put in its own
    if (tracer_) tracer_->time_itself(issued, each.call);
    ++issued.index;
  }
  stream.run_together(calls);
  launched_ = length - 1;
  return true;
}

bool Rank::start_timed(const IssuedInstruction& first) {
  if (!tracer_) return false;
  const auto recording = timed_graphs_.find(timed_key(first, side_));
  if (recording == timed_graphs_.end()) return false;
  const std::vector<TimingEvent> timing_events = recording->second();
  tracer_->timed_by(first, timing_events);
  launched_ = count_of(timing_events) - 2;
  if (launched_ == 0) stream_set_.after(first);
  return true;
}

void Rank::add_copy(const IssuedInstruction& issued, int side, Stream& stream) const {
  const std::span from = bytes(issued.instruction().inputs[0], *issued.call, side);
  stream.copy(bytes(issued.instruction().outputs[0], *issued.call, side).data(), from.data(),
              std::ssize(from));
}

void Rank::start_kernel(const IssuedInstruction& issued, Stream& stream) {
  if (issued.instruction().route.stream == StreamId::Host) return stream.run_on_host(bind(issued));
  const int length = graphs_.empty() || tracer_ ? 0 : stream_set_.run_length(issued);
  const auto recording = length > 0 ? graphs_.find(key_of(issued)) : graphs_.end();
  if (recording == graphs_.end()) return stream.run(bind(issued));
  recording->second();
  launched_ = length - 1;
}

bool Rank::finished(const IssuedInstruction& message) {
  if (!communicator_->delivered(message.instruction().route.stream)) return false;
  if (tracer_) tracer_->ended(message, stream_set_.stream(message.instruction().route.stream));
  stream_set_.after(message);
  return true;
}

}  // namespace isotrain
