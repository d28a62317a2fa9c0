#include <array>
#include <deque>

#include "compiler/schedule.h"

// Each stage has a chunk on the model's way down the stages, and one on its way back up. So the
// stage that starts a microbatch also has its loss, and all stages keep equally many activations.

namespace isotrain {

namespace {

using Pass = PipelineAction::Pass;

/// Writes a stage's order as repeated phrases. In a phrase, F, B and I are the next such action of
/// the chunk on the way down, and f, b and i those of the chunk on the way up. W and w finish a
/// chunk's oldest open backward pass, and * the oldest of either.
class Phrases {
 public:
  Phrases(int stage, int stages) : chunks_{stage, 2 * stages - 1 - stage} {}

  void repeat(int times, std::string_view phrase) {
    for (int i = 0; i < times; ++i) {
      for (const char letter : phrase) add(letter);
    }
  }

  int open() const { return count_of(open_); }

  /// Leaving out whole microbatches keeps an order valid.
  std::vector<PipelineAction> order_of(int microbatches) && {
    std::erase_if(order_,
                  [&](const PipelineAction& each) { return each.microbatch >= microbatches; });
    return std::move(order_);
  }

 private:
  void add(char letter) {
    const int side = letter >= 'a' ? 1 : 0;
    const int chunk = chunks_.at(side);
    if (letter == 'F' || letter == 'f') {
      order_.push_back({Pass::Forward, chunk, forwards_.at(side)++});
    } else if (letter == 'B' || letter == 'b') {
      order_.push_back({Pass::Backward, chunk, backwards_.at(side)++});
    } else if (letter == 'I' || letter == 'i') {
      order_.push_back({Pass::InputGradient, chunk, backwards_.at(side)++});
      open_.push_back({Pass::WeightGradient, chunk, order_.back().microbatch});
    } else {
      const auto oldest =
          letter == '*' ? open_.begin() : std::ranges::find(open_, chunk, &PipelineAction::chunk);
      order_.push_back(*oldest);
      open_.erase(oldest);
    }
  }

  std::array<int, 2> chunks_;
  std::array<int, 2> forwards_{}, backwards_{};
  std::deque<PipelineAction> open_;
  std::vector<PipelineAction> order_;
};

/// ZB-V, of Qi et al., 2024: no bubble if the three passes take equally long.
void zero_bubble_v(Phrases& phrases, int above, int below, int microbatches) {
  phrases.repeat(2 * below + 1, "F");
  phrases.repeat(above, "fF");
  phrases.repeat(below + 1, "fiw");
  phrases.repeat(microbatches - above - 2 * below - 1, "FIWfiw");
  phrases.repeat(below, "IWfiw");
  phrases.repeat(above, "Ii");
  phrases.repeat(below + 1, "IW");
  phrases.repeat(phrases.open(), "*");
}

/// DualPipeV, of Qi et al., 2025: one half of DeepSeek-V3's DualPipe. Its steady phase pairs a
/// forward pass of one chunk with a whole backward pass of the other.
void dual_pipe_v(Phrases& phrases, int above, int below, int microbatches) {
  phrases.repeat(2 * below, "F");
  phrases.repeat(above + 1, "Ff");
  phrases.repeat(below, "i*f");
  phrases.repeat(microbatches - above - 2 * below - 1, "FbfB");
  phrases.repeat(below, "bfB");
  // Of the backward passes that come in pairs from here, the later half is split.
  phrases.repeat((above + 1) / 2, "bB");
  phrases.repeat((above + 1) % 2, "bI");
  phrases.repeat((above + 1) / 2, "iI");
  phrases.repeat(below, "*I");
  phrases.repeat(phrases.open(), "*");
}

}  // namespace

std::vector<PipelineAction> v_shaped_order(PipelineSchedule::Kind kind, int stage, int stages,
                                           int microbatches) {
  Phrases phrases(stage, stages);
  const auto write = kind == PipelineSchedule::Kind::ZbV ? zero_bubble_v : dual_pipe_v;
  write(phrases, stage, stages - 1 - stage, std::max(microbatches, 2 * stages));
  return std::move(phrases).order_of(microbatches);
}

}  // namespace isotrain
