#include "runtime/rank.h"

#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "ir/optim/step_ops.h"
#include "ir/optim/thor.h"

namespace isotrain {

namespace {

/// A shorter run is launched as fast without a recording, and each recorded kernel takes some of
/// the driver's memory.
constexpr int kShortestRecording = 4;
constexpr int kMostRecordedKernels = 1 << 17;

std::vector<BlockTag> block_tags(const Network& network, const Store& store,
                                 const std::vector<OwnedRun>& runs, bool of_factors) {
  std::vector<BlockTag> tags(store.owned_blocks);
  for (const OwnedRun& run : runs) {
    const Parameter& parameter = network.parameters[run.slot->parameter];
    const int64_t blocks_of_inputs =
        FactorLayout(parameter.tile(run.slot->slice)).of_inputs * kBlocksPerFactor;
    for (int64_t block = run.first_in_slot; block < run.first_in_slot + run.blocks; ++block) {
      BlockTag& tag = tags[run.first_owned + block - run.first_in_slot];
      tag.id = of_factors ? static_cast<uint32_t>(block >= blocks_of_inputs)
                          : static_cast<uint32_t>(run.slot->first_id + block);
      tag.counted = run.counted ? 1 : 0;
      tag.norm_or_bias = parameter.dims.size() == 1 ? 1 : 0;
      tag.parameter = run.slot->parameter;
    }
  }
  return tags;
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

Rank::Rank(const Plan& plan, int rank, const Site& site, Launches& launches)
    : plan_(&plan),
      at_(plan.mesh().coordinates(rank)),
      backend_(&site.backend()),
      courier_(&site.courier(rank)),
      launches_(&launches),
      side_bytes_((plan.memory(at_).host - state().host_bytes) / 2),
      device_(backend_->allocate_device(plan.memory(at_).device())),
      host_(backend_->allocate_host(plan.memory(at_).host)),
      sequencer_(plan, at_, *backend_) {
  initialize_state();  // a rehearsal follows the tags
  compile(launches);
  record_runs();
  if (backend_->kind() == DeviceKind::Cuda) initialize_state();
}

void Rank::compile(Launches& launches) {
  for (const Program& program : plan_->programs) {
    for_each_step(*plan_, program.script(at_), [&](const Step& step) {
      const int index = step.instruction().kernel;
      if (index < 0) return;
      const bool on_the_host = step.instruction().route.stream == Stream::Host;
      Launch& launch =
          (on_the_host ? launches.host : launches.device)[launch_index(step.instruction())];
      if (launch) return;
      launch = on_the_host ? cpu::compile(plan_->kernels[index])
                           : backend_->compile(plan_->kernels[index]);
      // CUDA loads a kernel at its first launch, and may stop the whole device for that. In a step,
      // beside a receive that spins, it would deadlock; and a graph cannot capture it.
      if (!on_the_host && backend_->kind() == DeviceKind::Cuda)
        sequencer_.queue(Stream::Compute).run(bind(step));
    });
  }
  sequencer_.drain();
}

Rank::RunKey Rank::key_of(const Step& step) {
  BySegment<int64_t> base = step.call->base;
  base[Segment::HostFrame] = 0;
  return {step.call->body, step.index, base};
}

void Rank::record_runs() {
  int budget = plan_->threads() > 1 ? 0 : kMostRecordedKernels;
  for (const Program& program : plan_->programs) {
    for_each_step(*plan_, program.script(at_), [&](const Step& first) {
      const int length = sequencer_.run_length(first);
      if (length < kShortestRecording || length > budget || recordings_.contains(key_of(first)))
        return;
      std::vector<KernelCall> calls;
      for (Step step = first; step.index < first.index + length; ++step.index)
        calls.push_back(bind(step));
      std::function<void()> replay = sequencer_.queue(Stream::Compute).record(calls);
      budget = replay ? budget - length : 0;
      if (replay) recordings_[key_of(first)] = std::move(replay);
    });
  }
}

Rank::TimedKey Rank::timed_key(const Step& step, int side) {
  return {step.call, step.index, step.instruction().route.action == Action::Copy ? side : 0};
}

void Rank::prepare_tracing(const Script& script) {
  if (!prepared_for_tracing_.insert(&script).second) return;
  int budget = plan_->threads() > 1 ? 0 : kMostRecordedKernels;
  for_each_step(*plan_, script, [&](const Step& first) {
    const Route& route = first.instruction().route;
    const bool copies = route.action == Action::Copy;
    const int length = copies ? 1 : sequencer_.run_length(first);
    Queue& queue = sequencer_.queue(route.stream);
    for (int side = 0; side < (copies ? 2 : 1) && length > 0 && length <= budget; ++side) {
      TimedReplay replay = queue.record_timed(length, [&](int piece) {
        Step step = first;
        step.index += piece;
        copies ? add_copy(step, side, queue) : queue.run(bind(step));
      });
      budget = replay ? budget - length : 0;
      if (replay) timed_recordings_[timed_key(first, side)] = std::move(replay);
    }
  });
}

void Rank::initialize_state() {
  const auto clear = [&](const BlockArray& array) {
    const std::span memory = bytes(array.operand);
    if (array.on_host || memory.empty())
      return static_cast<void>(std::ranges::fill(memory, std::byte{0}));
    const Launch launch =
        backend_->compile({make_op<Clear>(), {{}, {flat(std::ssize(memory), DType::U8)}}});
    sequencer_.queue(Stream::Compute).run({&launch, {}, {memory.data()}});
    sequencer_.drain();
  };
  for (const Store* store : {&state().weights, &state().statistics, &state().factors}) {
    if (!store->values.exists()) continue;
    owned_runs_[store] = store->owned_runs(at_.replica);
    clear(store->values);  // the padding in a block must be zero
    if (store->has_own_masters()) clear(store->masters);
    std::ranges::for_each(store->moments, clear);
    const std::vector<BlockTag> tags =
        block_tags(*plan_->network, *store, owned_runs(*store), store == &state().factors);
    for (const BlockArray* array : {&store->tags, &store->host_tags}) {
      if (array->exists()) write<BlockTag>(array->operand, tags);
    }
  }
  if (state().preconditions())
    write<LayerCurvature>(state().curvature.operand, fresh_curvature(*plan_->network));
  write<OptimizerClock>(state().clock, std::array{OptimizerClock{}});
  std::ranges::fill(bytes(state().host_sums_start), std::byte{0});
}

std::span<std::byte> Rank::bytes(const Operand& operand, const BodyCall& call, int side) const {
  const Segment segment = plan_->buffers[operand.buffer].segment;
  std::byte* arena = on_host(segment) ? host_.get() : device_.get();
  if (segment == Segment::HostFrame) arena += side * side_bytes_;
  return {arena + plan_->address(call, operand, at_.replica), static_cast<size_t>(operand.bytes)};
}

KernelCall Rank::bind(const Step& step) const {
  const Instruction& instruction = step.instruction();
  const auto address = [&](const Operand& operand) { return bytes(operand, *step.call).data(); };
  KernelCall call{
      &(instruction.route.stream == Stream::Host ? launches_->host
                                                 : launches_->device)[launch_index(instruction)],
      std::vector<std::byte*>(instruction.inputs.size()),
      std::vector<std::byte*>(instruction.outputs.size()),
      instruction.workspace ? address(*instruction.workspace) : nullptr};
  std::ranges::transform(instruction.inputs, call.inputs.begin(), address);
  std::ranges::transform(instruction.outputs, call.outputs.begin(), address);
  return call;
}

void Rank::begin(const Script& script, int side, bool traced) {
  side_ = side;
  tracer_.reset();
  if (traced) tracer_.emplace(script);
  sequencer_.begin(script);
}

void Rank::start(const Step& step) {
  if (replayed_ > 0) {
    if (--replayed_ == 0) sequencer_.after(step);
    return;
  }
  const Instruction& instruction = step.instruction();
  const auto first = [&](const std::vector<Operand>& operands) {
    return operands.empty() ? std::span<std::byte>() : bytes(operands[0], *step.call, side_);
  };
  Queue& queue = sequencer_.queue(instruction.route.stream);
  std::vector<Mark> marks = sequencer_.before(step);
  if (instruction.route.communicates()) {
    if (tracer_) tracer_->began(step, queue);
    courier_->post({{instruction.route, instruction.type, first(instruction.inputs),
                     first(instruction.outputs)},
                    &queue,
                    std::move(marks)});
    return;
  }
  for (const Mark& mark : marks) queue.wait(mark);
  if (start_on_threads(step, queue) || start_timed(step)) return;
  if (tracer_) tracer_->began(step, queue);
  if (instruction.route.action == Action::Copy) {
    add_copy(step, side_, queue);
  } else {
    start_kernel(step, queue);
  }
  if (tracer_) tracer_->ended(step, queue);
  sequencer_.after(step);
}

bool Rank::start_on_threads(const Step& first, Queue& queue) {
  const int length = plan_->threads() > 1 ? sequencer_.run_length(first) : 0;
  if (length < 2) return false;
  std::vector<ThreadedCall> calls;
  for (Step step = first; step.index < first.index + length; ++step.index) {
    ThreadedCall& each =
        calls.emplace_back(ThreadedCall{bind(step), step.instruction().thread, {}});
    for (const int index : step.instruction().follows) {
      if (index >= first.index) each.follows.push_back(index - first.index);
    }
    if (tracer_) tracer_->time_itself(step, each.call);
  }
  queue.run_together(calls);
  replayed_ = length - 1;
  return true;
}

bool Rank::start_timed(const Step& first) {
  if (!tracer_) return false;
  const auto recording = timed_recordings_.find(timed_key(first, side_));
  if (recording == timed_recordings_.end()) return false;
  const std::vector<Stamp> stamps = recording->second();
  tracer_->stamped(first, stamps);
  replayed_ = count_of(stamps) - 2;
  if (replayed_ == 0) sequencer_.after(first);
  return true;
}

void Rank::add_copy(const Step& step, int side, Queue& queue) const {
  const std::span from = bytes(step.instruction().inputs[0], *step.call, side);
  queue.copy(bytes(step.instruction().outputs[0], *step.call, side).data(), from.data(),
             std::ssize(from));
}

void Rank::start_kernel(const Step& step, Queue& queue) {
  if (step.instruction().route.stream == Stream::Host) return queue.run_on_host(bind(step));
  const int length = recordings_.empty() || tracer_ ? 0 : sequencer_.run_length(step);
  const auto recording = length > 0 ? recordings_.find(key_of(step)) : recordings_.end();
  if (recording == recordings_.end()) return queue.run(bind(step));
  recording->second();
  replayed_ = length - 1;
}

bool Rank::finished(const Step& message) {
  if (!courier_->delivered(message.instruction().route.stream)) return false;
  if (tracer_) tracer_->ended(message, sequencer_.queue(message.instruction().route.stream));
  sequencer_.after(message);
  return true;
}

}  // namespace isotrain
