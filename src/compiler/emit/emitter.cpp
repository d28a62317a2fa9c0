#include "compiler/emit/emitter.h"

#include <utility>

#include "ir/optim/step_ops.h"
#include "ir/scratch/workspace.h"

namespace isotrain {

namespace {

/// A smaller kernel is done in the time that two threads take to meet.
constexpr int64_t kLeastBytesToDivide = 16 << 10;

}  // namespace

Operand Emitter::scratch(std::string name, int64_t bytes) {
  int64_t unassigned = 0;
  return append({std::move(name), Segment::Scratch, bytes}, unassigned);
}

Operand Emitter::temporary(const std::string& name, int64_t bytes, int thread) {
  const auto [entry, is_new] = temporaries_.try_emplace({name, bytes, thread});
  if (is_new) entry->second = scratch(name, bytes);
  return entry->second;
}

Operand Emitter::append(Buffer buffer, int64_t& used_bytes) {
  buffer.offset = used_bytes;
  used_bytes += round_up(buffer.bytes, kTileAlignment);
  plan_.buffers.push_back(std::move(buffer));
  return {count_of(plan_.buffers) - 1, 0, plan_.buffers.back().bytes};
}

Instruction& Emitter::add(Instruction instruction) {
  instruction.block = block_;
  return function_.instructions.emplace_back(std::move(instruction));
}

Instruction& Emitter::kernel(OpPtr op, const std::vector<TensorView>& inputs,
                             const std::vector<TensorView>& outputs) {
  Instruction instruction;
  Kernel kernel{std::move(op), {}};
  for (const TensorView& input : inputs) {
    instruction.inputs.push_back(input.operand);
    kernel.tiles.inputs.push_back(input.shape);
  }
  for (const TensorView& output : outputs) {
    instruction.outputs.push_back(output.operand);
    kernel.tiles.outputs.push_back(output.shape);
  }
  const bool on_host = in_host_memory(outputs[0].operand);
  const int64_t workspace_bytes = on_host ? 0 : kernel.workspace_bytes(plan_.device);
  const int parts =
      team_ > 1 && !on_host && kernel.divides() && kernel.tiles.bytes() >= kLeastBytesToDivide
          ? team_
          : 1;
  const int rounds = parts > 1 ? kernel.op->rounds(kernel.tiles, parts) : 1;
  const auto [entry, is_new] = kernel_numbers_.emplace(kernel.describe(), count_of(plan_.kernels));
  if (is_new) plan_.kernels.push_back(std::move(kernel));
  instruction.kernel = entry->second;
  if (on_host) instruction.route.stream = StreamId::Host;
  for (int i = 0;; ++i) {
    instruction.part = {i % parts, parts, i / parts, rounds};
    instruction.thread = on_host ? 0 : thread_ + instruction.part.number;
    const int64_t bytes = instruction.part.workspace_bytes(workspace_bytes);
    if (instruction.part.shares_workspace()) {
      instruction.workspace = temporary("shared workspace", bytes, thread_);
    } else if (bytes > 0) {
      instruction.workspace = temporary("workspace", bytes, instruction.thread);
    }
    if (i + 1 == instruction.part.calls()) return add(std::move(instruction));
    add(instruction);
  }
}

void Emitter::clear(const Operand& buffer) {
  if (buffer.bytes > 0) kernel(make_op<Clear>(), {}, {{buffer, flat(buffer.bytes, DType::U8)}});
}

void Emitter::copy(const Operand& from, const Operand& to) {
  StreamId stream = StreamId::Compute;
  if (in_host_memory(from)) stream = StreamId::Upload;
  if (in_host_memory(to)) stream = StreamId::Download;
  add({{Action::Copy, stream}, {from}, {to}});
}

TensorView Emitter::copy_into(const TensorView& tile, const Operand& room) {
  const TensorView result{room.part(0, tile.operand.bytes), tile.shape};
  copy(tile.operand, result.operand);
  return result;
}

void Emitter::collective(Action action, Axis axis, const Operand& input, const Operand& output,
                         DType type) {
  if (plan_.mesh().size(axis) == 1) return;  // in place, and so nothing to do
  StreamId stream = StreamId::Collective;
  if (axis == Axis::Data || axis == Axis::InGroup) stream = StreamId::Replicas;
  if (axis == Axis::AcrossGroups) stream = StreamId::Groups;
  if (axis == Axis::Tensor && plan_.foreign) stream = StreamId::Compute;
  add({{action, stream, axis}, {input}, {output}, -1, type});
}

void Emitter::send(StreamId stream, int hop, const Operand& message) {
  add({{Action::Send, stream, Axis::Pipeline, hop}, {message}, {}});
}

void Emitter::receive(StreamId stream, int hop, const Operand& message) {
  add({{Action::Receive, stream, Axis::Pipeline, hop}, {}, {message}});
}

int Emitter::finish(std::string name) {
  release_temporaries();
  take_tile(0);
  if (function_.instructions.empty()) return -1;
  function_.name = std::move(name);
  plan_.functions.push_back(std::exchange(function_, {}));
  return count_of(plan_.functions) - 1;
}

}  // namespace isotrain
