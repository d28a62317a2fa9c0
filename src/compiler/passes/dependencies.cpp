#include <algorithm>
#include <map>

#include "compiler/interval_map.h"
#include "compiler/passes/passes.h"

namespace isotrain {

namespace {

struct Access {
  StreamId stream;
  int64_t begin, end;
  bool writes;
};

/// Finds, for each piece of work in turn, what each of its streams must wait for in earlier ones.
class HazardTracker {
 public:
  std::vector<CallWait> issue(int item, const std::vector<Access>& accesses) {
    std::map<StreamId, Latest> needed;
    for (const Access& access : accesses) {
      Latest& latest = needed[access.stream];
      memory_.for_each(access.begin, access.end, [&](const Users& users) {
        include(latest, users.writers);
        if (access.writes) include(latest, users.readers);
      });
    }
    for (const Access& access : accesses) {
      if (access.writes) memory_.assign(access.begin, access.end, {});
    }
    for (const Access& access : accesses) {
      memory_.for_each(access.begin, access.end, [&](Users& users) {
        (access.writes ? users.writers : users.readers)[access.stream] = item + 1;
      });
    }

    std::vector<CallWait> waits;
    for (const auto& [waiter, latest] : needed) {
      for (int number = 0; number < kStreams; ++number) {
        const auto stream = static_cast<StreamId>(number);
        int& awaited = awaited_[waiter][stream];
        if (stream == waiter || latest[stream] <= awaited) continue;
        awaited = latest[stream];
        waits.push_back({waiter, awaited - 1, stream});
      }
    }
    return waits;
  }

 private:
  /// On each stream, one more than the number of an item, or 0 for none.
  struct Latest : ByStream<int> {
    Latest() : ByStream<int>{} {}
  };
  struct Users {
    Latest writers, readers;
  };

  static void include(Latest& into, const Latest& from) {
    std::ranges::transform(into, from, into.begin(), [](int a, int b) { return std::max(a, b); });
  }

  IntervalMap<Users> memory_;
  ByStream<Latest> awaited_;
};

Access access_of(const Plan& plan, StreamId stream, const Operand& operand, bool writes) {
  const auto [begin, end] = plan.reach(operand);
  return {stream, begin, end, writes};
}

void order_instructions(const Plan& plan, Function& function) {
  const auto stream_of = [](const Instruction& instruction) { return instruction.route.stream; };
  if (std::ranges::adjacent_find(function.instructions, std::not_equal_to(), stream_of) ==
      function.instructions.end())
    return;
  HazardTracker tracker;
  for (int i = 0; i < count_of(function.instructions); ++i) {
    Instruction& instruction = function.instructions[i];
    std::vector<Access> accesses;
    instruction.for_each_operand([&](const Operand& operand, bool /*reads*/, bool writes) {
      const int64_t space = in_space(static_cast<int>(plan.buffers[operand.buffer].segment), 0);
      Access& access =
          accesses.emplace_back(access_of(plan, instruction.route.stream, operand, writes));
      access.begin += space;
      access.end += space;
    });
    for (const CallWait& wait : tracker.issue(i, accesses)) instruction.waits.push_back(wait.call);
  }
}

/// What each stream of a function reads and writes: a span of each buffer of the state, and a span
/// of each other segment.
using Footprint = std::vector<std::pair<Segment, Access>>;

Footprint footprint_of(const Plan& plan, const Function& function) {
  std::map<std::tuple<Segment, int, StreamId, bool>, Access> spans;
  for (const Instruction& instruction : function.instructions) {
    instruction.for_each_operand([&](const Operand& operand, bool /*reads*/, bool writes) {
      const Segment segment = plan.buffers[operand.buffer].segment;
      const bool by_itself = segment == Segment::State || segment == Segment::HostState;
      const Access access = access_of(plan, instruction.route.stream, operand, writes);
      Access& span =
          spans
              .try_emplace({segment, by_itself ? operand.buffer : -1, access.stream, writes},
                           access)
              .first->second;
      span.begin = std::min(span.begin, access.begin);
      span.end = std::max(span.end, access.end);
    });
  }
  Footprint footprint;
  for (const auto& [key, span] : spans) footprint.emplace_back(std::get<Segment>(key), span);
  return footprint;
}

void order_calls(const std::vector<Footprint>& footprints, RankProgram& rank_program) {
  HazardTracker tracker;
  for (int i = 0; i < count_of(rank_program.calls); ++i) {
    FunctionCall& call = rank_program.calls[i];
    std::vector<Access> accesses;
    for (const auto& [segment, span] : footprints[call.function]) {
      const int64_t base = in_space(on_host(segment) ? 1 : 0, call.base[segment]);
      accesses.push_back({span.stream, base + span.begin, base + span.end, span.writes});
    }
    call.waits = tracker.issue(i, accesses);
  }
}

/// The host runs ahead of a GPU, so only a wait keeps a receive from spinning beside the kernels
/// that were issued before it.
void hold_back_receives(const Plan& plan, RankProgram& rank_program) {
  int last_compute = -1;
  for (int i = 0; i < count_of(rank_program.calls); ++i) {
    FunctionCall& call = rank_program.calls[i];
    const std::vector<Instruction>& instructions = plan.functions[call.function].instructions;
    const auto action_of = [](const Instruction& each) { return each.route.action; };
    const auto stream_of = [](const Instruction& each) { return each.route.stream; };
    if (std::ranges::find(instructions, StreamId::Compute, stream_of) != instructions.end()) {
      last_compute = i;
      continue;
    }
    const auto receive = std::ranges::find(instructions, Action::Receive, action_of);
    if (receive == instructions.end() || last_compute < 0) continue;
    std::erase_if(call.waits, [&](const CallWait& wait) {
      return wait.waiter == receive->route.stream && wait.stream == StreamId::Compute;
    });
    call.waits.push_back({receive->route.stream, last_compute, StreamId::Compute});
  }
}

}  // namespace

void add_dependencies(Plan& plan) {
  std::vector<Footprint> footprints;
  for (Function& function : plan.functions) {
    footprints.push_back(footprint_of(plan, function));
    order_instructions(plan, function);
  }
  for (Program& program : plan.programs) {
    for (RankProgram& rank_program : program.rank_programs) {
      order_calls(footprints, rank_program);
      if (!plan.receives_early()) hold_back_receives(plan, rank_program);
    }
  }
}

}  // namespace isotrain
