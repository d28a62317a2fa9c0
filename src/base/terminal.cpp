#include "base/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>

namespace isotrain {

int terminal_columns() {
  // mpirun gives each rank a terminal of its own making, even when its own output is a file.
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) return 0;
  winsize size{};
  if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace isotrain
