#pragma once

#include <string>
#include <vector>

#include "base/integers.h"
#include "config/layout.h"

namespace isotrain {

/// One pass of one chunk over one microbatch. A chunk is a run of blocks; PyTorch calls it a stage.
struct PipelineAction {
  enum class Pass : uint8_t {
    Forward,
    Backward,
    // The backward pass in two halves: what the chunk before waits for, and the rest.
    InputGradient,
    WeightGradient,
  };

  Pass pass = Pass::Forward;
  int chunk = 0;
  int microbatch = 0;

  auto operator<=>(const PipelineAction&) const = default;
};

/// PyTorch's letters for the passes.
inline constexpr std::string_view kPassLetters = "FBIW";

/// The order in which each stage computes. That is all that a schedule decides: transfers, memory
/// and dependencies follow from it in later passes.
struct Schedule {
  int microbatches = 0;
  std::vector<int> stage_of_chunk;
  std::vector<std::vector<PipelineAction>> orders;  ///< for each stage
};

/// Deals chunks out to the stages in turn, or down and up again for a V-shaped schedule.
std::vector<int> stages_of_chunks(const Layout& layout);

std::vector<PipelineAction> v_shaped_order(PipelineSchedule::Kind kind, int stage, int stages,
                                           int microbatches);

Schedule built_in_schedule(PipelineSchedule::Kind kind, const std::vector<int>& stage_of_chunk,
                           int microbatches);

/// Forward actions only.
Schedule evaluation_schedule(const std::vector<int>& stage_of_chunk, int microbatches);

/// Reads the layout's CSV file, and refuses one that could not run to its end.
Schedule read_schedule(const Layout& layout);

/// "2F0".
std::string to_string(const PipelineAction& action);

/// A line for each stage, as `read_schedule` takes it: "0F0,0F1,0B0,0B1".
std::string to_csv(const Schedule& schedule);

}  // namespace isotrain
