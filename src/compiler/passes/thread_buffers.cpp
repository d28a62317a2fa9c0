#include <map>
#include <utility>

#include "compiler/passes/passes.h"

namespace isotrain {

namespace {

/// Bytes of a buffer that some operands share, and no other operand touches.
struct Piece {
  int64_t end = 0;
  int thread = 0;
  int buffer = -1;  ///< that takes its place
};

/// By their first bytes.
using Pieces = std::map<int64_t, Piece>;

void include(Pieces& pieces, int64_t begin, Piece piece) {
  auto next = pieces.upper_bound(begin);
  if (next != pieces.begin() && std::prev(next)->second.end > begin) --next;
  while (next != pieces.end() && next->first < piece.end) {
    begin = std::min(begin, next->first);
    piece.end = std::max(piece.end, next->second.end);
    if (piece.thread != next->second.thread) piece.thread = Buffer::kSeveralThreads;
    next = pieces.erase(next);
  }
  pieces[begin] = piece;
}

template <class Visit>
void for_each_scratch_operand(const Plan& plan, Function& function, Visit visit) {
  for (Instruction& instruction : function.instructions) {
    instruction.for_each_operand([&](Operand& operand, bool /*reads*/, bool /*writes*/) {
      if (plan.buffers[operand.buffer].segment == Segment::Scratch) visit(instruction, operand);
    });
  }
}

}  // namespace

void split_scratch_by_thread(Plan& plan, Function& function) {
  std::map<int, Pieces> of_buffer;
  for_each_scratch_operand(plan, function, [&](const Instruction& user, const Operand& operand) {
    const auto [begin, end] = plan.reach(operand);
    include(of_buffer[operand.buffer], begin / kTileAlignment * kTileAlignment,
            {round_up(std::max(end, begin + 1), kTileAlignment), user.thread});
  });
  for (auto& [number, pieces] : of_buffer) {
    for (bool is_first = true; auto& [begin, piece] : pieces) {
      Buffer buffer = plan.buffers[number];
      piece.buffer = is_first ? number : count_of(plan.buffers);
      if (!std::exchange(is_first, false)) plan.buffers.emplace_back();
      buffer.bytes = piece.end - begin;
      buffer.thread = piece.thread;
      plan.buffers[piece.buffer] = std::move(buffer);
    }
  }
  for_each_scratch_operand(plan, function, [&](const Instruction& /*user*/, Operand& operand) {
    const auto& [begin, piece] = *std::prev(of_buffer[operand.buffer].upper_bound(operand.offset));
    operand.buffer = piece.buffer;
    operand.offset -= begin;
  });
}

}  // namespace isotrain
