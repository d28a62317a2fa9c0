#include "comm/launcher.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/errors.h"
#include "base/text.h"

namespace isotrain {
namespace {

struct Launcher {
  const char* task_count;  ///< the variable in which it gives that
  const char* remedy;
};

/// The innermost first: mpirun starts its own daemons with srun. SLURM_NTASKS is not among them,
/// because a batch rank program has that too, and may well start one rank.
constexpr std::array kLaunchers{
    Launcher{"OMPI_COMM_WORLD_SIZE", "use the mpirun of the MPI that isotrain was built with"},
    Launcher{"PMI_SIZE",
             "use the mpirun of the MPI that isotrain was built with, or srun --mpi=pmix"},
    Launcher{"SLURM_STEP_NUM_TASKS", "use srun --mpi=pmix, or mpirun"},
};

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

}  // namespace

bool launched_by_mpi() {
  return std::ranges::any_of(std::array{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"}, is_set);
}

void require_all_tasks(const Transport& transport) {
  for (const Launcher& launcher : kLaunchers) {
    const char* tasks = std::getenv(launcher.task_count);
    if (tasks == nullptr) continue;
    if (tasks == std::to_string(transport.ranks())) return;
    refuse("the launcher has started {} tasks, but MPI sees {}; {}, or unset {} to run like this",
           tasks, counted(transport.ranks(), "rank"), launcher.remedy, launcher.task_count);
  }
}

}  // namespace isotrain
