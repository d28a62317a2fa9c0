#include "comm/launcher.h"
#include "comm/mpi_transport.h"
#include "isotrain/session.h"

namespace isotrain {

// In a file by itself, so that a program which never calls them links no MPI.
World World::mpi() {
  World world;
  world.processes_ = open_mpi_transport();
  require_all_tasks(*world.processes_);
  world.open_ = [] { return open_mpi_transport(); };
  return world;
}

World World::launched() { return launched_by_mpi() ? mpi() : World(); }

}  // namespace isotrain
