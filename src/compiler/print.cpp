#include "compiler/print.h"

#include <fmt/format.h>

#include <numeric>

#include "base/text.h"
#include "compiler/schedule.h"
#include "ir/ops/batched.h"

namespace isotrain {
namespace {

template <class Enum, size_t kCount>
const char* word_for(Enum value, const std::array<const char*, kCount>& names) {
  return names.at(static_cast<size_t>(value));
}

constexpr std::array kStreamNames{"compute",  "collective", "replicas", "upload",
                                  "download", "host",       "act-in",   "act-out",
                                  "grad-in",  "grad-out",   "groups"};
constexpr std::array kActionNames{"kernel",     "copy",           "send",       "receive",
                                  "all_reduce", "reduce_scatter", "all_gather", "all_to_all"};
constexpr std::array kAxisNames{"dp", "tp", "pp", "world", "the group", "the groups"};
constexpr std::array kSegmentNames{"state",      "scratch",   "arrival",      "stash",
                                   "deferred",   "departure", "grad-arrival", "grad-departure",
                                   "host-state", "host-frame"};

std::string print_operands(const Plan& plan, const std::vector<Operand>& operands) {
  std::vector<std::string> pieces;
  for (const Operand& operand : operands) {
    const Buffer& buffer = plan.buffers[operand.buffer];
    pieces.push_back(fmt::format(
        "{}{}@{}:{}{}[{}]", operand.accumulates ? "+" : "", buffer.name,
        word_for(buffer.segment, kSegmentNames), buffer.offset + operand.offset,
        operand.dp_stride != 0 ? fmt::format("+{}r", operand.dp_stride) : "", operand.bytes));
  }
  return join(pieces, " ");
}

std::string print_waits(const std::vector<int>& waits) {
  return waits.empty() ? "" : "  after " + join_numbers(waits, ",");
}

std::string print_sequence(const Plan& plan, const Instruction& instruction) {
  std::string name = instruction.is_aside ? "  aside" : "";
  if (plan.threads() > 1) name = fmt::format("  thread {}", instruction.thread);
  return name + print_waits(instruction.follows);
}

std::string print_waits(const std::vector<CallWait>& waits) {
  std::string text;
  for (const CallWait& wait : waits) {
    text += fmt::format("  {} after {}:{}", word_for(wait.waiter, kStreamNames), wait.call,
                        word_for(wait.stream, kStreamNames));
  }
  return text;
}

std::string print_rank_program(const Plan& plan, const RankProgram& rank_program) {
  std::string text;
  for (int i = 0; i < count_of(rank_program.calls); ++i) {
    const FunctionCall& call = rank_program.calls[i];
    const Function& function = plan.functions[call.function];
    text += fmt::format("{:7}  function {} {}", i, call.function, function.name);
    if (call.microbatch >= 0) text += fmt::format(", microbatch {}", call.microbatch);
    for (int s = 0; s < kSegments; ++s) {
      const auto segment = static_cast<Segment>(s);
      if (function.extent_bytes[segment] == 0 || call.base[segment] == 0) continue;
      text += fmt::format("  {}={}", word_for(segment, kSegmentNames), call.base[segment]);
    }
    text += print_waits(call.waits) + '\n';
  }
  return text;
}

}  // namespace

std::string to_string(const Coordinates& at) {
  return fmt::format("dp_rank {}, tp_rank {}, stage {}", at.dp_rank, at.tp_rank, at.stage);
}

std::string to_string(StreamId stream) { return word_for(stream, kStreamNames); }

std::string name_of(const Plan& plan, const Instruction& instruction) {
  const Route& route = instruction.route;
  if (route.action == Action::Kernel) {
    const Kernel& kernel = plan.kernels[instruction.kernel];
    return tile_of(kernel).op->describe();
  }
  const char* action = word_for(route.action, kActionNames);
  if (!route.communicates()) return action;
  const char* axis = word_for(route.axis, kAxisNames);
  return route.collective() ? fmt::format("{} over {}", action, axis)
                            : fmt::format("{} {}{:+}", action, axis, route.hop);
}

std::string describe(const Plan& plan, const IssuedInstruction& issued) {
  return fmt::format("'{}' (call {} of {}, instruction {})", name_of(plan, issued.instruction()),
                     issued.call_index, issued.function->name, issued.index);
}

namespace {

/// Of the FLOPs of the forward pass, those that are done by slices.
double divided_share(const Graph& graph) {
  double all = 0;
  double divided = 0;
  for (const Block& block : graph.blocks) {
    for (const Node& node : block.forward) {
      for (int slice = 0; node.op && slice < graph.slices(node); ++slice) {
        const double flops = node.op->flops(graph.kernel(node, slice, 1).tiles);
        all += flops;
        if (graph.slices(node) > 1) divided += flops;
      }
    }
  }
  return divided / std::max(all, 1.0);
}

}  // namespace

std::string print_model(const Plan& plan) {
  const Graph& graph = plan.network->training;
  const std::vector<double> costs =
      block_costs(*plan.network, {}, plan.programs[0].batch.grains[0]);
  const double total = std::reduce(costs.begin(), costs.end());
  std::vector<std::vector<std::string>> rows{
      {"block", "name", "stage", "weights", "split", "work", "output"}};
  for (int chunk = 0; chunk < plan.placement.chunks(); ++chunk) {
    const int stage = plan.placement.stage_of_chunk[chunk];
    const Range blocks = plan.placement.blocks(chunk);
    for (int i = blocks.begin; i < blocks.end; ++i) {
      const Block& block = graph.blocks[i];
      double weights = 0;
      double split = 0;
      for (const Node& node : block.forward) {
        for (const ValueId id : node.inputs) {
          const Value& value = graph.values[id];
          if (value.role != Role::Parameter) continue;
          const auto size =
              static_cast<double>(plan.network->parameters[value.parameter].shape.elements());
          weights += size;
          if (value.sharding == Sharding::Sharded) split += size;
        }
      }
      std::vector<std::string> shapes;
      for (const ValueId id : block.outputs.empty() ? std::vector{graph.logits} : block.outputs) {
        const Shape& out = graph.values[id].tiles[0];
        shapes.push_back(to_string(Dims{out.h, out.w, out.c}));
      }
      rows.push_back({std::to_string(i), block.name, std::to_string(stage),
                      fmt::format("{:.0f}", weights),
                      fmt::format("{:.0f}%", 100 * split / std::max(weights, 1.0)),
                      percent(costs[i] / total), join(shapes, ", ")});
    }
  }
  return format_table(rows, "rlrrrrl") +
         fmt::format("--tp divides {} of the forward pass's FLOPs.\n",
                     percent(divided_share(graph)));
}

std::string print_strategy(const Plan& plan) {
  std::vector<std::vector<std::string>> rows{{"block", "name", "stage", "tp mode", "activations"}};
  const std::array uses{"split slices", "split grains", "replicate"};
  for (int i = 0; i < count_of(plan.placement.modes); ++i) {
    rows.push_back({std::to_string(i), plan.network->training.blocks[i].name,
                    std::to_string(plan.placement.stage_of_block(i)),
                    plan.mesh().tp > 1 ? word_for(plan.placement.modes[i], uses) : "one",
                    plan.layout.recompute.contains(i) ? "recompute" : "keep"});
  }
  return format_table(rows, "rlrll");
}

std::string print_schedule(const Plan& plan) { return to_csv(plan.programs[0].schedule); }

std::string print_plan(const Plan& plan) {
  std::string text;
  for (int b = 0; b < count_of(plan.functions); ++b) {
    const Function& function = plan.functions[b];
    text += fmt::format("function {} {}\n", b, function.name);
    for (int i = 0; i < count_of(function.instructions); ++i) {
      const Instruction& instruction = function.instructions[i];
      text += fmt::format("{:7}  {:<10}  {}: {} -> {}{}\n", i,
                          word_for(instruction.route.stream, kStreamNames),
                          name_of(plan, instruction), print_operands(plan, instruction.inputs),
                          print_operands(plan, instruction.outputs),
                          print_waits(instruction.waits) + print_sequence(plan, instruction));
    }
  }
  for (const Program& program : plan.programs) {
    text +=
        fmt::format("program {}{} over {} in {}\n", program.batch.training ? "train" : "evaluate",
                    program.batch.refresh    ? " and refresh"
                    : program.batch.averaged ? " of the average"
                                             : "",
                    counted(program.batch.samples(), "sample"),
                    counted(count_of(program.batch.grains), "grain"));
    for (int rank = 0; rank < program.folded.ranks(); ++rank) {
      const int replica_class = program.folded.coordinates(rank).dp_rank;
      text += fmt::format(
          "  {} (shared by {})\n{}", to_string(program.representative(rank)),
          counted(std::ranges::count(program.class_of_replica, replica_class), "replica"),
          print_rank_program(plan, program.rank_programs[rank]));
    }
  }
  return text;
}

std::string print_memory(const Plan& plan) {
  std::vector<std::vector<std::string>> rows{{"stage", "blocks", "weights", "gradients",
                                              "optimizer", "activations", "workspace", "device",
                                              "host"}};
  for (int stage = 0; stage < plan.mesh().pp; ++stage) {
    const MemoryUse use = plan.largest_memory(stage);
    std::vector<std::string> runs;
    for (int chunk = 0; chunk < plan.placement.chunks(); ++chunk) {
      const Range blocks = plan.placement.blocks(chunk);
      if (plan.placement.stage_of_chunk[chunk] == stage)
        runs.push_back(fmt::format("{}-{}", blocks.begin, blocks.end - 1));
    }
    rows.push_back({std::to_string(stage), join(runs, ",")});
    for (const int64_t bytes : {use.weights, use.gradients, use.optimizer, use.activations,
                                use.workspace, use.device(), use.host}) {
      rows.back().push_back(format_bytes(bytes));
    }
  }
  return format_table(rows, "rrrrrrrrr");
}

}  // namespace isotrain
