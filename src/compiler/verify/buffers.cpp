#include "compiler/interval_map.h"
#include "compiler/verify/checks.h"
#include "ir/scratch/workspace.h"

namespace isotrain {
namespace {

/// For each stream, how many of its instructions are known to have finished.
using StreamClock = ByStream<int>;

struct Later {
  StreamClock operator()(StreamClock a, const StreamClock& b) const {
    std::ranges::transform(a, b, a.begin(), [](int x, int y) { return std::max(x, y); });
    return a;
  }
};

bool follows(const StreamClock& later, const StreamClock& earlier) {
  return Later()(later, earlier) == later;
}

/// Whose data some bytes hold: a buffer, in one microbatch or call.
using Owner = std::pair<int, int>;

struct Content {
  Owner owner{-1, -1};
  StreamClock written{};
  StreamClock read{};
};

class BufferChecker {
 public:
  BufferChecker(const Plan& plan, const RankProgram& rank_program, const Coordinates& at)
      : plan_(plan), at_(at), arenas_(plan.memory(at)), precedence_(rank_program) {
    for_each_instruction(plan, rank_program, [&](const IssuedInstruction& issued) {
      issued.instruction().for_each_operand([&](const Operand& operand, bool, bool) {
        const Buffer& buffer = plan.buffers[operand.buffer];
        if (buffer.kept) provide(issued, {operand.buffer, 0, buffer.bytes});
      });
      if (issued.index > 0) return;
      for (const Port& port : issued.function->ports) {
        if (port.input != Port::kLogits) provide(issued, port.operand);
      }
    });
  }

  void check(const IssuedInstruction& issued) {
    const Instruction& instruction = issued.instruction();
    if (instruction.route.action == Action::Kernel) check_kernel(issued);
    if (instruction.route.action == Action::Copy &&
        instruction.inputs[0].bytes != instruction.outputs[0].bytes) {
      complain(issued, "copies between buffers of different lengths");
    }
    const auto is_later = [](int now) { return [now](int wait) { return wait >= now; }; };
    if (std::ranges::any_of(instruction.waits, is_later(issued.index)) ||
        std::ranges::any_of(issued.call->waits, is_later(issued.call_index), &CallWait::call)) {
      complain(issued, "waits for something that is issued after it");
    }
    StreamClock now = precedence_.before(issued);
    ++now[instruction.route.stream];
    precedence_.finish(issued, now);
    instruction.for_each_operand([&](const Operand& operand, bool reads, bool writes) {
      check_bounds(issued, operand);
      use(issued, operand, now, reads, writes);
    });
  }

 private:
  [[noreturn]] void complain(const IssuedInstruction& issued, const std::string& what) const {
    reject(at_, describe(plan_, issued) + ' ' + what);
  }

  const std::string& name(const Operand& operand) const {
    return plan_.buffers[operand.buffer].name;
  }

  int64_t begin_of(const IssuedInstruction& issued, const Operand& operand) const {
    return in_space(on_host(plan_.buffers[operand.buffer].segment) ? 1 : 0,
                    plan_.address(*issued.call, operand, at_.dp_rank));
  }

  Owner owner_of(const IssuedInstruction& issued, const Operand& operand) const {
    const Segment segment = plan_.buffers[operand.buffer].segment;
    if (segment == Segment::State || segment == Segment::HostState) return {operand.buffer, -1};
    return {operand.buffer,
            segment == Segment::Scratch ? issued.call_index : issued.call->microbatch};
  }

  void provide(const IssuedInstruction& issued, const Operand& operand) {
    const int64_t begin = begin_of(issued, operand);
    memory_.assign(begin, begin + operand.bytes, {owner_of(issued, operand)});
  }

  void check_kernel(const IssuedInstruction& issued) const {
    const Instruction& instruction = issued.instruction();
    const Kernel& kernel = plan_.kernels[instruction.kernel];
    const auto fits = [&](const Operand& operand, const Shape& shape) {
      const bool aligned = plan_.address(*issued.call, operand, at_.dp_rank) % kTileAlignment == 0;
      return operand.bytes >= shape.bytes() && (aligned || shape.type == DType::I64);
    };
    const bool on_the_host = instruction.route.stream == StreamId::Host;
    instruction.for_each_operand([&](const Operand& operand, bool, bool) {
      if (on_host(plan_.buffers[operand.buffer].segment) != on_the_host)
        complain(issued, "cannot reach " + name(operand) + " from where it runs");
    });
    const int64_t given_bytes = instruction.workspace ? instruction.workspace->bytes : 0;
    if (!std::ranges::equal(instruction.inputs, kernel.tiles.inputs, fits) ||
        !std::ranges::equal(instruction.outputs, kernel.tiles.outputs, fits) ||
        given_bytes < instruction.part.workspace_bytes(
                          kernel.workspace_bytes(on_the_host ? DeviceKind::Cpu : plan_.device))) {
      complain(issued, "has an operand that is too short or not aligned");
    }
    instruction.for_each_operand([&](const Operand& written, bool /*reads*/, bool writes) {
      instruction.for_each_operand([&](const Operand& other, bool, bool) {
        if (!writes || &other == &written) return;
        const int64_t gap = begin_of(issued, other) - begin_of(issued, written);
        if (gap < written.bytes && -gap < other.bytes) {
          complain(issued, fmt::format("writes {} over its own {}", name(written), name(other)));
        }
      });
    });
  }

  void check_bounds(const IssuedInstruction& issued, const Operand& operand) const {
    const Buffer& buffer = plan_.buffers[operand.buffer];
    const int last_replica = plan_.mesh().dp - 1;
    if (operand.offset < 0 ||
        operand.offset + plan_.mesh().shard_of(last_replica) * operand.dp_stride + operand.bytes >
            buffer.bytes ||
        plan_.address(*issued.call, operand, last_replica) + operand.bytes >
            (on_host(buffer.segment) ? arenas_.host : arenas_.device())) {
      complain(issued, "reaches outside " + buffer.name + " or its arena");
    }
  }

  void use(const IssuedInstruction& issued, const Operand& operand, const StreamClock& now,
           bool reads, bool writes) {
    const Owner owner = owner_of(issued, operand);
    const StreamId stream = issued.instruction().route.stream;
    const int64_t begin = begin_of(issued, operand);
    memory_.for_each(begin, begin + operand.bytes, [&](Content& content) {
      if (reads && content.owner != owner) {
        complain(issued, fmt::format("reads {}, which was never written or has been overwritten",
                                     name(operand)));
      }
      if (reads && !follows(now, content.written)) {
        complain(issued,
                 fmt::format("reads {} without waiting until it is written", name(operand)));
      }
      if (writes && !follows(now, Later()(content.written, content.read))) {
        complain(issued, fmt::format("writes {} over bytes that are still in use", name(operand)));
      }
      content.read[stream] = now[stream];
    });
    if (writes) memory_.assign(begin, begin + operand.bytes, {owner, now});
  }

  const Plan& plan_;
  Coordinates at_;
  MemoryUse arenas_;
  Precedence<StreamClock, Later> precedence_;
  IntervalMap<Content> memory_;
};

}  // namespace

void check_buffers(const Plan& plan, const RankProgram& rank_program, const Coordinates& at) {
  BufferChecker checker(plan, rank_program, at);
  for_each_instruction(plan, rank_program,
                       [&](const IssuedInstruction& issued) { checker.check(issued); });
}

}  // namespace isotrain
