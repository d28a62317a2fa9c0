#include "base/process.h"

#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>

#include "base/errors.h"

/// A program that is linked within isotrain's own build defines it.
extern "C" [[gnu::weak]] const char* isotrain_build_folder();

namespace isotrain {

Path program_folder() {
  if (isotrain_build_folder != nullptr) return Path(isotrain_build_folder()) / "bin";
  Dl_info symbol{};
  link_map* object = nullptr;
  ::dladdr1(reinterpret_cast<void*>(&program_folder), &symbol, reinterpret_cast<void**>(&object),
            RTLD_DL_LINKMAP);
  // Only the program itself has no name.
  if (object == nullptr || *object->l_name == '\0')
    return std::filesystem::read_symlink("/proc/self/exe").parent_path();
  return std::filesystem::canonical(object->l_name).parent_path().parent_path() / "bin";
}

Path shared_data_folder() { return program_folder().parent_path() / "share/isotrain"; }

bool is_switched_off(const char* variable) {
  const char* value = std::getenv(variable);
  const std::string_view text = value == nullptr ? "" : value;
  if (!text.empty() && text != "0" && text != "1")
    refuse("{} is '{}'; set it to 0 or 1, or unset it", variable, text);
  return text == "0";
}

std::int64_t peak_resident_bytes() {
  // Not getrusage: its maximum is inherited from the process that launched this one.
  std::ifstream status("/proc/self/status");
  std::int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> kibibytes) return kibibytes * 1024;
  }
  fail("cannot read the peak memory from /proc/self/status");
}

bool reset_peak_resident_bytes() {
  return (std::ofstream("/proc/self/clear_refs") << "5" << std::flush).good();
}

int machine_processors() { return static_cast<int>(::sysconf(_SC_NPROCESSORS_ONLN)); }

std::string machine_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::int64_t machine_memory_bytes() { return ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE); }

int usable_processors() {
  cpu_set_t allowed;
  return ::sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

}  // namespace isotrain
