#include "base/terminal.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "base/files.h"

namespace isotrain {
namespace {

Path output_of(const std::string& process) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/" + process + "/fd/1", ignored);
}

std::string parent_of(const std::string& process) {
  std::ifstream status("/proc/" + process + "/status");
  for (std::string word; status >> word;) {
    if (word == "PPid:" && status >> word) return word;
  }
  return "0";
}

int columns_of(int descriptor) {
  winsize size{};
  if (::ioctl(descriptor, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

int terminal_columns() {
  if (::isatty(STDOUT_FILENO) == 0) return 0;
  if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr) return columns_of(STDOUT_FILENO);

  // mpirun gives each rank a terminal of its own making, even when its own output is a file.
  // So ask the nearest ancestor that writes somewhere else.
  std::string process = "self";
  while (process != "0" && output_of(process) == output_of("self")) process = parent_of(process);
  const std::string device = output_of(process).string();
  if (!device.starts_with("/dev/pts/") && !device.starts_with("/dev/tty")) return 0;
  const int descriptor = ::open(device.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC);
  if (descriptor < 0) return 0;
  const int columns = columns_of(descriptor);
  ::close(descriptor);
  return columns;
}

}  // namespace isotrain
