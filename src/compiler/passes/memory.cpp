#include <map>
#include <tuple>
#include <utility>

#include "compiler/emit/packing.h"
#include "compiler/passes/passes.h"

namespace isotrain {
namespace {

/// Collects the lifetimes of things named by a key.
template <class Key>
class Lifetimes {
 public:
  void use(const Key& key, int64_t bytes, int from, int until) {
    const auto [entry, is_new] = numbers_.emplace(key, count_of(items_));
    if (is_new) items_.push_back({0, from, until});
    Lifetime& item = items_[entry->second];
    item.bytes = std::max(item.bytes, round_up(bytes, kTileAlignment));
    item.last = std::max(item.last, until);
  }

  /// Packs its things, and is then one thing of `outer`.
  template <class Outer>
  void pack_into(Lifetimes<Outer>& outer, const Outer& key) {
    outer.use(key, pack_all(), items_.front().first,
              std::ranges::max(items_, {}, &Lifetime::last).last);
  }

  int64_t pack_all() { return pack(items_); }
  int64_t offset(const Key& key) const { return items_[numbers_.at(key)].offset; }

 private:
  std::map<Key, int> numbers_;
  std::vector<Lifetime> items_;
};

/// Scratch buffers take each other's place only within a pool, so that a core writes to lines that
/// it has used itself, and waits for no other. Each thread has a pool. The buffers that threads
/// share have one for each size, since those of one size are divided alike.
using Pool = std::pair<int, int64_t>;

Pool pool_of(const Buffer& buffer) {
  return {buffer.thread, buffer.thread == Buffer::kSeveralThreads ? buffer.bytes : 0};
}

/// The last of so many kernels after one that runs aside.
int end_of_overlap(const Function& function, int aside, int overlapped) {
  int last = aside;
  for (int left = overlapped; left > 0 && last + 1 < count_of(function.instructions);)
    left -= function.instructions[++last].is_aside ? 0 : 1;
  return last;
}

void assign_scratch(Plan& plan, Function& function, int overlapped) {
  function.extent_bytes = {};
  if (plan.threads() > 1) split_scratch_by_thread(plan, function);
  std::map<Pool, Lifetimes<int>> pools;
  for (int i = 0; i < count_of(function.instructions); ++i) {
    // The parts of a kernel run at once.
    const KernelPart& part = function.instructions[i].part;
    const int first = i - part.number;
    const int last = function.instructions[i].is_aside ? end_of_overlap(function, i, overlapped)
                                                       : first + part.count - 1;
    function.instructions[i].for_each_operand([&](const Operand& operand, bool, bool) {
      const Buffer& buffer = plan.buffers[operand.buffer];
      if (buffer.segment == Segment::Scratch)
        pools[pool_of(buffer)].use(operand.buffer, buffer.bytes, first, last);
    });
  }
  Lifetimes<Pool> scratch;
  for (auto& [pool, buffers] : pools) buffers.pack_into(scratch, pool);
  scratch.pack_all();
  for (const Instruction& instruction : function.instructions) {
    instruction.for_each_operand([&](const Operand& operand, bool, bool) {
      Buffer& buffer = plan.buffers[operand.buffer];
      if (buffer.segment == Segment::Scratch)
        buffer.offset =
            scratch.offset(pool_of(buffer)) + pools[pool_of(buffer)].offset(operand.buffer);
      function.chunk[buffer.segment] = buffer.chunk;
      int64_t& extent = function.extent_bytes[buffer.segment];
      extent = std::max(extent, buffer.offset + round_up(buffer.bytes, kTileAlignment));
    });
  }
}

/// The last call during which each call may still be running. A send is known to have left only
/// when the next on its stream starts; to reuse its memory sooner would make compute wait for it.
std::vector<int> running_until(const Plan& plan, const RankProgram& rank_program) {
  std::vector<int> until(rank_program.calls.size());
  ByStream<int> next_send{};
  next_send.fill(count_of(rank_program.calls));
  for (int i = count_of(rank_program.calls) - 1; i >= 0; --i) {
    const Route& route = plan.functions[rank_program.calls[i].function].instructions.back().route;
    until[i] = route.action == Action::Send ? std::exchange(next_send[route.stream], i) : i;
  }
  return until;
}

/// A microbatch, a chunk and a segment.
using Frame = std::tuple<int, int, Segment>;

/// Calls `visit(call number, frame, bytes)` for each use of a microbatch's frame.
template <class Visit>
void for_each_frame_use(const Plan& plan, const RankProgram& rank_program, Visit visit) {
  for (int i = 0; i < count_of(rank_program.calls); ++i) {
    for (const Segment segment :
         {Segment::Arrival, Segment::Stash, Segment::Deferred, Segment::Departure,
          Segment::GradientArrival, Segment::GradientDeparture, Segment::HostFrame}) {
      const Function& function = plan.functions[rank_program.calls[i].function];
      const int64_t bytes = function.extent_bytes[segment];
      if (bytes > 0)
        visit(i, Frame{rank_program.calls[i].microbatch, function.chunk[segment], segment}, bytes);
    }
  }
}

/// The device's arena holds the state, then the scratch, then the frames.
void assign_frames(const Plan& plan, const RankState& state, RankProgram& rank_program) {
  const std::vector<int> until = running_until(plan, rank_program);
  Lifetimes<Frame> device;
  Lifetimes<Frame> host;
  for_each_frame_use(plan, rank_program, [&](int i, const Frame& frame, int64_t bytes) {
    if (on_host(std::get<Segment>(frame))) {
      host.use(frame, bytes, 0, 0);  // the host fills them all before the step
    } else {
      device.use(frame, bytes, i, until[i]);
    }
  });
  rank_program.frame_bytes = device.pack_all();
  rank_program.host_frame_bytes = host.pack_all();

  rank_program.scratch_bytes = 0;
  for (FunctionCall& call : rank_program.calls) {
    call.base[Segment::Scratch] = state.device_bytes;
    rank_program.scratch_bytes = std::max(
        rank_program.scratch_bytes, plan.functions[call.function].extent_bytes[Segment::Scratch]);
  }
  for_each_frame_use(plan, rank_program, [&](int i, const Frame& frame, int64_t /*bytes*/) {
    const Segment segment = std::get<Segment>(frame);
    rank_program.calls[i].base[segment] =
        on_host(segment) ? state.host_bytes + host.offset(frame)
                         : state.device_bytes + rank_program.scratch_bytes + device.offset(frame);
  });
}

}  // namespace

void assign_memory(Plan& plan, int overlapped) {
  for (Function& function : plan.functions) assign_scratch(plan, function, overlapped);
  for (Program& program : plan.programs) {
    for (int rank = 0; rank < program.folded.ranks(); ++rank) {
      assign_frames(plan, plan.state(program.representative(rank)), program.rank_programs[rank]);
    }
  }
}

}  // namespace isotrain
